"""The filters of a running process. Each thread has its own."""

import errno
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp import ptrace_child
from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError
from vdsoscope.host.process import check_proc_is_our_childrens, denial, no_such_process, status_of

UNFILTERED, STRICT, FILTERED = "0", "1", "2"  # as /proc/PID/status has them
_CAP_SYS_ADMIN = 21
_WAIT_FOR_WRITER_SECONDS = 1
_CHILD_SECONDS = 60
_INSTEAD = "Or audit the profile that it was started with."


class Confinement(NamedTuple):
    mode: str
    programs: tuple[bytes, ...] = ()  # the oldest first


class ProcessFilters(NamedTuple):
    abi: Abi
    threads: dict[Confinement, list[int]]
    holds_ring: bool
    warnings: list[str]


def _live_threads(pid: int) -> dict[int, dict[str, str]]:
    try:
        statuses = {int(tid): status_of(f"{pid}/task/{tid}") for tid in os.listdir(f"/proc/{pid}/task")}
    except PermissionError:
        raise denial(pid) from None
    except OSError:
        raise no_such_process(pid) from None
    # io_uring's workers are listed as threads, but make no syscalls and cannot be traced.
    threads = {
        tid: status
        for tid, status in sorted(statuses.items())
        if "VmSize" in status and not status["Name"].startswith(("iou-wrk-", "iou-sqp-"))
    }
    if not threads:
        raise InputError(f"process {pid} is a kernel thread or a zombie", "Choose a running user process.")
    if any("Seccomp" not in status for status in threads.values()):
        raise UnavailableError(f"this kernel does not say whether process {pid} is filtered", "Audit its profile.")
    return threads


def _abi_of(tid: int, family: Sequence[Abi]) -> Abi:
    try:
        with open(f"/proc/{tid}/exe", "rb") as file:
            return family[1] if file.read(5) == b"\x7fELF\x01" else family[0]
    except OSError:
        return family[0]


def _holds_ring(tid: int) -> bool:
    try:
        descriptors = os.listdir(f"/proc/{tid}/fd")
    except OSError:
        return False
    for descriptor in descriptors:
        try:
            if os.readlink(f"/proc/{tid}/fd/{descriptor}") == "anon_inode:[io_uring]":
                return True
        except OSError:
            continue
    return False


def _needs_root(pid: int) -> UnavailableError:
    return UnavailableError(
        f"process {pid} has a seccomp filter, but only root (CAP_SYS_ADMIN on the host) can read one",
        f"Run with sudo, outside any container. {_INSTEAD}",
    )


def _check_we_may_read(pid: int) -> None:
    """Before any thread is stopped in vain."""
    own = status_of("self")
    if not int(own.get("CapEff", "0"), 16) >> _CAP_SYS_ADMIN & 1:
        raise _needs_root(pid)
    if own.get("Seccomp") != UNFILTERED:
        raise UnavailableError(
            f"the kernel shows the filter of process {pid} to no one who is filtered too, as vdsoscope is here",
            f"Run it outside the container or sandbox. {_INSTEAD}",
        )


def _choose(pid: int, peers: list[int], abi: Abi) -> list[int]:
    """Of threads with equally many filters, all that cannot notice a stop, or else one whose sleep can be mended."""
    deadline = time.monotonic() + _WAIT_FOR_WRITER_SECONDS
    while True:
        sleeps = {tid: sleep for tid in peers if (sleep := ptrace_child.sleep_of(tid, abi)) and sleep.would_notice}
        if calm := [tid for tid in peers if tid not in sleeps]:
            return calm
        for tid, sleep in sleeps.items():
            if not sleep.would_end_short:
                return [tid]
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"process {pid} is blocked in {sleeps[peers[0]].syscall}, which reading its filter would cut short",
                f"Try again when it has gone on. {_INSTEAD}",
            )
        time.sleep(0.02)


def _failure(pid: int, tid: int, error: int) -> VdsoscopeError:
    tracer = status_of(tid).get("TracerPid", "0")
    if error == errno.EPERM and tracer != "0":
        return UnavailableError(f"process {pid} is already traced, by process {tracer}", "Detach that tracer first.")
    if error == errno.EPERM:
        return denial(pid)
    if error == errno.EACCES:
        return _needs_root(pid)
    if error == errno.ETIMEDOUT:
        return UnavailableError(
            f"thread {tid} of process {pid} is in a sleep that cannot be interrupted", f"Try again later. {_INSTEAD}"
        )
    return UnavailableError(
        f"this kernel does not hand out the filter of process {pid}: {os.strerror(error)}",
        f"That needs CONFIG_CHECKPOINT_RESTORE. {_INSTEAD}",
    )


def _ask_child(pid: int, tids: list[int], abi: Abi) -> dict[int, Confinement]:
    """Threads that end meanwhile, or begin a transfer, are left out."""
    script = f"import sys; sys.path[:] = {sys.path!r}; from {ptrace_child.__name__} import main; main(*sys.argv[1:])"
    command = [sys.executable, "-I", "-c", script, abi.name, *map(str, tids)]
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            try:
                answers = json.loads(child.communicate(timeout=_CHILD_SECONDS)[0])
            except subprocess.TimeoutExpired:
                child.kill()
                raise
    except (OSError, ValueError, subprocess.TimeoutExpired):
        raise UnavailableError(
            f"the child that reads the filter of process {pid} gave no answer", f"Try again. {_INSTEAD}"
        ) from None
    found = {}
    for tid, answer in answers.items():
        if isinstance(answer, list):
            found[int(tid)] = Confinement(FILTERED, tuple(map(bytes.fromhex, answer)))
        elif answer not in (errno.ESRCH, errno.EBUSY):
            raise _failure(pid, int(tid), answer)
    return found


def read_process(pid: int, family: Sequence[Abi]) -> ProcessFilters:
    check_proc_is_our_childrens()
    statuses = _live_threads(pid)
    abi = _abi_of(min(statuses), family)
    threads: dict[Confinement, list[int]] = {}
    by_count: dict[str | None, list[int]] = {}
    for tid, status in statuses.items():
        if status["Seccomp"] == FILTERED:
            by_count.setdefault(status.get("Seccomp_filters"), []).append(tid)
        else:
            threads.setdefault(Confinement(status["Seccomp"]), []).append(tid)
    warnings: list[str] = []
    for peers in by_count.values():
        _check_we_may_read(pid)
        found = _ask_child(pid, _choose(pid, peers, abi), abi)
        if not found:
            raise UnavailableError(
                f"the filtered threads of process {pid} ended, or became too busy to stop", "Try again."
            )
        for tid, confinement in found.items():
            threads.setdefault(confinement, []).append(tid)
        if spared := sorted(set(peers) - set(found)):
            threads[found[min(found)]] += spared
            warnings.append(
                f"{len(spared):,} of its threads were not read, since a stop would disturb them or they had ended. "
                f"They have as many filters as thread {min(found)}, and are taken to have the same."
            )
    return ProcessFilters(abi, threads, _holds_ring(min(statuses)), warnings)
