"""`audit --seccomp pid:PID` reads every filter, and the process does not notice."""

import contextlib
import errno
import os
import signal
import sys
import time
from pathlib import Path

import pytest

import vdsoscope
from tests.commands.audit.sandboxes import COMPAT, NATIVE, answering, filtered, save
from tests.support import need, run, running, wait_for, without_privilege
from vdsoscope.commands.audit.seccomp import process
from vdsoscope.commands.audit.seccomp.filters import ERRNO, FAMILIES, KILL_PROCESS
from vdsoscope.host.process import status_of

OWN = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines() if ":\t" in line)
unfiltered = pytest.mark.skipif(OWN.get("Seccomp") != "0", reason="needs to run without a seccomp filter")
as_root = pytest.mark.skipif(
    not int(OWN["CapEff"], 16) >> 21 & 1 or OWN.get("Seccomp") != "0", reason="needs CAP_SYS_ADMIN and no filter"
)


def state_of(child):
    return status_of(child.pid)["State"][0]


@pytest.fixture
def sleeper(tmp_path):
    @contextlib.contextmanager
    def start(job, *programs, abi=NATIVE):
        files = [save(tmp_path, program, f"{n}.bpf") for n, program in enumerate(programs)]
        with running(filtered(abi), job, *files) as child:
            wait_for(lambda: state_of(child) == "S")
            yield child

    return start


def audit(child):
    return vdsoscope.audit_seccomp(f"pid:{child.pid}")


def ends_well(child):
    """Only once it is asleep again, or the end of its input would hide an early wake."""
    wait_for(lambda: state_of(child) in "SZ")
    was_asleep = state_of(child) != "Z"
    child.stdin.close()
    return was_asleep and child.wait(60) == 0


@as_root
def test_all_stacked_filters_count(sleeper):
    denials = [("gettimeofday", errno.EPERM), ("socket", errno.EPERM), ("gettimeofday", errno.EACCES)]
    with sleeper("poll", *(answering(name, ERRNO | number) for name, number in denials)) as child:
        result = audit(child)
        assert ends_well(child)
    assert (result.fallback_denied, result.io_uring_bypassed) == (("gettimeofday",), ("socket",))
    assert result.profiles[0].calls[0].actions == ("EACCES",)


@pytest.mark.mostly_slow
@as_root
@pytest.mark.parametrize("job", ["epoll", "poll", "nap"])
def test_a_sleep_goes_on_even_if_restart_syscall_would_kill(sleeper, abi, job):
    abi = COMPAT if abi == "i386" else NATIVE
    with sleeper(job, answering("restart_syscall", KILL_PROCESS, abi), abi=abi) as child:
        assert audit(child).profiles[0].abis[0] == abi.name
        assert ends_well(child)


@as_root
def test_a_stopped_process_stays_stopped(sleeper):
    with sleeper("poll", answering("gettimeofday", 0)) as child:
        child.send_signal(signal.SIGSTOP)
        wait_for(lambda: state_of(child) == "T")
        assert audit(child).fallback_denied == ("gettimeofday",)
        wait_for(lambda: state_of(child) == "T")
        child.send_signal(signal.SIGCONT)
        assert ends_well(child)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(process, "WAIT_SECONDS", 0.1, raising=False)


@pytest.fixture
def python_sleeper(tmp_path):
    """Runs the statements under a filter. `a` is a socket that nothing writes to."""
    prologue = """
import ctypes, select, socket, struct, sys, threading, time
libc = ctypes.CDLL(None)
code = ctypes.create_string_buffer(bytes.fromhex(sys.argv[1]))
libc.prctl(38, 1, 0, 0, 0)
assert libc.prctl(22, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(code)), 0, 0) == 0
a, b = socket.socketpair()
print("ready", flush=True)
"""

    @contextlib.contextmanager
    def start(statements, denied="gettimeofday"):
        with running(sys.executable, "-c", prologue + statements, answering(denied, ERRNO | 1).hex()) as child:
            wait_for(lambda: state_of(child) == "S")
            time.sleep(0.1)
            yield child

    return start


def times_woken(child):
    return status_of(child.pid)["voluntary_ctxt_switches"]


TIMED_SOCKET = "a.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack('ll', 600, 0)); "


