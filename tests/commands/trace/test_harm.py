"""Whatever a program is doing, and whatever it does to itself, a trace leaves it to run as it would untraced."""

import os
import signal
import subprocess

import pytest

import vdsoscope
from tests.commands.trace.watching import (
    HOOK_MODES,
    MODES,
    ask,
    assert_ends_well,
    attached,
    launched,
    program,
    stop_in_mid_call,
    untraced,
    vdso_bytes,
)
from tests.support import run, running, subject, tool, x86_only

ATTACHES = 16
OPTIONS = ({}, {"log": os.devnull}, {"by": "caller"}, {"stacks": True})


def attach_briefly(pid, turn, duration=0.005):
    report = vdsoscope.trace(pid=pid, duration=duration, **OPTIONS[turn % len(OPTIONS)])
    assert report.detached
    assert "clock_gettime" in report.watched
    assert [each for each in report.not_watched if each.pid == pid] == []
    return report


# Threads that are in the hook when the trace ends


def hold_up(child, how):
    ask(child, "run")
    if how == "stop":
        stop_in_mid_call(child)
    elif how == "park":
        ask(child, "park")


@pytest.mark.slow
@pytest.mark.parametrize("hold", ["deschedule", "stop", "park"])
def test_threads_that_are_deep_in_the_hook_outlive_the_detach(abi, hold):
    with running(program("deep_callers.c", abi), "150") as child:
        with attached("folded", child.pid):
            hold_up(child, hold)
        child.send_signal(signal.SIGCONT)
        ask(child, "finish")
        assert_ends_well(child)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hold", "first", "second"),
    [
        ("stop", "folded", "count"),
        ("stop", "stacks", "caller"),
        ("park", "folded", "log"),
        ("park", "log", "count"),
        ("park", "caller", "stacks"),
    ],
)
def test_a_call_that_sleeps_from_one_trace_into_the_next_stays_out_of_it(abi, hold, first, second):
    """Only a call that had yet to read the clock may count as one of the second trace's."""
    with running(program("deep_callers.c", abi), "12") as child:
        before = vdso_bytes(child.pid)
        with attached(first, child.pid, keeps_log=False):
            hold_up(child, hold)
        with attached(second, child.pid) as seen:
            child.send_signal(signal.SIGCONT)
            late_readings = int(ask(child, "finish"))
        assert seen.summary["total"] <= late_readings
        assert (seen.summary["lost"], seen.gaps(child.pid)) == (0, [])
        assert all(record["time_ns"] >= 0 for record in seen.records)
        assert vdso_bytes(child.pid) == before
        assert_ends_well(child)


@pytest.mark.mostly_slow
@x86_only
def test_an_attach_waits_for_a_handler_that_would_return_into_replaced_code(abi):
    """Its return address could be pointed at the thunk, but a backtrace that it is taking would end there."""
    with running(program("handler_at_entry.c", abi, "-Wl,-z,now")) as child:
        for _ in range(ATTACHES):
            vdsoscope.trace(pid=child.pid, duration=0.001)
        assert_ends_well(child)


# A vDSO that moves or goes


@pytest.fixture
def mover(abi):
    path = program("moving_vdso.c", abi)
    assert untraced(path, "move", "call", "unmap", needs="a kernel that does not seal the vDSO").stdout == "ok\n"
    return path


def assert_counted_or_owned_up(seen, calls):
    assert seen.vdso_calls == calls or any(each["pid"] for each in seen.summary["not_watched"])


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", MODES)
def test_a_command_moves_and_then_unmaps_its_vdso(mover, mode):
    seen = launched(mode, mover, "call", "move", "call", "nudge", "call", "unmap")
    assert seen.stdout == "ok\n"
    if mode != "folded":
        assert_counted_or_owned_up(seen, 30)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", HOOK_MODES)
def test_a_vdso_that_moves_during_an_attach_is_restored_and_can_be_hooked_again(mover, mode):
    with running(mover) as child:
        before = vdso_bytes(child.pid)
        with attached(mode, child.pid) as seen:
            for command in ("call", "move", "call"):
                ask(child, command)
        assert_counted_or_owned_up(seen, 20)
        assert vdso_bytes(child.pid) == before
        ask(child, "nudge")
        with attached(mode, child.pid) as seen:
            ask(child, "call")
        assert (seen.vdso_calls, vdso_bytes(child.pid)) == (10, before)
        ask(child, "call")
        assert_ends_well(child)


