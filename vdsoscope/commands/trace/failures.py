"""Why the tracer could not start a command or attach to a process, as an error with its remedy."""

import errno
import os

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Failure, Privilege
from vdsoscope.commands.trace.problems import KEEP_PRIVILEGES
from vdsoscope.commands.trace.request import Request
from vdsoscope.engine.surroundings import CannotRun
from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError
from vdsoscope.host.process import denial, read_text, status_of

_PRIVILEGES = {
    Privilege.USER: "is set-uid",
    Privilege.GROUP: "is set-gid",
    Privilege.CAPABILITIES: "has file capabilities",
}


def _why_no_ptrace(pid: int | None, error: int) -> VdsoscopeError:
    if error in (errno.ENOSYS, errno.EIO, errno.EINVAL):
        return UnavailableError("there is no ptrace here, as under qemu-user", "Run vdsoscope directly on the machine.")
    return denial(pid)


def error_for_attach(pid: int, failed: protocol.FailedMessage) -> VdsoscopeError:
    if failed.failure == Failure.ALREADY_TRACED:
        tracer = f"process {failed.other_tracer} ({read_text(f'/proc/{failed.other_tracer}/comm') or 'gone'})"
        return UnavailableError(f"process {pid} is already traced, by {tracer}", "Detach that tracer first.")
    if failed.failure == Failure.GONE or int(status_of(pid).get("Kthread", 0)):
        return InputError(f"process {pid} has ended, or is a kernel thread", "Choose a running user process.")
    return _why_no_ptrace(pid, failed.error)


def error_for_trace(request: Request, failed: protocol.FailedMessage) -> VdsoscopeError:
    if failed.failure == Failure.EXEC:
        return CannotRun(request.command[0], failed.error)
    if failed.failure == Failure.LOST_PRIVILEGES:
        privilege = _PRIVILEGES[Privilege(failed.privilege)]
        return UnavailableError(
            f"{request.command[0]} or its interpreter {privilege}, and traced it would run without those privileges",
            KEEP_PRIVILEGES,
        )
    if failed.failure == Failure.CHILD_ALREADY_TRACED:
        return UnavailableError(
            "the command is already traced, as vdsoscope's children are", "Run outside strace -f, gdb or another trace."
        )
    if failed.failure == Failure.RESOURCES:
        cause = os.strerror(failed.error)
        return UnavailableError(f"the tracer could not go on: {cause}", "Check the limits (ulimit -a).")
    return _why_no_ptrace(None, failed.error)