@pytest.mark.mostly_slow
@as_root
@pytest.mark.parametrize(
    "sleep",
    [
        "select.epoll().poll(600)",
        "import signal; signal.sigtimedwait([10], 600)",
        TIMED_SOCKET + "a.recv(1)",
        TIMED_SOCKET + "libc.read(a.fileno(), code, 1)",
    ],
)
def test_a_timeout_is_not_started_again(python_sleeper, impatient, sleep):
    with python_sleeper(sleep) as child:
        before = times_woken(child)
        with pytest.raises(vdsoscope.UnavailableError, match="timeout"):
            audit(child)
        assert times_woken(child) == before


@as_root
@pytest.mark.parametrize("sleep", ["e = select.epoll()\nwhile True: e.poll(0.05)", "a.recv(1)"])
def test_a_sleep_that_has_just_begun_or_has_no_timeout_will_do(python_sleeper, sleep):
    with python_sleeper(sleep) as child:
        assert audit(child).fallback_denied == ("gettimeofday",)


@as_root
@pytest.mark.parametrize(
    ("sleep", "denied"), [("select.epoll().poll(600)", "gettimeofday"), ("libc.sleep(600)", "restart_syscall")]
)
def test_a_thread_with_a_timeout_is_spared_if_another_will_do(python_sleeper, sleep, denied):
    with python_sleeper(f"threading.Thread(target=sys.stdin.read).start(); {sleep}", denied) as child:
        before = times_woken(child)
        assert "1 of its threads" in audit(child).warnings[0]
        assert times_woken(child) == before


@as_root
def test_a_sleep_that_had_to_start_again_is_reported(python_sleeper, impatient):
    with python_sleeper("libc.sleep(600)", "restart_syscall") as child:
        assert "began its timeout again" in audit(child).warnings[0]


@as_root
def test_a_32_bit_arm_process_is_not_stopped(sleeper, monkeypatch):
    monkeypatch.setattr(process, "_abi_of", lambda *_: FAMILIES["aarch64"][1])
    with sleeper("epoll", answering("gettimeofday", 0)) as child:
        with pytest.raises(vdsoscope.UnavailableError, match="32-bit Arm"):
            audit(child)
        assert ends_well(child)


@as_root
def test_a_ring_that_is_only_mapped_is_held(python_sleeper):
    need("io_uring")
    setup = NATIVE.numbers["io_uring_setup"]
    sleep = f"""
fd = libc.syscall({setup}, 1, ctypes.create_string_buffer(120))
libc.mmap(None, ctypes.c_size_t(4096), 3, 1, fd, ctypes.c_long(0))
libc.close(fd)
a.recv(1)"""
    with python_sleeper(sleep) as child:
        assert "io_uring" in Path(f"/proc/{child.pid}/maps").read_text()
        assert process.read_process(child.pid, (NATIVE, COMPAT)).holds_ring


@as_root
def test_a_write_is_not_cut_short(sleeper, impatient):
    with sleeper("write", answering("gettimeofday", 0)) as child:
        with pytest.raises(vdsoscope.UnavailableError, match="blocked in write"):
            audit(child)
        child.stdout.read()
        assert child.wait(60) == 0


@as_root
def test_threads_with_different_filters_are_judged_apart(sleeper):
    with sleeper("threads", answering("gettimeofday", 0)) as child:
        (other,) = set(os.listdir(Path(f"/proc/{child.pid}/task"))) - {str(child.pid)}
        result = audit(child)
    assert {each.name: each.is_filtered for each in result.profiles} == {
        f"thread {child.pid}": False,
        f"thread {other}": True,
    }


@unfiltered
def test_strict_mode_and_no_filter_need_no_root(sleeper):
    with sleeper("strict") as child:
        result = audit(child)
        assert ends_well(child)
    assert ({"clock_gettime", "gettimeofday"} <= set(result.fallback_denied), result.io_uring_bypassed) == (True, ())
    assert "strict mode" in result.warnings[0]
    with sleeper("poll") as child:
        assert "no seccomp filter" in run("audit", "--seccomp", f"pid:{child.pid}", under=without_privilege()).stdout


def test_without_root_it_says_why_not(sleeper):
    with sleeper("epoll", answering("gettimeofday", 0)) as child:
        done = run("audit", "--seccomp", f"pid:{child.pid}", under=without_privilege(), status=3)
        assert "CAP_SYS_ADMIN" in done.stderr
        assert ends_well(child)


@pytest.mark.parametrize(("source", "words"), [("pid:", "names no pid"), ("pid:4194305", "no process")])
def test_bad_pids(source, words):
    with pytest.raises(vdsoscope.InputError, match=words):
        vdsoscope.audit_seccomp(source)
