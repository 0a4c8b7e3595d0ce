"""A coarse clock never gives a false figure. tests/guest boots a kernel that really has one."""

import pytest

import vdsoscope
from vdsoscope.host.caller import Caller
from vdsoscope.host.helpers import NATIVE_ABI
from vdsoscope.host.timing import stopwatch
from vdsoscope.host.timing.stopwatch import Step, Stopwatch, judge

TICK_NS = 4_000_000
TICK = Step(TICK_NS, 2 * TICK_NS, 5000)
LATE_TICK = TICK._replace(cycles=4 * TICK_NS)


@pytest.mark.parametrize(
    ("counter_hz", "steps", "expected"),
    [
        (0, [Step(300, 700, 1)] * 5, Stopwatch(None)),
        (0, [Step(90_000, 7, 1)] * 5, Stopwatch(None)),  # slow to read, as under strace, yet fine
        (0, [Step(100, 250, 2)] * 5, Stopwatch(None)),
        (0, [TICK] * 5, Stopwatch(0.5)),
        (0, [TICK] * 4 + [Step(2 * TICK_NS, 4 * TICK_NS, 1)], Stopwatch(0.5)),  # two ticks at once
        (0, [TICK] * 4 + [LATE_TICK], None),
        (0, [TICK._replace(cycles=0)] * 5, None),
        (62_500_000, [TICK] * 4 + [LATE_TICK], Stopwatch(16)),
    ],
)
def test_the_choice(counter_hz, steps, expected):
    assert judge(counter_hz, steps) == expected


def test_the_probe_reports_the_steps_of_the_real_clock():
    with Caller(NATIVE_ABI, None) as caller:
        counter_hz, steps = stopwatch.watch_clock(caller)
    assert (len(steps), counter_hz > 0) == (5, NATIVE_ABI == "aarch64")
    assert all(0 < step.ns < 20 * 10**9 and 0 < step.readings < 10**9 for step in steps)


@pytest.fixture
def tick(monkeypatch):
    """Make the clock move in ticks, and give the steps that the probe is to see."""
    honest = Caller.run

    def coarse(self, *requests):
        return [reply._replace(ns=reply.ns // TICK_NS * TICK_NS) for reply in honest(self, *requests)]

    monkeypatch.setattr(Caller, "run", coarse)
    return lambda steps: monkeypatch.setattr(stopwatch, "watch_clock", lambda _: (0, steps))


@pytest.mark.slow
def test_the_counter_times_what_the_clock_cannot(tick):
    tick([TICK] * 5)
    result = vdsoscope.bench(quick=True, only=["function-call"], indirect=True)
    assert result.results[0].ns == pytest.approx(result.results[0].cycles / 2, rel=0.01, abs=0.01)
    assert all(min(each.passes_ns) > 0 for each in result.indirect)
    assert vdsoscope.doctor().clock_read_ns > 0


def test_without_a_steady_counter_there_is_no_figure(tick):
    tick([TICK] * 4 + [LATE_TICK])
    (row,) = vdsoscope.bench(quick=True, only=["function-call"]).results
    assert (row.ns, row.cycles, "steps of 4 ms" in row.reason) == (None, None, True)
    with pytest.raises(vdsoscope.UnavailableError, match="steps of 4 ms"):
        vdsoscope.bench(quick=True, indirect=True)
    diagnosis = vdsoscope.doctor()
    (speed,) = (finding for finding in diagnosis.findings if finding.id == "clock-speed")
    assert (diagnosis.clock_read_ns, "not measured" in speed.message) == (None, True)
