"""The hook leaves no mark: a context may be parked anywhere, stacks may be small, and a detach removes it all."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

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
    untraced,
    vdso_bytes,
)
from tests.support import COMMAND, running, subject, tool, wait_for, without_privilege

MOST_EXTRA_STACK = 256
GREEN_THREADS = "400", "100000"


def mappings(pid):
    return Path(f"/proc/{pid}/maps").read_text()


def tracer_of(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("TracerPid:")[2].split()[0])


def leave_a_hook_behind(mode, child, meanwhile=lambda: None):
    """Kill both of vdsoscope's processes, so that neither can restore the child."""
    command = [*COMMAND, "trace", *MODES[mode], "-o", os.devnull, "-p", str(child.pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as python:
        assert "attached to" in python.stderr.readline()
        meanwhile()
        python.send_signal(signal.SIGSTOP)
        os.kill(tracer_of(child.pid), signal.SIGKILL)
        python.kill()
    wait_for(lambda: tracer_of(child.pid) == 0)


# User-level threads


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", HOOK_MODES)
def test_green_threads_that_are_parked_anywhere_resume_during_and_after_an_attach(abi, mode):
    with running(program("green_threads.c", abi), *GREEN_THREADS) as child:
        ask(child, "turn")
        before = vdso_bytes(child.pid), mappings(child.pid)
        with attached(mode, child.pid, keeps_log=False):
            ask(child, "turn")
        assert (vdso_bytes(child.pid), mappings(child.pid)) == before
        ask(child, "turn")
        assert_ends_well(child)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", HOOK_MODES)
def test_green_threads_that_are_parked_in_a_killed_tracers_hook_resume(abi, mode):
    with running(program("green_threads.c", abi), *GREEN_THREADS) as child:
        leave_a_hook_behind(mode, child, lambda: ask(child, "turn"))
        ask(child, "turn")
        report = vdsoscope.trace(pid=child.pid, duration=0.01)
        assert any("stay in the process" in note for note in report.notes)
        kept = vdso_bytes(child.pid), mappings(child.pid)
        vdsoscope.trace(pid=child.pid, duration=0.01, by="caller")
        assert (vdso_bytes(child.pid), mappings(child.pid)) == kept
        ask(child, "turn")
        with attached(mode, child.pid, keeps_log=False):
            ask(child, "turn")
        ask(child, "turn")
        assert_ends_well(child)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", HOOK_MODES)
def test_a_killed_tracers_hook_that_nobody_is_in_is_removed_whole(abi, mode):
    with running(program("on_request.c", abi)) as child:
        ask(child, 1)
        before = vdso_bytes(child.pid), mappings(child.pid)
        leave_a_hook_behind(mode, child, lambda: ask(child, 100))
        ask(child, 100)
        assert vdsoscope.trace(pid=child.pid, duration=0.01).complete
        assert (vdso_bytes(child.pid), mappings(child.pid)) == before
        assert_ends_well(child)


# Stacks


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", MODES)
def test_the_hook_takes_little_of_the_programs_stack(abi, mode):
    meter = program("stack_meter.c", abi, "-Wl,-z,now")
    plain = [int(used) for used in untraced(meter).stdout.split()]
    traced = [int(used) for used in launched(mode, meter).stdout.split()]
    extra = [hooked - unhooked for hooked, unhooked in zip(traced, plain, strict=True)]
    assert 0 < max(extra) <= MOST_EXTRA_STACK


# Real-time limits


@pytest.mark.slow
def test_a_process_with_a_limit_on_real_time_never_spins_for_the_tracer():
    limited = [tool("prlimit"), "--rttime=50000", tool("chrt"), "--rr", "1"]
    if subprocess.run([*limited, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs the right to use real-time scheduling")
    with running(*limited, subject("on_request.c")) as child:
        with attached("caller", child.pid) as seen:
            tracer = tracer_of(child.pid)
            os.kill(tracer, signal.SIGSTOP)
            print(10, file=child.stdin, flush=True)
            has_answered = select.select([child.stdout], [], [], 20)[0]
            os.kill(tracer, signal.SIGCONT)
            assert has_answered
            assert child.stdout.readline() == "done\n"
        assert seen.vdso_calls == 10
        assert_ends_well(child)


# Address space


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", MODES)
def test_a_detach_gives_the_address_space_back(abi, mode):
    with running(program("on_request.c", abi)) as child:
        ask(child, 1)
        before = mappings(child.pid)
        with attached(mode, child.pid):
            ask(child, 10)
        assert mappings(child.pid) == before


def kilobytes(pid, key):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{key}:")[2].split()[0])


def test_an_attach_that_only_counts_leaves_room_for_mlockall():
    with running(subject("on_request.c")) as child:
        ask(child, 1)
        before = kilobytes(child.pid, "VmSize")
        with attached("count", child.pid):
            assert 0 < kilobytes(child.pid, "VmSize") - before < 3 << 10


@pytest.mark.slow
def test_a_limit_on_data_is_hardly_touched():
    with running(tool("prlimit"), "--data=12000000", subject("on_request.c")) as child:
        ask(child, 1)
        before = kilobytes(child.pid, "VmData")
        with attached("caller", child.pid):
            assert kilobytes(child.pid, "VmData") - before <= 256 + 128  # the stacks, and the copies


def test_a_command_that_outlives_its_duration_keeps_no_mapping():
    script = "import sys; sys.stdin.read(); print(open('/proc/self/maps').read())"
    command = [*COMMAND, "trace", "-c", "--duration", "0.05", "--", sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as tracer:
        assert tracer.wait() == 0
        tracer.stdin.close()
        maps = tracer.stdout.read()
    assert ("[vdso]" in maps, "memfd" in maps) == (True, False)


@pytest.mark.slow
def test_mappings_stay_with_a_word_where_a_new_filter_might_kill_for_munmap():
    with running(*without_privilege(), subject("filter_on_request.c")) as child:
        before = vdso_bytes(child.pid)
        with attached("count", child.pid, under=without_privilege()) as seen:
            ask(child, "filter")
        assert (vdso_bytes(child.pid), seen.summary["complete"]) == (before, True)
        assert any("seccomp filter" in note and "mappings" in note for note in seen.summary["notes"])
        assert_ends_well(child)


@pytest.fixture
def freezer():
    folder = Path("/sys/fs/cgroup/freezer") / f"vdsoscope-test-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("needs to make a cgroup in version 1's freezer")
    yield folder
    folder.rmdir()


@pytest.mark.slow
def test_a_detach_from_a_frozen_process_says_what_stays_and_the_next_one_removes_it(freezer):
    state = freezer / "freezer.state"
    with running(subject("on_request.c")) as child:
        ask(child, 1)
        before = vdso_bytes(child.pid), mappings(child.pid)
        (freezer / "cgroup.procs").write_text(str(child.pid))
        try:
            with attached("count", child.pid) as seen:
                state.write_text("FROZEN")
                wait_for(lambda: state.read_text() == "FROZEN\n")
        finally:
            state.write_text("THAWED")
        assert any("stay in the process" in note for note in seen.summary["notes"])
        ask(child, 1)
        assert not any("stay in the process" in note for note in vdsoscope.trace(pid=child.pid, duration=0.01).notes)
        assert (vdso_bytes(child.pid), mappings(child.pid)) == before
