"""warp's words for the problems that the engine reports. Half a warp is a wrong result, so most of them end the run."""

import os

from vdsoscope._native.protocol import ChangeOutcome, Problem
from vdsoscope.engine.problems import ProcessProblem
from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError

_LOOK = "Inspect the vDSO with 'vdsoscope info'."
_OUTSIDE = "Run warp inside that sandbox, with the program as its command."
FATAL: dict[object, tuple[str, str]] = {
    Problem.NO_PLAN: ("{refusal}", _LOOK),
    Problem.READ_NOT_HOOKED: ("clock_gettime in its vDSO has a code path that cannot be hooked", _LOOK),
    Problem.UNREADABLE: (
        "its memory cannot be read, as it is not dumpable or its file is unreadable",
        "Run with sudo. In a container, add CAP_SYS_PTRACE.",
    ),
    Problem.SECCOMP: ("it has a seccomp filter that might kill it while the hook is being installed", _OUTSIDE),
    Problem.REHEARSAL_FAILED: (
        "an inherited seccomp filter blocks the syscalls that install the hook",
        "Run outside the sandbox, or allow mmap and memfd_create in the filter.",
    ),
    Problem.SET_UP_FAILED: (
        "installing the hook failed: {error}",
        "Check its limits on memory and open files (ulimit -a), and any sandbox around it.",
    ),
    Problem.NO_EXECUTABLE_MEMORY: (
        "a security policy, such as SELinux's execmem rule, forbids it to map the hook's code",
        "Allow executable memory in the policy. 'ausearch -m avc' shows SELinux's denials.",
    ),
    Problem.NO_FILTER: (
        "warp needs a seccomp filter to adjust timeouts, and cannot install one here",
        "Run on a kernel that has seccomp, outside any sandbox that forbids it.",
    ),
    Problem.UNREAD_SYSCALLS: ("this kernel's ptrace does not show its syscalls", "Run on Linux 5.3 or later."),
    Problem.ORPHAN: ("its parent was killed while forking it", "Run it again."),
    Problem.OVERWRITTEN: (
        "something has overwritten the hook in its vDSO",
        "Do not combine warp with another tool that fakes the time.",
    ),
    Problem.CALLS_MISSED: (
        "the hook ran out of stacks, because too many threads read the clock at once",
        "Raise its memory limits (ulimit -v and -d), or use fewer threads.",
    ),
    Problem.TIME_NAMESPACE: (
        "it has entered a time namespace with different clock offsets",
        "Run warp inside that namespace, or use only --at, --offset and --freeze.",
    ),
    Problem.NO_ROOM_ON_STACK: (
        "a thread's stack has no room for the adjusted timeout of a syscall",
        "Give its threads larger stacks.",
    ),
    Problem.UNKNOWN_TIMER: (
        "warp cannot access one of its timers, because the process is not dumpable or has no vDSO",
        "Run with sudo. In a container, add CAP_SYS_PTRACE.",
    ),
    Problem.POLLED_RING: (
        "it uses a polled io_uring, whose timeouts warp cannot adjust",
        "Turn off the program's use of SQPOLL. For Node, set UV_USE_IO_URING=0.",
    ),
    Problem.UNKNOWN_RING: (
        "it uses an io_uring feature that prevents warp from adjusting timeouts",
        "Turn off the program's use of io_uring.",
    ),
}
WARNINGS: dict[object, str] = {
    Problem.LOST_PRIVILEGES: "is set-uid or set-gid or has capabilities, and runs without those privileges. "
    "Run warp with sudo to keep them.",
    Problem.TRIES_TO_TRACE: "cannot use ptrace, because warp is already tracing every process. "
    "No debugger, tracer or leak checker works inside a warp.",
    Problem.RANDOM_ADDRESSES: "still has address randomisation (ASLR), so its runs may differ. "
    "A sandbox prevents warp from turning ASLR off. In Docker, use --security-opt seccomp=unconfined.",
}
# Without a vDSO every read is a syscall, which is warped. The others concern only counts and backtraces.
_HARMLESS = (Problem.NO_VDSO, Problem.HANDLER_ON_HOOK, Problem.SCRIBBLED)
_REFUSALS: dict[int, tuple[type[VdsoscopeError], str, str]] = {
    ChangeOutcome.OUT_OF_RANGE: (InputError, "the date would be out of range", "Linux's clock runs from 1970 to 2261."),
    ChangeOutcome.TIMER_OUT_OF_REACH: (
        UnavailableError,
        "warp has no permission to adjust a timerfd in one of the processes",
        "Run with sudo. In a container, add CAP_SYS_PTRACE.",
    ),
    ChangeOutcome.RING_TIMEOUT_PENDING: (
        UnavailableError,
        "an io_uring may have a pending timeout, which warp cannot adjust",
        "Try again after the timeout has expired, or turn off the program's use of io_uring.",
    ),
}
SOCKET_TIMEOUTS_STAY = "a process has set a timeout on a socket, and this change does not affect that timeout."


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
    other = (
        f"it cannot be hooked ({problem.kind.name.lower().replace('_', ' ')})",
        "Run it under 'vdsoscope trace' to see why.",
    )
    cause, remedy = FATAL.get(problem.kind, other)
    cause = cause.format(refusal=problem.refusal, error=os.strerror(problem.errno))
    raise UnavailableError(f"the command was killed, because {subject} cannot be warped: {cause}", remedy)
