"""The filters of a running process. Each thread has its own."""

import errno
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp import kernel_filters, ptrace_child
from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.commands.audit.seccomp.kernel_filters import Programs
from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError
from vdsoscope.gates import Gap
from vdsoscope.host.process import (
    CAP_SYS_ADMIN,
    check_proc_is_our_childrens,
    denial,
    has_capability,
    no_such_process,
    read_text,
    status_of,
)
from vdsoscope.importing import own_import_path

UNFILTERED, STRICT, FILTERED = "0", "1", "2"  # as /proc/PID/status has them
_CHILD_SECONDS = 60
_FLAGS_AT, _PF_IO_WORKER = 6, 0x10  # among the fields of /proc/PID/stat that follow the name, and a bit there
_RING = "anon_inode:[io_uring]"
_INSTEAD = "Or audit the profile that it was started with."


class Confinement(NamedTuple):
    mode: str
    programs: Programs = ()


class ProcessFilters(NamedTuple):
    abi: Abi
    threads: dict[Confinement, list[int]]
    holds_ring: bool | None  # None if we may not look
    gaps: list[Gap]


def _is_ring_worker(tid: int, status: dict[str, str]) -> bool:
    """io_uring's workers are listed as threads, but make no syscalls. Any thread can take such a name."""
    if not status["Name"].startswith(("iou-wrk-", "iou-sqp-")):
        return False
    fields = (read_text(f"/proc/{tid}/stat") or "").rpartition(") ")[2].split()
    return not fields or bool(int(fields[_FLAGS_AT]) & _PF_IO_WORKER)


def _live_threads(pid: int) -> dict[int, dict[str, str]]:
    try:
        statuses = {int(tid): status_of(f"{pid}/task/{tid}") for tid in os.listdir(f"/proc/{pid}/task")}
    except PermissionError:
        raise denial(pid) from None
    except OSError:
        raise no_such_process(pid) from None
    threads = {
        tid: status
        for tid, status in sorted(statuses.items())
        if "VmSize" in status and not _is_ring_worker(tid, status)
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


def _holds_ring(tid: int) -> bool | None:
    if _RING in (read_text(f"/proc/{tid}/maps") or ""):  # a polled or registered ring works without a descriptor
        return True
    try:
        descriptors = os.listdir(f"/proc/{tid}/fd")
    except OSError:
        return None
    for descriptor in descriptors:
        try:
            if os.readlink(f"/proc/{tid}/fd/{descriptor}") == _RING:
                return True
        except PermissionError:
            return None
        except OSError:
            continue
    return False


def _needs_root(pid: int) -> UnavailableError:
    return UnavailableError(
        f"process {pid} has a seccomp filter, but only root (CAP_SYS_ADMIN on the host) can read one",
        f"Run with sudo, outside any container. {_INSTEAD}",
    )


def _check_we_may_read(pid: int) -> None:
    if not has_capability(CAP_SYS_ADMIN):
        raise _needs_root(pid)
    if status_of("self").get("Seccomp") != UNFILTERED:
        raise UnavailableError(
            f"the filter of process {pid} cannot be read, because vdsoscope itself is running under a seccomp filter",
            f"Run it outside the container or sandbox. {_INSTEAD}",
        )


def _failure(pid: int, error: int) -> VdsoscopeError:
    if error == errno.EPERM:
        return denial(pid)
    if error == errno.EACCES:
        return _needs_root(pid)
    if error == errno.ETIMEDOUT:
        return UnavailableError(f"process {pid} was continued while its filter was read", f"Try again. {_INSTEAD}")
    return UnavailableError(
        f"this kernel refused to return the filter of process {pid}: {os.strerror(error)}",
        f"That needs CONFIG_CHECKPOINT_RESTORE. {_INSTEAD}",
    )


def _read_by_ptrace(pid: int, tids: list[int]) -> dict[int, Programs]:
    """The threads must be stopped. Those that end meanwhile are left out."""
    folders = own_import_path()
    script = f"import sys; sys.path[:] = {folders!r}; from {ptrace_child.__name__} import main; main(*sys.argv[1:])"
    command = [sys.executable, "-I", "-c", script, *map(str, tids)]
    try:
        programs, error = json.loads(subprocess.run(command, capture_output=True, timeout=_CHILD_SECONDS).stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        raise UnavailableError(
            f"the child that reads the filter of process {pid} gave no answer", f"Try again. {_INSTEAD}"
        ) from None
    if error:
        raise _failure(pid, error)
    return {int(tid): tuple(map(bytes.fromhex, each)) for tid, each in programs.items()}


def _is_still_filtered(pid: int, tid: int) -> bool:
    status = status_of(f"{pid}/task/{tid}")
    return "VmSize" in status and status.get("Seccomp") == FILTERED


def _read_filters(pid: int, tids: list[int]) -> tuple[dict[int, Programs], list[Gap]]:
    """No thread is ever stopped for this. There is a gap for each living thread that was not read."""
    _check_we_may_read(pid)
    reason, remedy = "its filters kept changing while they were read", "Try again."
    try:
        found = kernel_filters.read_filters(pid, tids)
    except kernel_filters.Unreadable as error:
        reason = f"{error}, and ptrace would have to stop it, which can restart a timeout or cut a write short"
        remedy = (
            f"If the process can safely be paused, run kill -STOP {pid}, audit it, and run kill -CONT {pid}. {_INSTEAD}"
        )
        stopped = [tid for tid in tids if status_of(tid).get("State", "").startswith("T")]
        found = _read_by_ptrace(pid, stopped) if stopped else {}
    unread = [tid for tid in tids if tid not in found and _is_still_filtered(pid, tid)]
    return found, [Gap(f"thread {tid} of process {pid}", reason, remedy) for tid in unread]


def read_process(pid: int, family: Sequence[Abi]) -> ProcessFilters:
    check_proc_is_our_childrens()
    statuses = _live_threads(pid)
    abi, holds_ring = _abi_of(min(statuses), family), _holds_ring(min(statuses))
    filtered = [tid for tid, status in statuses.items() if status["Seccomp"] == FILTERED]
    programs, gaps = _read_filters(pid, filtered) if filtered else ({}, [])
    threads: dict[Confinement, list[int]] = {}
    for tid, status in statuses.items():
        if status["Seccomp"] != FILTERED or tid in programs:
            threads.setdefault(Confinement(status["Seccomp"], programs.get(tid, ())), []).append(tid)
    if not threads and gaps:
        raise UnavailableError(f"cannot read the filter of process {pid}: {gaps[0].reason}", gaps[0].remedy)
    if not threads:
        raise UnavailableError(f"the filtered threads of process {pid} have ended", "Try again.")
    return ProcessFilters(abi, threads, holds_ring, gaps)
