"""`-e wall`, `monotonic`, `cputime` and `random`, and what a run says about the calls that its filter left out."""

import collections
import sys

import pytest

import vdsoscope
from fixtures.machine import has_vsyscall_page
from tests.support import counted, logged, run, subject, tool, x86_only

WALL = {"REALTIME", "REALTIME_COARSE", "REALTIME_ALARM", "TAI"}
MONOTONIC = {"MONOTONIC", "MONOTONIC_RAW", "MONOTONIC_COARSE", "BOOTTIME", "BOOTTIME_ALARM", "16", "DEVICE_CLOCK"}
CPUTIME = {"PROCESS_CPUTIME_ID", "THREAD_CPUTIME_ID", "THREAD_CPU_CLOCK", "PROCESS_CPU_CLOCK"}
CLOCKS = {"wall": WALL, "monotonic": MONOTONIC, "cputime": CPUTIME, "!wall": MONOTONIC | CPUTIME | {"99"}}


def clocks_in(rows):
    """A log has a negative id as it is. Its three lowest bits say what it measures."""
    names = {row["clock"].removeprefix("CLOCK_") for row in rows if row["function"].startswith("clock_gettime")}
    owners = {2: "PROCESS_CPU_CLOCK", 3: "DEVICE_CLOCK", 6: "THREAD_CPU_CLOCK"}
    return {owners.get(int(name) & 7, name) if name.startswith("-") else name for name in names}


@pytest.fixture
def kinds(abi):
    return subject("clock_kinds.c", *["-m32"] * (abi == "i386"))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("group", CLOCKS)
def test_a_group_has_its_clocks_in_a_count_and_in_a_log(kinds, group):
    data = counted("-e", group, kinds, "libc")
    _, lines, last = logged("-e", group, kinds, "libc")
    assert clocks_in(data["calls"]) == clocks_in(lines) == CLOCKS[group]
    assert (last["total"], last["lost"]) == (len(lines), 0)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("option", [("--max-calls", 0), ("--all",)], ids=["max-calls", "all"])
@pytest.mark.parametrize("group", ["wall", "monotonic", "cputime", "random"])
def test_a_group_has_its_raw_syscalls_and_no_others(kinds, abi, group, option):
    data = counted(*option, "-e", group, kinds, "raw", status=int("--max-calls" in option))
    reads = {"clock_gettime", "clock_gettime64"} if abi == "i386" else {"clock_gettime"}
    dates = {"gettimeofday"} if abi == "aarch64" else {"gettimeofday", "time"}
    functions = {"wall": reads | dates, "random": {"getrandom"}}.get(group, reads)
    assert {(row["kind"], row["function"]) for row in data["calls"]} == {("syscall", name) for name in functions}
    assert (clocks_in(data["calls"]), data["complete"]) == (CLOCKS.get(group, set()), True)


@x86_only
def test_a_limit_on_the_date_counts_vsyscalls():
    if not has_vsyscall_page():
        pytest.skip("needs the vsyscall page")
    report = vdsoscope.trace([subject("clock_kinds.c"), "vsyscall"], only="wall", max_calls=0)
    assert {(row.kind, row.function) for row in report.calls} == {("vsyscall", "gettimeofday"), ("vsyscall", "time")}
    assert not report.within_limit


def test_a_limit_counts_only_the_syscalls_of_the_groups_that_it_names():
    command = [subject("clock_kinds.c"), "raw"]
    assert vdsoscope.trace(command, only="!wall", max_calls=0).within_limit
    report = vdsoscope.trace(command, only=["cputime", "!time"], max_calls=0)
    assert collections.Counter(row.function for row in report.calls) == {"clock_gettime": len(CPUTIME)}
    assert vdsoscope.trace(["true"], only="wall", max_calls=0).within_limit


def test_groups_leave_room_for_all_the_clocks_that_may_be_named():
    named = [f"clock_gettime:{clock}" for clock in range(99, 130)]
    report = vdsoscope.trace([subject("clock_kinds.c"), "libc"], only=["wall,monotonic,cputime", *named])
    assert report.total == len(WALL | MONOTONIC | CPUTIME) + 1


@pytest.mark.slow
@pytest.mark.parametrize("command", [["node", "-e", "Date.now()"], [sys.executable, "-c", "import time; time.time()"]])
def test_a_runtimes_date_fails_a_limit_of_none(command):
    assert counted("--max-calls", 0, "-e", "wall", tool(command[0]), *command[1:], status=1)["total"] > 0


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [["-c"], ["--by", "caller"], []], ids=["count", "callers", "log"])
def test_a_filter_that_matches_nothing_is_blamed(options):
    program = subject("every_clock.c", "-DCALL=gettimeofday(&coarse, NULL)")
    said = run("trace", *options, "-e", "clock_gettime:realtime", program).stderr
    assert "No call matched the filter -e clock_gettime:realtime" in said
    assert "-e wall" in said
    assert "Syscalls were not watched" not in said
    assert " --all -" not in said


def test_a_count_names_the_functions_that_its_filter_left_out():
    program = subject("every_clock.c")
    (note,) = vdsoscope.trace([program], only="monotonic").notes
    assert "left out some calls of" in note
    assert "gettimeofday" in note
    assert vdsoscope.trace([program], only="!clock_gettime:tai").notes == ()
