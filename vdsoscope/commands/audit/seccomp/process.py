"""The filters of a running process. Each thread has its own."""

import errno
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp import ptrace_child
from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.commands.audit.seccomp.sleeps import Risk
from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError
from vdsoscope.host.process import (
    CAP_SYS_ADMIN,
    check_proc_is_our_childrens,
    denial,
    has_capability,
    no_such_process,
    read_text,
    status_of,
)

UNFILTERED, STRICT, FILTERED = "0", "1", "2"  # as /proc/PID/status has them
WAIT_SECONDS = 5  # for a moment at which a thread can be stopped unnoticed
_CHILD_SECONDS = 60
_RING = "anon_inode:[io_uring]"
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
    if _RING in (read_text(f"/proc/{tid}/maps") or ""):  # a polled or registered ring works without a descriptor
        return True
    try:
        descriptors = os.listdir(f"/proc/{tid}/fd")
    except OSError:
        return False
    for descriptor in descriptors:
        try:
            if os.readlink(f"/proc/{tid}/fd/{descriptor}") == _RING:
                return True
        except OSError:
            continue
    return False


def _needs_root(pid: int) -> UnavailableError:
    return UnavailableError(
        f"process {pid} has a seccomp filter, but only root (CAP_SYS_ADMIN on the host) can read one",
        f"Run with sudo, outside any container. {_INSTEAD}",
    )


def _check_we_may_read(pid: int, abi: Abi) -> None:
    """Before any thread is stopped in vain."""
    if not has_capability(CAP_SYS_ADMIN):
        raise _needs_root(pid)
    if status_of("self").get("Seccomp") != UNFILTERED:
        raise UnavailableError(
            f"the kernel shows the filter of process {pid} to no one who is filtered too, as vdsoscope is here",
            f"Run it outside the container or sandbox. {_INSTEAD}",
        )
    if abi.name == "arm":
        raise UnavailableError(
            f"process {pid} is a 32-bit Arm program, whose sleep vdsoscope cannot restore after reading its filter",
            "Audit a 64-bit process of the same container, or the profile that it was started with.",
        )


def _refusal(pid: int, answer: ptrace_child.Answer) -> UnavailableError:
    if answer.refused_for == Risk.TRANSFER.name:
        return UnavailableError(
            f"process {pid} is blocked in {answer.syscall}, which reading its filter would cut short",
            f"Try again when it has gone on. {_INSTEAD}",
        )
    return UnavailableError(
        f"process {pid} sleeps in {answer.syscall}, where reading its filter could start a timeout again",
        f"Try again, and give it some work within {WAIT_SECONDS} seconds: it can be read as it wakes. {_INSTEAD}",
    )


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


def _ask_child(pid: int, tids: list[int], abi: Abi) -> ptrace_child.Answer:
    """Threads that end meanwhile, or could notice a stop, are left out."""
    script = f"import sys; sys.path[:] = {sys.path!r}; from {ptrace_child.__name__} import main; main(*sys.argv[1:])"
    command = [sys.executable, "-I", "-c", script, abi.name, str(WAIT_SECONDS), *map(str, tids)]
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            try:
                answer = ptrace_child.Answer(**json.loads(child.communicate(timeout=_CHILD_SECONDS)[0]))
            except subprocess.TimeoutExpired:
                child.kill()
                raise
    except (OSError, ValueError, subprocess.TimeoutExpired):
        raise UnavailableError(
            f"the child that reads the filter of process {pid} gave no answer", f"Try again. {_INSTEAD}"
        ) from None
    if answer.error:
        raise _failure(pid, answer.tid, answer.error)
    if answer.refused_for:
        raise _refusal(pid, answer)
    if not answer.programs:
        raise UnavailableError(f"the filtered threads of process {pid} have ended", "Try again.")
    return answer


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
        _check_we_may_read(pid, abi)
        answer = _ask_child(pid, peers, abi)
        found = {
            int(tid): Confinement(FILTERED, tuple(map(bytes.fromhex, programs)))
            for tid, programs in answer.programs.items()
        }
        if answer.began_again:
            warnings.append(
                f"It denies restart_syscall, so the {answer.syscall} of thread {answer.tid} began its timeout again "
                "when the filter was read. A stop by a debugger or SIGSTOP would meet the denial: allow that syscall."
            )
        for tid, confinement in found.items():
            threads.setdefault(confinement, []).append(tid)
        if spared := sorted(set(peers) - set(found)):
            threads[found[min(found)]] += spared
            warnings.append(
                f"No filter was read from {len(spared):,} of its threads, which had ended or could notice a stop. "
                f"Each has as many filters as thread {min(found)}, and is taken to have the same."
            )
    return ProcessFilters(abi, threads, _holds_ring(min(statuses)), warnings)
