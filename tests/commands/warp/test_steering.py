"""Waits and timers follow a change of the clocks, as they would on a real machine."""

import os
import random
import select
import signal
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

import vdsoscope
from fixtures.clock_sandbox import rule
from tests.commands.trace.watching import program
from tests.commands.warp.warping import DATE, DATE_SECONDS, SLACK, started, warp
from tests.support import MACHINE, need, subject, wait_for, without_privilege
from vdsoscope.host.process import status_of

HOUR = 3600
SPANS = ("sleep", "epoll", "timerfd", "timer", "alarm")
DATES = ("sleep-date", "futex-date", "timerfd-date", "timer-date")
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


class Steered:
    """steered.c under a warp."""

    def __init__(self, clock):
        self.clock = clock
        assert self.line() == "ready"

    def line(self):
        """Byte by byte, so that select() tells whether more has come."""
        text = b""
        while not text.endswith(b"\n"):
            assert select.select([self.clock.stdout], [], [], SLACK)[0], "it says nothing"
            text += os.read(self.clock.stdout.fileno(), 1) or pytest.fail("it has ended")
        return text.decode().strip()

    def ask(self, line):
        os.write(self.clock.stdin.fileno(), line.encode() + b"\n")
        return self.line()

    def start(self, *lines):
        assert [self.ask(line) for line in lines] == ["waiting"] * len(lines)

    def assert_ended(self, lines):
        """These waits, and no others."""
        assert sorted(self.line() for _ in lines) == sorted(lines)
        assert not select.select([self.clock.stdout], [], [], 0.05)[0], self.line()


@pytest.fixture
def steered(abi):
    with vdsoscope.warp([program("steered.c", abi)], at=DATE, **PIPES) as clock:
        yield Steered(clock)


def lines_for(kinds, seconds):
    return [f"{kind} {seconds}" for kind in kinds]


def test_an_advance_ends_every_wait_that_falls_due(steered):
    steered.start(*lines_for(SPANS + DATES, 2 * HOUR))
    steered.clock.advance("1h")
    steered.assert_ended([])
    steered.clock.advance(timedelta(hours=1))
    steered.assert_ended(lines_for(SPANS + DATES, 2 * HOUR))


def test_a_step_ends_only_the_waits_for_a_date_and_cancels_a_timerfd(steered):
    steered.start(*lines_for(SPANS + DATES, HOUR), "cancellable 999999")
    steered.clock.step("2h")
    steered.assert_ended([*lines_for(DATES, HOUR), "cancellable 999999"])


def test_waits_for_a_date_last_longer_after_a_step_back(steered):
    steered.start(*lines_for(SPANS + DATES, HOUR))
    steered.clock.step("-1h")
    steered.clock.advance("90m")
    steered.assert_ended(lines_for(SPANS, HOUR))
    steered.clock.advance("30m")
    steered.assert_ended(lines_for(DATES, HOUR))


def test_a_new_rate_makes_no_jump_and_holds_for_waits_under_way(steered):
    steered.start(*lines_for(SPANS + DATES, HOUR))
    start = time.monotonic()
    assert steered.clock.set_rate(10_000).rate == 10_000
    steered.assert_ended(lines_for(SPANS + DATES, HOUR))
    assert time.monotonic() - start > (HOUR - SLACK * 10) / 10_000


@pytest.mark.parametrize("kind", ["timerfd", "timerfd-date", "timer", "timer-date"])
def test_an_interval_timer_reports_its_overruns(steered, kind):
    """A year is longer than any machine that runs this has been up."""
    steered.start(f"every {kind}")
    steered.clock.advance("1y")
    assert steered.ask("count") == str(365 * 24 * 60)
    steered.clock.advance("10m")
    assert steered.ask("count") == "10"


@pytest.mark.parametrize("kind", ["timerfd", "timer", "timer-for-thread"])
def test_a_timer_keeps_its_unread_expiries(steered, kind):
    steered.start("sleep 999999", f"every {kind}")
    steered.clock.advance("1h")
    steered.clock.set_rate(0.5)
    steered.clock.advance("1h")
    assert steered.ask("count") == "120"


def test_freezing_and_setting(steered):
    clock = steered.clock
    assert clock.freeze().frozen
    clock.set(datetime(2035, 1, 1, tzinfo=UTC))
    clock.advance(5)
    assert clock.now() == datetime(2035, 1, 1, 0, 0, 5, tzinfo=UTC)
    assert int(steered.ask("now").split()[0]) == clock.now().timestamp()
    assert not clock.thaw().frozen
    assert clock.now() > datetime(2035, 1, 1, 0, 0, 5, tzinfo=UTC)
    with pytest.raises(vdsoscope.InputError, match="out of range"):
        clock.step("-100y")


@pytest.mark.mostly_slow
def test_no_thread_reads_half_a_change(steered):
    steered.start("spin", "spin")
    for turn in range(200):
        steered.clock.set_rate([10_000, 0.001][turn % 2])
    assert steered.ask("now")


def test_the_timers_of_a_stopped_process_follow_when_it_goes_on(steered):
    steered.start(*lines_for(SPANS, HOUR))
    os.kill(steered.clock.pid, signal.SIGSTOP)
    wait_for(lambda: status_of(steered.clock.pid)["State"][0] in "tT")
    time.sleep(0.2)
    steered.clock.advance("1h")
    steered.assert_ended([])
    os.kill(steered.clock.pid, signal.SIGCONT)
    steered.assert_ended(lines_for(SPANS, HOUR))


