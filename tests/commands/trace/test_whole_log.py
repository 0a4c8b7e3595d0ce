"""A trace has every call, even the last, at its true time, and nothing else; or it says what is missing."""

import re
import signal

import pytest

import vdsoscope
from tests.commands.trace.watching import (
    Seen,
    ask,
    assert_ends_well,
    attached,
    launched,
    program,
    stop_in_mid_call,
    untraced,
)
from tests.support import run, running, subject

SECOND = 10**9
# By fatal_call's mode: the clock of the call that does not return, and how the program ends.
FATES = {
    "pointer": ("CLOCK_REALTIME", -signal.SIGSEGV),
    "coarse": ("CLOCK_REALTIME_COARSE", -signal.SIGSEGV),
    "thread": ("CLOCK_REALTIME_COARSE", -signal.SIGSEGV),
    "handler": ("CLOCK_REALTIME_COARSE", 3),
    "jump": ("CLOCK_REALTIME_COARSE", 0),
    "seccomp": ("CLOCK_PROCESS_CPUTIME_ID", -signal.SIGSYS),
}


def assert_adds_up(seen):
    assert len(seen.lines) + seen.summary["lost"] == seen.summary["total"]


def unfinished(seen):
    return [record for record in seen.records if record.get("unfinished")]


# Calls that never return


@pytest.mark.slow
@pytest.mark.parametrize("fate", FATES)
def test_a_call_that_never_returned_is_logged_with_its_stack(abi, fate, slow):
    if fate == "pointer" and slow:
        pytest.skip("needs a clocksource that the vDSO can read")
    clock, status = FATES[fate]
    seen = launched("stacks", program("fatal_call.c", abi), fate, status=status)
    assert [(record["clock"], record["result"]) for record in unfinished(seen)] == [(clock, None)]
    (call,) = unfinished(seen)
    assert [frame["symbol"] for frame in call["stack"][:2]] == [
        "doomed_call",
        "in_a_thread" if fate == "thread" else "main",
    ]
    assert (call["tid"] != call["pid"], call["fell_back"]) == (fate == "thread", fate == "seccomp")
    assert (len(seen.lines), seen.summary["lost"]) == (3 if fate == "jump" else 2, 0)
    assert_adds_up(seen)


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["coarse", "seccomp"])
def test_it_has_a_question_mark_in_the_text_and_a_row_in_the_counts(fate):
    clock, status = FATES[fate]
    command = subject("fatal_call.c"), fate
    assert re.search(rf"clock_gettime\({clock}.* = \?", run("trace", *command, status=status).stderr)
    rows = launched("caller", *command, status=status).summary["calls"]
    assert [(row["count"], row["caller"]["symbol"]) for row in rows if row["clock"] == clock] == [(1, "doomed_call")]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", ["log", "stacks"])
def test_a_call_whose_fault_is_repaired_is_logged_once_as_finished(abi, mode):
    seen = launched(mode, program("fatal_call.c", abi), "repair")
    assert [(record["clock"], record["result"]) for record in seen.records] == [
        ("CLOCK_MONOTONIC", 0),
        ("CLOCK_REALTIME_COARSE", 0),
        ("CLOCK_MONOTONIC", 0),
    ]
    assert (unfinished(seen), seen.summary["total"], seen.summary["lost"]) == ([], 3, 0)


@pytest.mark.slow
def test_without_the_vdso_a_syscall_that_kills_has_no_result(abi):
    command = program("fatal_call.c", abi), "seccomp"
    last = launched("log", *command, options=["--no-vdso"], status=-signal.SIGSYS).records[-1]
    assert (last["clock"], last["result"], last.get("unfinished")) == ("CLOCK_PROCESS_CPUTIME_ID", None, True)
    text = run("trace", "--no-vdso", *command, status=-signal.SIGSYS).stderr
    assert re.search(r"\(CLOCK_PROCESS_CPUTIME_ID.* = \?", text)


# A hook that the program overwrites


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("ending", "mode"), [("exit", "count"), ("exec", "log"), ("killed", "log"), ("child", "count")]
)
def test_a_hook_that_was_overwritten_is_owned_up_to(abi, ending, mode):
    path = program("overwriting.c", abi)
    status = untraced(path, ending, needs="a kernel that lets a process write its own code").returncode
    seen = launched(mode, path, ending, status=status)
    assert ["overwr" in reason for reason in seen.gaps(int(seen.stdout))] == [True]
    assert seen.summary["complete"] is False


# Times


@pytest.fixture
def shifter(abi):
    path = program("time_namespace.c", abi)
    assert untraced(path, "fork", needs="the right to make a time namespace").returncode == 0
    return path


def assert_true_times(seen, may_be_unknown=False):
    """Each call read the wall clock, so its own value says when it was made."""
    assert len(seen.records) == 6
    for record in seen.records:
        if record["time_ns"] is None and may_be_unknown:
            continue
        stamp = seen.header["wall_time_ns"] + record["time_ns"]
        assert abs(stamp - record["value"]["tv_sec"] * SECOND) < 60 * SECOND, record


@pytest.mark.mostly_slow
@pytest.mark.parametrize("way_in", ["fork", "exec"])
def test_times_are_true_on_both_sides_of_a_time_namespace(shifter, way_in):
    assert_true_times(launched("log", shifter, way_in))


@pytest.mark.mostly_slow
def test_times_just_after_a_setns_are_true_or_unknown(shifter):
    """No stop tells of it."""
    seen = launched("log", shifter, "enter")
    assert seen.records[0]["time_ns"] is not None
    assert_true_times(seen, may_be_unknown=True)


@pytest.mark.mostly_slow
def test_times_are_true_after_attaching_to_the_maker_of_a_time_namespace(shifter):
    with running(shifter, "wait") as child, attached("log", child.pid) as seen:
        ask(child, "fork")
    assert_true_times(seen)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["caller", "log"])
def test_a_log_has_no_record_from_an_earlier_attach(abi, first):
    with running(program("deep_callers.c", abi), "12") as child:
        with attached(first, child.pid, keeps_log=False):
            ask(child, "run")
            stop_in_mid_call(child)
        with attached("log", child.pid) as seen:
            child.send_signal(signal.SIGCONT)
            late_readings = int(ask(child, "finish"))
        assert [record for record in seen.records if record["time_ns"] < 0] == []
        assert len(seen.lines) <= late_readings
        assert_adds_up(seen)
        assert_ends_well(child)


# Lines, total and lost


@pytest.mark.slow
@pytest.mark.parametrize("habit", ["threads", "vfork"])
def test_the_figures_add_up_after_each_attach(abi, habit, tmp_path):
    with running(program("restless.c", abi), habit) as child:
        for _ in range(8):
            vdsoscope.trace(pid=child.pid, duration=0.02, log=tmp_path / "log")
            seen = Seen()
            seen.load("log", tmp_path / "log")
            assert_adds_up(seen)
            assert seen.summary["lost"] == 0


@pytest.mark.slow
def test_the_figures_add_up_when_the_detach_finds_threads_in_mid_call(abi, tmp_path):
    with running(program("busy.c", abi)) as child:
        for _ in range(4):
            vdsoscope.trace(pid=child.pid, duration=0.002, log=tmp_path / "log")
            seen = Seen()
            seen.load("log", tmp_path / "log")
            assert_adds_up(seen)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["exit", "exec", "killed"])
def test_nothing_is_lost_when_a_process_ends_in_mid_call(abi, ending):
    seen = launched("log", program("cut_short.c", abi), ending)
    assert_adds_up(seen)
    assert seen.summary["lost"] == 0