@pytest.mark.slow
@pytest.mark.parametrize(("command", "mode"), [("unmap", "stacks"), ("cover", "count")])
def test_nothing_is_written_where_the_vdso_used_to_be(mover, command, mode):
    with running(mover) as child:
        with attached(mode, child.pid):
            ask(child, "call")
            ask(child, command)
        assert "vDSO" in run("trace", "-c", "-p", child.pid, "--duration", "0.01", status=125).stderr
        if command == "cover":
            ask(child, "check")
        assert_ends_well(child)


# Memory that has gone


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["library", "unmap", "protect"])
def test_a_stack_that_leads_into_memory_that_has_gone(abi, loss):
    library = program("calls_back.c", abi, "-O0", "-shared", "-fPIC")
    seen = launched("stacks", program("vanishing.c", abi, "-O0", "-ldl"), loss, library)
    assert seen.stdout == "ok\n"
    assert seen.vdso_calls == (2 if loss == "library" else 3)


# Unwinding through a call


def interrupted(abi, kind, rounds):
    # Not position-independent: for i386, that takes a helper of the C library's that has no unwind table.
    command = program("interrupted.c", abi, "-fexceptions", "-fno-pie", "-no-pie"), kind, rounds
    if untraced(*command).stdout.split()[:1] != [str(rounds)]:
        pytest.skip("needs a vDSO that the C library can unwind")
    return command


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", HOOK_MODES)
@pytest.mark.parametrize(("kind", "rounds"), [("cancel", 40), ("fault", 3)])
def test_destructors_run_when_a_thread_ends_in_a_call(abi, mode, kind, rounds):
    done = run("trace", *MODES[mode], "-o", os.devnull, *interrupted(abi, kind, rounds))
    assert int(done.stdout.split()[0]) == rounds


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", HOOK_MODES)
@pytest.mark.parametrize("kind", ["profile", "rain"])
def test_signals_come_in_order_with_whole_backtraces_and_the_counts_stay_exact(abi, mode, kind):
    seen = launched(mode, *interrupted(abi, kind, 200))
    good_rounds, calls = map(int, seen.stdout.split())
    assert (good_rounds, seen.summary["total"], seen.summary["lost"]) == (200, calls, 0)
    assert len(seen.lines) == (calls if seen.header else 0)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", HOOK_MODES)
def test_an_exception_from_a_fault_handler_passes_through_the_call(mode):
    path = subject("throwing.cpp", "-fnon-call-exceptions")
    if untraced(path).stdout != "5 5\n":
        pytest.skip("needs a vDSO that the C++ runtime can unwind")
    assert launched(mode, path).stdout == "5 5\n"


# vfork, exec and crowds


@pytest.mark.slow
@pytest.mark.parametrize("habit", ["vfork", "spawn", "slow-vfork", "thread-vfork"])
def test_every_attach_to_a_process_that_vforks_works_and_restores(abi, habit):
    with running(program("restless.c", abi), habit) as child:
        before = vdso_bytes(child.pid)
        for turn in range(ATTACHES // 2):
            attach_briefly(child.pid, turn)
            assert vdso_bytes(child.pid) == before
        assert_ends_well(child)


@pytest.mark.slow
def test_every_attach_to_a_shell_loop_works_and_restores():
    with running(tool("dash"), "-c", f"echo ready; while :; do {tool('true')}; done") as child:
        before = vdso_bytes(child.pid)
        for _ in range(ATTACHES * 3):
            attach_briefly(child.pid, 0)
            assert vdso_bytes(child.pid) == before
        assert child.poll() is None


@pytest.mark.mostly_slow
def test_a_detach_while_the_child_of_a_vfork_holds_its_parent(abi):
    with running(program("restless.c", abi), "held-vfork") as child:
        before = vdso_bytes(child.pid)
        with attached("log", child.pid):
            assert ask(child, "vfork") == "held"
        assert vdso_bytes(child.pid) == before
        assert ask(child, "exec") == "done"
        assert_ends_well(child)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("habit", ["thread-exec", "leader-exec"])
def test_every_attach_to_a_process_that_execs_works(abi, habit):
    with running(program("restless.c", abi), habit) as child:
        assert sum(attach_briefly(child.pid, turn % 2).total for turn in range(ATTACHES)) > 0
        assert_ends_well(child)


@pytest.mark.slow
def test_ten_thousand_threads_are_hooked():
    command = subject("crowd.c"), "10000"
    untraced(*command, needs="room for 10,000 threads", stdin=subprocess.DEVNULL)
    with running(*command) as child:
        before = vdso_bytes(child.pid)
        with attached("count", child.pid) as seen:
            ask(child, "pause")
        assert seen.gaps(child.pid) == []
        assert seen.vdso_calls > 0
        assert vdso_bytes(child.pid) == before
        assert_ends_well(child)