@pytest.mark.parametrize("wait", ["signal.pause()", "time.sleep(10**6)", "while True: pass", "select.epoll().poll()"])
def test_an_alarm_reaches_a_lone_thread_whatever_it_does(wait):
    script = "import select, signal, sys, time\nsignal.signal(signal.SIGALRM, lambda *_: sys.exit(7))\n"
    script += f"signal.alarm(3600)\nprint(flush=True)\n{wait}"
    with vdsoscope.warp([sys.executable, "-c", script], stdout=subprocess.PIPE) as clock:
        clock.stdout.readline()
        time.sleep(0.2)
        clock.advance("30m")
        clock.advance("30m")
        assert clock.wait(SLACK) == 7


@pytest.mark.mostly_slow
@pytest.mark.parametrize("seed", range(8))
def test_random_changes_and_waits_against_a_model(seed):
    """The model counts in hours. Each wait is for some more minutes, so that the test's own time decides nothing."""
    dice = random.Random(seed)
    date = uptime = 0
    waits = {}
    with vdsoscope.warp([subject("steered.c")], at=DATE, **PIPES) as clock:
        steered = Steered(clock)
        for turn in range(20):
            kind, hours = dice.choice([*SPANS[:-1], *DATES]), dice.randint(0, 5)
            line = f"{kind} {hours * HOUR + HOUR // 2 + turn}"
            steered.start(line)
            waits[line] = (kind in DATES, hours + (date if kind in DATES else uptime))
            hours = dice.randint(0, 3)
            match dice.choice(["advance", "advance", "step", "back", "rate", "freeze", "thaw"]):
                case "advance":
                    clock.advance(hours * HOUR)
                    date, uptime = date + hours, uptime + hours
                case "step" | "back" as way:
                    hours *= 1 if way == "step" else -1
                    clock.step(hours * HOUR)
                    date += hours
                case "rate":
                    clock.set_rate(dice.choice([0.01, 0.7, 1, 3]))
                case other:
                    getattr(clock, other)()
            due = [line for line, (is_date, end) in waits.items() if end < (date if is_date else uptime)]
            steered.assert_ended(due)
            waits = {line: wait for line, wait in waits.items() if line not in due}
            assert (int(steered.ask("now").split()[0]) - DATE_SECONDS) // HOUR == date


def test_date_inside_a_warp_steps_it():
    """Without privileges, so that a fault here could not reach the machine's clock."""
    script = "date -s @86400 > /dev/null && date -u +%Y"
    assert warp("--offset", 0, "sh", "-c", script, under=without_privilege()).stdout == "1970\n"


def test_a_change_that_a_timerfd_could_not_follow_is_refused(tmp_path):
    need("seccomp")
    sandbox = [subject("clock_sandbox.c"), rule(MACHINE, "pidfd_getfd", "EPERM"), "--"]
    path = tmp_path / "socket"
    with started("--at", DATE, "--control", path, subject("steered.c"), under=sandbox) as child:
        print("timerfd 3600", file=child.stdin, flush=True)
        child.stdout.readline()
        assert "was not changed" in warp("--control", path, "--advance", "1y", status=125).stderr
        assert warp("--control", path).stdout.startswith("2031-07-01")


# The API


def own_things():
    return sorted(os.listdir("/proc/self/fd")), threading.active_count()


@pytest.mark.parametrize("fails", [False, True])
def test_the_block_leaves_nothing_behind(fails, tmp_path):
    before = own_things()
    script = "setsid sleep 600 & echo $!; trap '' TERM; sleep 600"
    with pytest.raises(KeyError) if fails else threading.Lock():  # noqa: SIM117
        with vdsoscope.warp(["sh", "-c", script], control=tmp_path / "socket", **PIPES) as clock:
            daemon = int(clock.stdout.readline())
            with pytest.raises(subprocess.TimeoutExpired):
                clock.wait(0.01)
            if fails:
                raise KeyError
    assert (own_things(), list(tmp_path.iterdir()), clock.wait()) == (before, [], -signal.SIGKILL)
    assert [status_of(pid).get("State", "Z")[0] for pid in (clock.pid, daemon)] == ["Z", "Z"]


def test_a_command_that_cannot_start_raises_and_leaves_nothing(tmp_path):
    before = own_things()
    (tmp_path / "broken").write_text("#!/no/such/interpreter\n")
    (tmp_path / "broken").chmod(0o755)
    for command in (["no-such-program"], [tmp_path / "broken"], "date"):
        with pytest.raises(vdsoscope.InputError):
            vdsoscope.warp(command, **PIPES)
    assert own_things() == before


def test_the_commands_surroundings_and_status(tmp_path):
    with vdsoscope.warp(["/bin/sh", "-c", "echo $WORD > said; exit 3"], env={"WORD": "yes"}, cwd=tmp_path) as clock:
        assert (clock.wait(), (tmp_path / "said").read_text()) == (3, "yes\n")
        with pytest.raises(vdsoscope.InputError, match="has ended"):
            clock.advance(1)


def test_a_warp_that_is_given_up_raises():
    need("io_uring")
    with (
        pytest.raises(vdsoscope.UnavailableError, match="polled"),
        vdsoscope.warp([subject("warped.c"), "polled"]) as it,
    ):
        it.wait()
