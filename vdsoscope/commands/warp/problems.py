"""warp's words for the problems that the engine reports. Half a warp is a wrong result, so most of them end the run."""

import os

from vdsoscope._native.protocol import ChangeOutcome, Problem
from vdsoscope.engine.problems import ProcessProblem
from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError

_LOOK = "Look at it with 'vdsoscope info'."
_OUTSIDE = "Run warp inside that sandbox, with the program as its command."
FATAL: dict[object, tuple[str, str]] = {
    Problem.NO_PLAN: ("{refusal}", _LOOK),
    Problem.READ_NOT_HOOKED: ("not every way through its vDSO's clock_gettime can be diverted", _LOOK),
    Problem.UNREADABLE: (
        "its memory cannot be read, as it is not dumpable or its file is unreadable",
        "Run with sudo. In a container, add CAP_SYS_PTRACE.",
    ),
    Problem.SECCOMP: ("it starts under a seccomp filter that might kill it for the hook's set-up", _OUTSIDE),
    Problem.REHEARSAL_FAILED: (
        "the seccomp filter that is inherited here refuses the hook's set-up",
        "Run outside the sandbox, or let it allow mmap and memfd_create.",
    ),
    Problem.SET_UP_FAILED: (
        "the hook's set-up failed: {error}",
        "Check its limits on memory and open files (ulimit -a), and any sandbox around it.",
    ),
    Problem.NO_EXECUTABLE_MEMORY: (
        "a security policy, such as SELinux's execmem rule, forbids it to map the hook's code",
        "Have the policy allow that. ausearch -m avc shows SELinux's denials.",
    ),
    Problem.NO_FILTER: (
        "no seccomp filter can be installed here, so its waits cannot be translated",
        "Run on a kernel that has seccomp, outside any sandbox that forbids it.",
    ),
    Problem.UNREAD_SYSCALLS: ("this kernel's ptrace does not show its syscalls", "Run on Linux 5.3 or later."),
    Problem.ORPHAN: ("its parent was killed while forking it", "Run it again."),
    Problem.OVERWRITTEN: ("something has overwritten the hook in its vDSO", "Run it without any other time faker."),
    Problem.CALLS_MISSED: (
        "more of its threads read the clock at once than the hook has stacks for",
        "Lift its limits on memory (ulimit -v and -d), or use fewer threads.",
    ),
    Problem.TIME_NAMESPACE: (
        "it has entered a time namespace with other offsets",
        "Run warp inside that namespace, or use only --at, --offset and --freeze.",
    ),
    Problem.NO_ROOM_ON_STACK: (
        "it made a timed syscall on a stack that has no room for a copy of the timeout",
        "Give its threads larger stacks.",
    ),
    Problem.UNKNOWN_TIMER: (
        "one of its timers is out of reach, as it is not dumpable or has no vDSO",
        "Run with sudo. In a container, add CAP_SYS_PTRACE.",
    ),
    Problem.POLLED_RING: (
        "it uses a polled io_uring, whose timeouts cannot be translated",
        "Turn off the program's use of SQPOLL. For Node, set UV_USE_IO_URING=0.",
    ),
    Problem.UNKNOWN_RING: (
        "it uses an io_uring in a way whose timeouts cannot be translated",
        "Turn off the program's use of io_uring.",
    ),
}
WARNINGS: dict[object, str] = {
    Problem.LOST_PRIVILEGES: "is set-uid or set-gid or has capabilities, and runs without those privileges. "
    "Run warp with sudo to keep them.",
    Problem.TRIES_TO_TRACE: "cannot use ptrace, since warp traces every process already. "
    "No debugger, tracer or leak checker works inside a warp.",
    Problem.RANDOM_ADDRESSES: "keeps its random addresses, so some programs will differ between runs. "
    "A sandbox forbids turning them off: in Docker, give --security-opt seccomp=unconfined.",
}
# Without a vDSO every read is a syscall, which is warped. The others concern only counts and backtraces.
_HARMLESS = (Problem.NO_VDSO, Problem.HANDLER_ON_HOOK, Problem.SCRIBBLED)
_REFUSALS: dict[int, tuple[type[VdsoscopeError], str, str]] = {
    ChangeOutcome.OUT_OF_RANGE: (InputError, "the date would be out of range", "Linux's clock runs from 1970 to 2261."),
    ChangeOutcome.TIMER_OUT_OF_REACH: (
        UnavailableError,
        "a process has a timerfd that warp may not reach, and so cannot move",
        "Run with sudo. In a container, add CAP_SYS_PTRACE.",
    ),
    ChangeOutcome.RING_TIMEOUT_PENDING: (
        UnavailableError,
        "an io_uring may still have a timeout, which could not follow",
        "Try again when that has passed, or turn off the program's use of io_uring.",
    ),
}
SOCKET_TIMEOUTS_STAY = "a process has set a timeout on a socket, which does not follow the change."


def check_outcome(outcome: int) -> None:
    if outcome in _REFUSALS:
        kind, cause, remedy = _REFUSALS[outcome]
        raise kind(f"the clock was not changed: {cause}", remedy)


def warning_for(problem: ProcessProblem) -> str | None:
    """Raises if the process cannot be warped."""
    subject = f"{problem.program} (pid {problem.pid})"
    if problem.kind in _HARMLESS:
        return None
    if problem.kind in WARNINGS:
        return f"{subject} {WARNINGS[problem.kind]}"
    other = f"it cannot be hooked ({problem.kind.name.lower().replace('_', ' ')})", "'vdsoscope trace' says why."
    cause, remedy = FATAL.get(problem.kind, other)
    cause = cause.format(refusal=problem.refusal, error=os.strerror(problem.errno))
    raise UnavailableError(f"the warp was ended, because {subject} cannot be warped: {cause}", remedy)
