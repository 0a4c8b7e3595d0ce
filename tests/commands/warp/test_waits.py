"""Every wait lasts as long as it should. The program checks by its own clock, and the test by the true one."""

import os
import signal
import sys
import time

import pytest

from fixtures.clock_sandbox import rule
from tests.commands.trace.watching import program
from tests.commands.warp.warping import DATE, LANGUAGES, SLACK, started, timed_lines, warp, ways_to_wait
from tests.support import MACHINE, need, subject, wait_for, x86_only

# The options, a wait in the warp's milliseconds, and its length in true seconds.
CLOCKS = {
    "fast": (["--at", DATE, "--rate", "200"], 60_000, 0.3),
    "future": (["--at", DATE], 300, 0.3),
    "past": (["--offset", "-20y"], 300, 0.3),
    "slow": (["--rate", "0.5"], 200, 0.4),
    "frozen": (["--at", DATE, "--freeze"], 300, 0.3),
    "frozen and fast": (["--freeze", "--rate", "200"], 60_000, 0.3),
}


def check_waits(waits, clock, *words):
    options, milliseconds, seconds = CLOCKS[clock]
    with started(*options, waits, milliseconds, *words) as child:
        ends = timed_lines(child)
        assert (child.wait(), child.stderr.read()) == (0, ""), list(ends)
    ends = {name: taken for name, taken in ends.items() if not name.startswith("lacking")}
    assert set(ends) == ways_to_wait(waits) and len(ends) > 30
    least = {name: seconds * (0.75 if name.startswith("socket") else 1) for name in ends}  # see timed_waits.c
    assert {name: taken for name, taken in ends.items() if not least[name] <= taken < seconds + SLACK} == {}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("clock", CLOCKS)
def test_every_way_to_wait(abi, clock):
    check_waits(program("timed_waits.c", abi), clock)


@pytest.mark.slow
@pytest.mark.parametrize("clock", ["fast", "future"])
def test_the_wide_syscalls_of_a_32_bit_program(clock):
    check_waits(subject("timed_waits.c", "-m32"), clock, "wide")


@pytest.mark.mostly_slow
def test_ignored_signals_neither_end_a_wait_nor_start_it_again(abi):
    check_waits(program("timed_waits.c", abi), "fast", "pestered")


@pytest.mark.mostly_slow
def test_a_handler_ends_a_wait_and_the_remainder_is_warped(abi):
    warp("--rate", 1000, program("warped.c", abi), "interrupt")


def test_a_periodic_timer_from_long_ago_keeps_its_phase():
    warp("--at", "2100-01-01T05:00Z", subject("warped.c"), "phase")


@x86_only
def test_an_ignored_signal_does_not_end_a_wait_without_a_timeout():
    warp("--offset", "1d", subject("warped.c"), "endless")


def test_a_wait_keeps_the_programs_registers():
    warp("--rate", 10, subject("warped.c"), "registers")


def test_a_sleep_keeps_its_deadline_through_a_stop():
    """It is stopped until after its deadline, so it ends at once. If it began again, it would take 3 s more."""
    script = "import os, time; print('ready', os.getpid(), sep='\\n', flush=True); os.execvp('sleep', ['sleep', '300'])"
    with started("--rate", 100, sys.executable, "-c", script) as child:
        pid = int(child.stdout.readline())
        wait_for(lambda: open(f"/proc/{pid}/wchan").read().endswith("nanosleep"))  # noqa: SIM115
        os.kill(pid, signal.SIGSTOP)
        time.sleep(3)
        start = time.monotonic()
        os.kill(pid, signal.SIGCONT)
        assert (child.wait(), time.monotonic() - start < 2.5) == (0, True)


MANY_SHORT_WAITS = """
import select, time
def taken(wait):
    start = time.monotonic()
    wait()
    return time.monotonic() - start
epoll, poll = select.epoll(), select.poll()
print(min(taken(lambda: epoll.poll(0.001)) for _ in range(200)), min(taken(lambda: poll.poll(1)) for _ in range(200)))
"""


def test_a_rate_does_not_magnify_the_rounding_of_milliseconds():
    """One true millisecond is a whole second here. The best of many waits is not disturbed by a busy machine."""
    assert max(map(float, warp("--rate", 1000, sys.executable, "-c", MANY_SHORT_WAITS).stdout.split())) < 1


@pytest.mark.parametrize("is_inherited", [True, False])
def test_no_substitute_is_made_that_a_filter_kills_for(is_inherited):
    need("seccomp")
    sandbox = [subject("clock_sandbox.c"), rule(MACHINE, "epoll_pwait2", "kill-process"), "--"]
    waits = [subject("timed_waits.c"), 1000, "epoll-wait"]
    if is_inherited:
        assert warp("--rate", 100, *waits, under=sandbox, input="\n").stdout == "ready\nepoll-wait\n"
    else:
        script = "import seccomp, select; f = seccomp.SyscallFilter(seccomp.ALLOW); "
        script += "f.add_rule(seccomp.KILL_PROCESS, 441); f.load(); print(select.epoll().poll(1))"
        assert warp("--rate", 100, "/usr/bin/python3", "-c", script).stdout == "[]\n"


@pytest.mark.slow
@pytest.mark.parametrize("clock", ["fast", "future", "frozen"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_each_languages_own_waits(language, clock):
    options, milliseconds, seconds = CLOCKS[clock]
    command = LANGUAGES[language]()
    start = time.monotonic()
    year, *lengths = map(int, warp(*options, *command, milliseconds).stdout.split())
    assert (year, len(lengths), min(lengths) >= milliseconds - 1) == (2031, 3, True)
    assert 3 * seconds <= time.monotonic() - start < 3 * (seconds + SLACK)


CROWD = """
import os, signal, time
children = []
for _ in range(40):
    if not (child := os.fork()):
        while True:
            time.sleep(0.001)
    children.append(child)
for _ in range(100):
    time.sleep(0.001)
for child in children:
    os.kill(child, signal.SIGKILL)
"""


def test_newer_processes_that_stop_all_the_time_do_not_starve_an_older_one():
    """The kernel always reports the command itself first, so the older one is its child."""
    warp("--rate", 10000, "sh", "-c", '"$@" && true', "sh", sys.executable, "-c", CROWD, timeout=30)
