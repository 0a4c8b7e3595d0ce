"""trace's words for the problems that the engine reports: why calls may be missing, and what to do about it."""

import os
from typing import NamedTuple

from vdsoscope._native.protocol import Problem
from vdsoscope.commands.trace.results import STARTED_BEFORE_ATTACH
from vdsoscope.engine.problems import AttachProblem, CgroupProblem, ProcessProblem
from vdsoscope.gates import Gap


class Wording(NamedTuple):
    cause: str
    remedy: str

    @property
    def reason(self) -> str:
        return f"{self.cause}. {self.remedy}"


class WordedProblem(NamedTuple):
    program: str
    pid: int
    wording: Wording

    @property
    def gap(self) -> Gap:
        return Gap(f"{self.program} (pid {self.pid})", self.wording.cause, self.wording.remedy)


NOT_HOOKED = "not hooked: "
_FORCE = "--force-hook tries anyway, and may kill the process"
_NO_VDSO_INSTEAD = "start the program with --no-vdso, which needs no hook"
PROBLEMS = {
    Problem.NO_PLAN: Wording(
        NOT_HOOKED + "{refusal}", f"Inspect its vDSO with 'vdsoscope info', or {_NO_VDSO_INSTEAD}."
    ),
    Problem.NO_VDSO: Wording(NOT_HOOKED + "it has no vDSO, so its clock reads are syscalls", "Use strace to see them."),
    Problem.UNREADABLE: Wording(
        NOT_HOOKED + "its memory cannot be read, because it is not dumpable or its executable is unreadable",
        "Run with sudo.",
    ),
    Problem.SECCOMP: Wording(
        NOT_HOOKED + "its seccomp filter might kill it while the hook is being installed",
        f"Run as root, outside any sandbox, so that the filter can be suspended. {_FORCE}.",
    ),
    Problem.REHEARSAL_FAILED: Wording(
        NOT_HOOKED + "it inherits vdsoscope's seccomp filter, which blocked a trial installation of the hook",
        f"Run outside the sandbox, or {_NO_VDSO_INSTEAD}. {_FORCE}.",
    ),
    Problem.STRICT_SECCOMP: Wording(
        NOT_HOOKED + "seccomp's strict mode would kill it while the hook is being installed",
        "Run as root, outside any sandbox, so that strict mode can be suspended.",
    ),
    Problem.USER_DISPATCH: Wording(
        NOT_HOOKED + "it uses Syscall User Dispatch, which would trap the syscalls that install the hook",
        f"Start the program under trace. {_FORCE}.",
    ),
    Problem.SET_UP_FAILED: Wording(
        NOT_HOOKED + "installing the hook failed: {error}",
        "Check its limits on memory and open files (prlimit), and any sandbox around it.",
    ),
    Problem.UNSTOPPABLE: Wording(
        NOT_HOOKED + "one of its threads could not be stopped in time",
        "Try again when it is not frozen or waiting for a device.",
    ),
    Problem.ORPHAN: Wording(NOT_HOOKED + "its parent was killed while forking it", "Attach to it with -p."),
    Problem.UNTRACED_TASK: Wording(
        "it had a child or a thread that could not be followed, such as one created with CLONE_UNTRACED",
        "Trace that child's program by itself.",
    ),
    Problem.NO_EXECUTABLE_MEMORY: Wording(
        NOT_HOOKED + "a security policy, such as SELinux's execmem rule, forbids it to map the hook's code",
        f"Allow that in the policy (ausearch -m avc shows SELinux's denials), or {_NO_VDSO_INSTEAD}.",
    ),
    Problem.SHARES_MEMORY: Wording(
        NOT_HOOKED + "it shares its memory with an untraced process, which the hook would also affect",
        "Try again once it has called exec, or start the program under trace.",
    ),
    Problem.NOT_HIDDEN: Wording(
        "its vDSO could not be hidden, so its calls are not counted", "Run with sudo, or leave out --no-vdso."
    ),
    Problem.LOST_PRIVILEGES: Wording(
        "it is set-uid or set-gid or has capabilities, and ran without those privileges because it was traced",
        "Run vdsoscope with sudo. It needs CAP_SYS_PTRACE, and with --all it also needs CAP_SYS_ADMIN.",
    ),
    Problem.POLLED_RING: Wording(
        "its polled io_uring queue could not be followed for the whole trace, so operations may be missing",
        "Run with sudo, or start the program under trace.",
    ),
    Problem.UNREAD_SYSCALLS: Wording(
        "its syscalls are not counted, because this kernel's ptrace lacks PTRACE_GET_SYSCALL_INFO",
        "Run outside gVisor, on Linux 5.3 or later, or leave out --all and --no-vdso.",
    ),
    Problem.SCRIBBLED: Wording(
        "it overwrote the memory that it shares with the tracer, so counts are missing",
        f"Look for a stray write in it, or {_NO_VDSO_INSTEAD}.",
    ),
    Problem.OVERWRITTEN: Wording(
        "something, perhaps a tool that fakes the time, overwrote the hook, so later calls are not counted",
        "Attach with -p after the other tool has patched the vDSO.",
    ),
    Problem.HANDLER_ON_HOOK: Wording(
        "a signal handler interrupted the hook, so a backtrace may have been cut short and a call not counted",
        "If the process is not dumpable, run with sudo. A hardware shadow stack also causes this.",
    ),
    Problem.NOT_RESTORED: Wording(
        "its vDSO could not be restored, but the hook now passes every call through",
        "Attach and detach again to restore it.",
    ),
    Problem.CALLS_MISSED: Wording(
        "too many of its threads were inside the hook at once, so some calls were not counted",
        "Attach with -p after its threads have started, so that the hook reserves a stack for each.",
    ),
    Problem.OLD_CODE_IN_USE: Wording(
        NOT_HOOKED
        + "an earlier tracer was killed and left its hook behind, and a thread may still return to that code",
        "Try again later, or after a restart of the process.",
    ),
    Problem.HOOK_STAYS: Wording(
        "its vDSO works as before, but some of the hook's code and its mappings stay in the process, because a thread "
        "could not be stopped or may still return there",
        "Attach and detach again later to remove them.",
    ),
    Problem.MAPPINGS_STAY: Wording(
        "the hook's mappings stay in the process, because unmapping them was not safe (it may have a new "
        "seccomp filter)",
        "They take address space, but almost no memory.",
    ),
}
# After these problems no call is missing, so a report has them as notes and not as gaps.
LEFT_BEHIND = (Problem.HOOK_STAYS, Problem.MAPPINGS_STAY)
ATTACH_PROBLEMS = {
    AttachProblem.ALREADY_RUNNING: Wording(STARTED_BEFORE_ATTACH, "Add --tree."),
    AttachProblem.NOT_REACHED: Wording(
        NOT_HOOKED + "the trace ended before vdsoscope had attached to it", "Try again, or attach to it with -p."
    ),
    AttachProblem.HIDDEN: Wording(NOT_HOOKED + "/proc hides it from this user (hidepid)", "Run with sudo."),
    AttachProblem.JOINED_LATE: Wording(
        "it was put into the cgroup from outside and hooked a moment later, so its first calls may be missing",
        "Also attach with -p to the process that starts it.",
    ),
}
CGROUP_GAPS = {
    CgroupProblem.MOVED_UNSEEN: Gap(
        "the cgroup",
        "a task was moved into it or within it, and may have ended before it could be hooked",
        "Attach with -p to the process that starts the task instead.",
    ),
    CgroupProblem.MOVES_NOT_SEEN: Gap(
        "the cgroup",
        "without inotify, a short-lived process that is moved into it goes unnoticed",
        "Raise fs.inotify.max_user_instances and max_user_watches.",
    ),
    CgroupProblem.OUT_OF_SIGHT: Gap(
        "the cgroup", "it has processes outside this pid namespace", "Run vdsoscope on the host."
    ),
    CgroupProblem.MAYBE_OUT_OF_SIGHT: Gap(
        "the cgroup",
        "it may have processes outside this pid namespace, which cgroup v1 does not list",
        "Run vdsoscope on the host, or give the cgroup's directory in the pids hierarchy or in cgroup v2.",
    ),
    CgroupProblem.REMADE: Gap(
        "the cgroup",
        "it was removed and created again, as in a restart, so short-lived processes may have been missed",
        "Trace its parent cgroup, or attach with -p to the process that starts the service.",
    ),
    CgroupProblem.NEW_BRANCH: Gap(
        "the cgroup",
        "a child cgroup was created in it, and cgroup v1 does not report which processes have run there",
        "Use the cgroup's directory in cgroup v2, or attach with --tree -p instead.",
    ),
}
RAN_UNSEEN = Gap(
    "the cgroup",
    "it used more CPU time than its watched processes, so something else ran in it, perhaps a short-lived process",
    "Attach with -p to the process that starts its members instead.",
)


def _wording_of(problem: ProcessProblem) -> Wording:
    if problem.error:
        return Wording(NOT_HOOKED + problem.error.message, problem.error.remedy)
    if isinstance(problem.kind, AttachProblem):
        return ATTACH_PROBLEMS[problem.kind]
    cause, remedy = PROBLEMS[problem.kind]
    refusal = problem.refusal or "vdsoscope cannot hook its ABI"
    return Wording(cause.format(error=os.strerror(problem.errno), refusal=refusal), remedy)


def worded(problem: ProcessProblem) -> WordedProblem:
    return WordedProblem(problem.program, problem.pid, _wording_of(problem))
