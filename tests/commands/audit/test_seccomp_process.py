"""`audit --seccomp pid:PID` reads every filter, and the process does not notice."""

import contextlib
import errno
import os
import signal
from pathlib import Path

import pytest

import vdsoscope
from tests.commands.audit.sandboxes import COMPAT, NATIVE, answering, filtered, save
from tests.support import run, running, wait_for, without_privilege
from vdsoscope.commands.audit.seccomp.filters import ERRNO, KILL_PROCESS
from vdsoscope.host.process import status_of

OWN = status_of("self")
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


@as_root
def test_a_write_is_not_cut_short(sleeper):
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
