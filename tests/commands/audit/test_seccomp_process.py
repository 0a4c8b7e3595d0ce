"""`audit --seccomp pid:PID` reads every filter, and the process does not notice."""

import contextlib
import errno
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

import vdsoscope
from tests.commands.audit.sandboxes import COMPAT, NATIVE, answering, filtered, save
from tests.support import need, report, run, running, tool, wait_for, without_privilege
from vdsoscope.commands.audit.seccomp import process
from vdsoscope.commands.audit.seccomp.filters import ERRNO, KILL_PROCESS, every_abi
from vdsoscope.host.datapage.btf import Btf
from vdsoscope.host.process import status_of

OWN = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines() if ":\t" in line)
unfiltered = pytest.mark.skipif(OWN.get("Seccomp") != "0", reason="needs to run without a seccomp filter")
as_root = pytest.mark.skipif(
    not int(OWN["CapEff"], 16) >> 21 & 1 or OWN.get("Seccomp") != "0" or not Path("/sys/kernel/btf/vmlinux").exists(),
    reason="needs CAP_SYS_ADMIN, no filter and a kernel with BTF",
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
def without_btf(monkeypatch):
    monkeypatch.setattr(Btf, "of_kernel", lambda: Btf(b""))


@pytest.fixture
def python_sleeper(tmp_path):
    """Runs the statements under a filter. `a` is a socket that nothing writes to."""
    prologue = """
import ctypes, select, socket, struct, sys, threading, time
libc = ctypes.CDLL(None)
def install(program_in_hex):
    code = ctypes.create_string_buffer(bytes.fromhex(program_in_hex))
    libc.prctl(38, 1, 0, 0, 0)
    assert libc.prctl(22, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(code)), 0, 0) == 0
install(sys.argv[1])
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
        "libc.sleep(600)",
        "select.poll().poll(600_000)",
        "select.epoll().poll(600)",
        "import signal; signal.sigtimedwait([10], 600)",
        TIMED_SOCKET + "a.recv(1)",
        "b.send(b'half'); a.recv(8, socket.MSG_WAITALL)",
        "a.send(bytes(1 << 24))",
    ],
)
def test_a_sleeping_thread_is_read_without_being_woken(python_sleeper, sleep):
    with python_sleeper(sleep, "restart_syscall") as child:
        before = times_woken(child)
        result = audit(child)
        assert (times_woken(child), state_of(child)) == (before, "S")
    assert (result.profiles[0].is_filtered, result.warnings, result.gaps) == (True, (), ())


@as_root
def test_a_running_thread_is_read_without_being_stopped(python_sleeper):
    """A stop could cut short whichever syscall it has just entered."""
    with python_sleeper("sys.stdin.readline(); print(flush=True)\nwhile True: pass") as child:
        print(file=child.stdin, flush=True)
        child.stdout.readline()
        before = times_woken(child)
        assert audit(child).fallback_denied == ("gettimeofday",)
        assert times_woken(child) == before


@as_root
def test_threads_with_as_many_but_different_filters_are_judged_apart(python_sleeper):
    harmless, harmful = (answering(name, ERRNO | 1).hex() for name in ("acct", "clock_gettime"))
    statements = f"""
installed = threading.Event()
threading.Thread(target=lambda: (install("{harmful}"), installed.set(), select.epoll().poll(600))).start()
installed.wait()
install("{harmless}")
print(flush=True)
a.recv(1)"""
    with python_sleeper(statements, "reboot") as child:
        child.stdout.readline()
        result = vdsoscope.audit_seccomp(f"pid:{child.pid}", fail_on=["fallback_denied"])
    assert (result.failures, result.gaps) == (("fallback_denied",), ())
    assert [each.name for each in result.profiles if not each.calls] == [f"thread {child.pid}"]


@as_root
def test_a_thread_that_is_only_named_like_a_worker_of_io_uring_is_judged(python_sleeper):
    with python_sleeper("libc.prctl(15, b'iou-wrk-1'); print(flush=True); a.recv(1)") as child:
        child.stdout.readline()
        assert audit(child).fallback_denied == ("gettimeofday",)


@pytest.mark.slow
@as_root
def test_a_pid_names_the_process_of_our_own_pid_namespace(tmp_path):
    program = save(tmp_path, answering("gettimeofday", 0))
    script = f'mkfifo ready; sleep 600 | {filtered()} poll {program} > ready & read line < ready; "$@" pid:$!'
    inside = [tool("unshare"), "--pid", "--fork", "--mount-proc", "sh", "-c", script, "sh"]
    done = run("audit", "--json", "--seccomp", under=inside, cwd=tmp_path)
    assert json.loads(done.stdout)["fallback_denied"] == ["gettimeofday"]


@as_root
def test_without_btf_a_process_that_is_not_stopped_is_left_alone(python_sleeper, without_btf):
    with python_sleeper("libc.sleep(600)", "restart_syscall") as child:
        before = times_woken(child)
        with pytest.raises(vdsoscope.UnavailableError, match=r"BTF.*kill -STOP"):
            audit(child)
        assert times_woken(child) == before


@as_root
def test_without_btf_ptrace_reads_the_same_from_a_stopped_process(sleeper, request):
    with sleeper("poll", answering("gettimeofday", 0), answering("socket", ERRNO | 1)) as child:
        from_memory = process.read_process(child.pid, (NATIVE, COMPAT))
        request.getfixturevalue("without_btf")
        child.send_signal(signal.SIGSTOP)
        wait_for(lambda: state_of(child) == "T")
        assert process.read_process(child.pid, (NATIVE, COMPAT)) == from_memory
        wait_for(lambda: state_of(child) == "T")
        child.send_signal(signal.SIGCONT)
        assert ends_well(child)


@as_root
def test_a_thread_that_cannot_be_read_is_a_gap(sleeper, without_btf):
    with sleeper("threads", answering("gettimeofday", 0)) as child:
        (other,) = set(os.listdir(f"/proc/{child.pid}/task")) - {str(child.pid)}
        (gap,) = audit(child).gaps
    assert gap.subject == f"thread {other} of process {child.pid}"


@pytest.mark.slow
@as_root
def test_a_process_whose_rings_cannot_be_seen_passes_no_gate_on_them(python_sleeper):
    no_rings = [answering("io_uring_setup", ERRNO | 1, abi).hex() for abi in every_abi((NATIVE, COMPAT))]
    statements = f"list(map(install, {no_rings})); libc.setresuid(1, 1, 1); print(flush=True); a.recv(1)"
    without_ptrace = [tool("setpriv"), "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    with python_sleeper(statements, "io_uring_setup") as child:
        child.stdout.readline()
        gate = ("audit", "--seccomp", f"pid:{child.pid}", "--fail-on")
        assert "io_uring" in report(*gate, "io_uring_bypassed", under=without_ptrace, status=2)["gaps"][0]["reason"]
        run(*gate, "fallback_denied", under=without_ptrace)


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
def test_a_write_is_not_cut_short(sleeper):
    with sleeper("write", answering("gettimeofday", 0)) as child:
        assert audit(child).fallback_denied == ("gettimeofday",)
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
        assert "No seccomp filter is" in run("audit", "--seccomp", f"pid:{child.pid}", under=without_privilege()).stdout


def test_without_root_it_says_why_not(sleeper):
    with sleeper("epoll", answering("gettimeofday", 0)) as child:
        done = run("audit", "--seccomp", f"pid:{child.pid}", under=without_privilege(), status=3)
        assert "CAP_SYS_ADMIN" in done.stderr
        assert ends_well(child)


@pytest.mark.parametrize(("source", "words"), [("pid:", "not a valid pid"), ("pid:4194305", "no process")])
def test_bad_pids(source, words):
    with pytest.raises(vdsoscope.InputError, match=words):
        vdsoscope.audit_seccomp(source)
