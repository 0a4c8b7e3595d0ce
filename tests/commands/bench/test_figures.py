"""The arithmetic from timed loops to figures, on loops whose times are given."""

import itertools
import struct
from collections import defaultdict

import pytest

import vdsoscope
from tests.support import need
from vdsoscope.commands.bench import aftermath
from vdsoscope.host.caller import Caller
from vdsoscope.host.timing.stopwatch import Stopwatch
from vdsoscope.host.timing.workshop import Workshop

NS = {"function-call": 2, "vdso": 25, "syscall": 100, "seccomp": 130, "io_uring": 50}


@pytest.fixture
def bench(monkeypatch):
    """Run bench where a row's nth loop takes `taken(n, ns)`, and `ns` is what its operations cost by NS."""
    honest = Workshop.run
    monkeypatch.setattr(Workshop, "stopwatch", Stopwatch(None))

    def run(only, taken):
        loops = defaultdict(itertools.count)

        def scripted(self, job, *counts, **options):
            reply = honest(self, job, 1, **options)
            if counts == (1,):
                return reply
            ns = counts[-1] * job.case.batch * NS[job.case.mechanism]
            return reply._replace(ns=taken(next(loops[job.case]), ns), cycles=3 * ns)

        monkeypatch.setattr(Workshop, "run", scripted)
        return vdsoscope.bench(quick=True, only=only)

    return run


def near(value):
    """The real cost of reading the clock is still taken off."""
    return pytest.approx(value, rel=0.05)


def test_the_figure_is_the_fastest_round_and_the_spread_is_the_medians(bench):
    result = bench(["function-call"], lambda n, ns: ns * (1, 1.5, 1.5, 4)[n % 4])
    (row,) = result.results
    assert (row.ns, row.cycles, row.spread, result.noisy) == (near(2), 6, near(0.5), True)


def test_ratios_and_overheads(bench):
    need("seccomp")
    result = bench(["seccomp"], lambda n, ns: ns)
    (row,) = result.results
    assert (row.ns, row.ratio, row.overhead_ns, result.noisy) == (near(130), near(5.2), near(30), False)


def test_a_batch_is_divided_among_its_operations(bench):
    need("io_uring")
    rows = bench(["io_uring"], lambda n, ns: ns).results
    assert [(row.batch, row.ns) for row in rows] == [(1, near(50)), (8, near(50)), (64, near(50))]


def test_an_interrupt_during_calibration_does_not_leave_the_rounds_short(bench):
    # In a short round, an error of 3 microseconds would be most of the figure.
    (row,) = bench(["function-call"], lambda n, ns: ns + (5_000_000 if n == 0 else 3000)).results
    assert row.ns == near(2)


def test_a_clock_that_stands_still_gives_no_figure(bench):
    (row,) = bench(["function-call"], lambda n, ns: 0).results
    assert (row.ns, row.reason) == (None, "the clock does not advance while it runs")


def test_the_hidden_cost_is_what_a_pass_takes_over_the_same_pass_after_nothing(monkeypatch):
    warm = [1010] + [1000] * 7
    extra = {"nothing": [0] * 8, "vdso": [4] + [0] * 7, "syscall": [300, 80] + [0] * 6}
    honest_loop, honest_run, passes = Caller.loop, Caller.run, {}

    def loop(self, way, target, trials, *arguments):
        request = honest_loop(self, way, target, trials, *arguments)
        if way == "aftermath":
            more = extra[aftermath.AFTER[arguments[1]]]
            passes[request] = [2 * trials * (a + b) for a, b in zip(warm, more, strict=True)]  # 2 cycles a ns
        return request

    def run(self, *requests):
        replies = honest_run(self, *requests)
        if cycles := passes.get(requests[-1]):
            replies[-1] = replies[-1]._replace(memory=struct.pack("8Q", *cycles), ns=1, cycles=2)
        return replies

    monkeypatch.setattr(Caller, "loop", loop)
    monkeypatch.setattr(Caller, "run", run)
    monkeypatch.setattr(Workshop, "stopwatch", Stopwatch(None))
    with Workshop() as workshop:
        found = {each.after: each for each in aftermath.measure(workshop, 0) if each.work == "cache"}
    assert list(found["nothing"].passes_ns) == warm
    assert {after: list(each.extra_ns) for after, each in found.items()} == extra
    assert [(each.significant, each.recovered_after) for each in found.values()] == [(False, 0), (False, 0), (True, 2)]
