"""A process counts its own blocks. Each test has a process of its own, which no other test's thread disturbs."""

import subprocess
import sys
import textwrap

import pytest

import vdsoscope
from tests.support import ROOT, tool, without_privilege

PRELUDE = """
import os, signal, subprocess, sys, threading, time, vdsoscope
def read_clock(times):
    for _ in range(times):
        time.clock_gettime(time.CLOCK_BOOTTIME)
def reads(seen):
    return sum(row.count for row in seen.report.calls if row.clock == "CLOCK_BOOTTIME")
def tracer_of(pid="self"):
    return int(open(f"/proc/{pid}/status").read().partition("TracerPid:")[2].split()[0])
def parent_of(pid):
    return int(open(f"/proc/{pid}/status").read().partition("PPid:")[2].split()[0])
"""


def said_by(script, under=()):
    command = [*under, sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", ["", "by='caller'", "by=['thread', 'caller']", "stacks=True"])
def test_blocks_are_exact_with_no_call_of_our_own(options):
    script = f"""
        for times in (0, 3, 0, 1000):
            read_clock(7)
            with vdsoscope.watch({options}) as seen:
                read_clock(times)
            read_clock(7)
            print(seen.report.total, seen.report.complete, tracer_of())
    """
    said = said_by(script, without_privilege())
    assert (said[::3], set(said[1::3]), set(said[2::3])) == (["0", "3", "0", "1000"], {"True"}, {"0"})


def test_old_and_new_threads_count():
    script = """
        go = threading.Event()
        old = threading.Thread(target=lambda: (go.wait(), read_clock(10)))
        old.start()
        with vdsoscope.watch(by="thread", only="clock_gettime:boottime") as seen:
            go.set()
            new = threading.Thread(target=read_clock, args=[20])
            new.start(), new.join(), old.join()
        print(*sorted(row.count for row in seen.report.calls))
    """
    assert said_by(script) == ["10", "20"]


def test_children_are_neither_counted_nor_traced():
    script = """
        earlier = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        untraced = vdsoscope.dump(pid=os.getpid()).data
        with vdsoscope.watch() as seen:
            read_clock(2)
            status = subprocess.check_output(["sh", "-c", "date; cat /proc/self/status"], text=True)
            if not (child := os.fork()):
                read_clock(50)
                os._exit(tracer_of() != 0 or vdsoscope.dump(pid=os.getpid()).data != untraced)
            print(os.waitpid(child, 0)[1], "TracerPid:\\t0\\n" in status)
        earlier.communicate()
        print(reads(seen), {row.clock for row in seen.report.calls} & {"CLOCK_REALTIME"}, seen.report.complete)
        try:
            os.wait()
        except ChildProcessError:
            print("childless")
    """
    assert said_by(script) == ["0", "True", "2", "set()", "True", "childless"]


def test_a_forked_child_watches_itself():
    script = """
        with vdsoscope.watch():
            pass
        if not (child := os.fork()):
            with vdsoscope.watch() as seen:
                read_clock(4)
            os._exit(seen.report.total)
        with vdsoscope.watch() as seen:
            status = os.waitpid(child, 0)[1]
        print(os.waitstatus_to_exitcode(status), seen.report.total)
    """
    assert said_by(script) == ["4", "0"]


@pytest.mark.slow
def test_an_exception_ends_the_block_and_misuse_is_refused():
    script = """
        def refusal(action):
            try:
                action()
            except vdsoscope.InputError:
                print("refused")
        try:
            with vdsoscope.watch() as seen:
                refusal(lambda: seen.report)
                refusal(vdsoscope.watch().__enter__)
                read_clock(1)
                raise KeyError
        except KeyError:
            print(reads(seen), tracer_of())
        refusal(vdsoscope.watch(by="colour").__enter__)
        with vdsoscope.watch() as seen:
            read_clock(5)
        print(reads(seen))
    """
    assert said_by(script) == ["refused", "refused", "1", "0", "refused", "5"]


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["tracer_of()", "parent_of(tracer_of())"])
def test_a_killed_helper_gives_an_error_and_the_next_block_works(victim):
    script = f"""
        try:
            with vdsoscope.watch():
                os.kill({victim}, signal.SIGKILL)
        except vdsoscope.UnavailableError:
            print("raised")
        while tracer_of():
            time.sleep(0.01)
        with vdsoscope.watch() as seen:
            read_clock(5)
        print(reads(seen))
    """
    assert said_by(script) == ["raised", "5"]


def test_it_raises_under_another_tracer():
    script = """
        try:
            with vdsoscope.watch():
                print("entered")
        except vdsoscope.UnavailableError as error:
            print("strace" in error.message)
    """
    assert said_by(script, [tool("strace"), "-o", "/dev/null"]) == ["True"]


def test_a_child_is_untraced_when_it_execs():
    """Or a set-uid program would get no privileges. The child of a vfork is held up here, by opening a FIFO."""
    script = """
        import tempfile
        with tempfile.TemporaryDirectory() as folder, vdsoscope.watch():
            os.mkfifo(fifo := f"{folder}/fifo")
            wait_for_child = f"until child=$(pgrep -P {os.getpid()} | grep -vx $$); do :; done"
            wait_for_sleep = "until grep -q 'State:.S' /proc/$child/status; do :; done"
            look = f"{wait_for_child}; {wait_for_sleep}; grep TracerPid /proc/$child/status; : >{fifo}"
            looker = subprocess.Popen(["sh", "-c", look])
            opening = (os.POSIX_SPAWN_OPEN, 0, fifo, os.O_RDONLY, 0)
            child = os.posix_spawn("/bin/true", ["true"], {}, file_actions=[opening])
            os.waitpid(child, 0), looker.wait()
    """
    tool("pgrep")
    assert said_by(script) == ["TracerPid:", "0"]


def test_a_daemon_without_standard_streams():
    script = """
        answer = os.dup(1)
        os.close(0), os.close(1)
        with vdsoscope.watch() as seen:
            read_clock(2)
        os.write(answer, b"%d" % seen.report.total)
    """
    assert said_by(script) == ["2"]


def test_syscalls_cannot_be_asked_for():
    with pytest.raises(vdsoscope.InputError, match="only vDSO calls"):
        vdsoscope.watch(only="syscall")
