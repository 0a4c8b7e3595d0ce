"""What can go wrong in a run.

A problem leaves some process unwatched while the run goes on, so it goes to the handler as a plain fact. A failure
keeps a command from starting or a process from being attached to. It is the same for every command, so it is an error.
"""

import enum
import errno
import os
from typing import NamedTuple

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Failure, Privilege, Problem, TracerExit
from vdsoscope.engine.link import disagreement
from vdsoscope.engine.surroundings import CannotRun
from vdsoscope.engine.target import Target
from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError
from vdsoscope.host.helpers import describe_exit
from vdsoscope.host.process import denial, read_text, status_of

_PRIVILEGES = {
    Privilege.USER: "is set-uid",
    Privilege.GROUP: "is set-gid",
    Privilege.CAPABILITIES: "has file capabilities",
}


class AttachProblem(enum.Enum):
    """Why an attach missed a process, or some of its calls. The tracer's own reasons are in `protocol.Problem`."""

    REFUSED = enum.auto()  # attaching to it failed
    ALREADY_RUNNING = enum.auto()  # it is a descendant from before the attach, and the target has no `tree`
    NOT_REACHED = enum.auto()  # the attach ended before its turn came
    HIDDEN = enum.auto()  # /proc is mounted with hidepid
    JOINED_LATE = enum.auto()  # it was moved into the cgroup, and ran for a moment before the attach


class CgroupProblem(enum.Enum):
    """Why a cgroup may have had processes that the engine never saw."""

    MOVED_UNSEEN = enum.auto()  # a task was moved in, and no new member was found
    MOVES_NOT_SEEN = enum.auto()  # inotify is not available
    OUT_OF_SIGHT = enum.auto()  # it has members in another pid namespace
    MAYBE_OUT_OF_SIGHT = enum.auto()  # cgroup v1 does not say whether it has such members
    REMADE = enum.auto()  # it was removed and made again
    NEW_BRANCH = enum.auto()  # a cgroup of version 1 was made below it


class ProcessProblem(NamedTuple):
    kind: Problem | AttachProblem
    pid: int
    program: str
    errno: int = 0  # with SET_UP_FAILED
    refusal: str | None = None  # with NO_PLAN: why its vDSO cannot be hooked
    error: VdsoscopeError | None = None  # with REFUSED


class TracerKilled(UnavailableError):
    """The tracer ended without its last message. A command may catch this, to say what that means for its user."""


def error_for_exit(status: int) -> UnavailableError:
    """Explain the status of a tracer that did not finish."""
    if status == TracerExit.BAD_MESSAGE:
        return disagreement("an answer or an order that it did not expect")
    if status == TracerExit.NO_MEMORY:
        return _out_of_resources(errno.ENOMEM)
    return TracerKilled(
        f"the tracer was ended by {describe_exit(status)}", "If a sandbox forbids ptrace here, run outside it."
    )


def _out_of_resources(error: int) -> UnavailableError:
    return UnavailableError(f"the tracer could not continue: {os.strerror(error)}", "Check the limits (ulimit -a).")


def _why_no_ptrace(pid: int | None, error: int) -> VdsoscopeError:
    if error in (errno.ENOSYS, errno.EIO, errno.EINVAL):
        return UnavailableError(
            "ptrace is not available here (qemu-user, for example, lacks it)", "Run vdsoscope directly on the machine."
        )
    return denial(pid)


def error_for_attach(pid: int, failed: protocol.FailedMessage) -> VdsoscopeError:
    if failed.failure == Failure.ALREADY_TRACED:
        tracer = f"process {failed.other_tracer} ({read_text(f'/proc/{failed.other_tracer}/comm') or 'gone'})"
        return UnavailableError(f"process {pid} is already traced, by {tracer}", "Detach that tracer first.")
    if failed.failure == Failure.GONE or int(status_of(pid).get("Kthread", 0)):
        return InputError(f"{pid} is not a running user process", "Check the pid. Kernel threads cannot be traced.")
    return _why_no_ptrace(pid, failed.error)


def error_for_run(target: Target, failed: protocol.FailedMessage) -> VdsoscopeError:
    if failed.failure == Failure.EXEC:
        return CannotRun(target.command[0], failed.error)
    if failed.failure == Failure.LOST_PRIVILEGES:
        privilege = _PRIVILEGES[Privilege(failed.privilege)]
        return UnavailableError(
            f"{target.command[0]} or its interpreter {privilege}, and tracing would run it without those privileges",
            "Run vdsoscope with sudo. It needs CAP_SYS_PTRACE, and warp and trace --all also need CAP_SYS_ADMIN.",
        )
    if failed.failure == Failure.CHILD_ALREADY_TRACED:
        return UnavailableError(
            "the command is already traced, because another tracer follows vdsoscope's children",
            "Run outside strace -f, gdb, trace and warp.",
        )
    if failed.failure == Failure.RESOURCES:
        return _out_of_resources(failed.error)
    return _why_no_ptrace(None, failed.error)
