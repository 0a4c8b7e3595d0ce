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
_FORCE = "--force-hook takes that risk"
_NO_VDSO_INSTEAD = "start the program with --no-vdso, which needs no hook"
PROBLEMS = {
    Problem.NO_PLAN: Wording(NOT_HOOKED + "{refusal}", f"Look at it with 'vdsoscope info', or {_NO_VDSO_INSTEAD}."),
    Problem.NO_VDSO: Wording(
        NOT_HOOKED + "it has no vDSO, so its clock reads are syscalls", "strace shows those, with their arguments."
    ),
    Problem.UNREADABLE: Wording(
        NOT_HOOKED + "its memory cannot be read, as it is not dumpable or its file is unreadable", "Run with sudo."
    ),
    Problem.SECCOMP: Wording(
        NOT_HOOKED + "its seccomp filter might kill it for the set-up",
        f"Root can suspend the filter, from outside any sandbox; {_FORCE}.",
    ),
    Problem.REHEARSAL_FAILED: Wording(
        NOT_HOOKED + "the seccomp filter inherited here refused a rehearsal of the set-up",
        f"Run outside the sandbox, or {_NO_VDSO_INSTEAD}; --force-hook tries anyway, and may kill it.",
    ),
    Problem.STRICT_SECCOMP: Wording(
        NOT_HOOKED + "seccomp's strict mode would kill it for the set-up",
        "Root can suspend that, from outside any sandbox.",
    ),
    Problem.USER_DISPATCH: Wording(
        NOT_HOOKED + "it uses Syscall User Dispatch, which would trap the set-up",
        f"Start the program under trace; {_FORCE}.",
    ),
    Problem.SET_UP_FAILED: Wording(
        NOT_HOOKED + "the set-up failed: {error}",
        "Check its limits on memory and open files (prlimit), and any sandbox around it.",
    ),
    Problem.UNSTOPPABLE: Wording(
        NOT_HOOKED + "one of its threads could not be stopped in time",
        "Try again when it is not frozen or waiting for a device.",
    ),
    Problem.ORPHAN: Wording(NOT_HOOKED + "its parent was killed while forking it", "Attach to it with -p."),
    Problem.UNTRACED_TASK: Wording(
        "it had a child or a thread that could not be followed, as one that is cloned with CLONE_UNTRACED",
        "Trace that child's program by itself.",
    ),
    Problem.NO_EXECUTABLE_MEMORY: Wording(
        NOT_HOOKED + "a security policy, such as SELinux's execmem rule, forbids it to map the hook's code",
        f"Have the policy allow that (ausearch -m avc shows SELinux's denials), or {_NO_VDSO_INSTEAD}.",
    ),
    Problem.SHARES_MEMORY: Wording(
        NOT_HOOKED + "it shares its memory with a process that is not traced, which the hook would change too",
        "Try again once it has called exec, or start the program under trace.",
    ),
    Problem.NOT_HIDDEN: Wording(
        "its vDSO could not be hidden, so its calls are not counted", "Run with sudo, or leave out --no-vdso."
    ),
    Problem.LOST_PRIVILEGES: Wording(
        "it is set-uid or set-gid or has capabilities, and ran without those privileges because it was traced",
        "Run vdsoscope with sudo: it needs CAP_SYS_PTRACE for that, and with --all CAP_SYS_ADMIN too.",
    ),
    Problem.POLLED_RING: Wording(
        "the head of its polled io_uring could not be followed throughout, so operations may be missing",
        "Run with sudo, or start the program under trace.",
    ),
    Problem.UNREAD_SYSCALLS: Wording(
        "its syscalls are not counted, as this kernel's ptrace lacks PTRACE_GET_SYSCALL_INFO",
        "Run outside gVisor, on Linux 5.3 or later, or leave out --all and --no-vdso.",
    ),
    Problem.SCRIBBLED: Wording(
        "it overwrote the memory that it shares with the tracer, so counts are missing",
        f"Look for a stray write in it, or {_NO_VDSO_INSTEAD}.",
    ),
    Problem.OVERWRITTEN: Wording(
        "something overwrote the hook in its vDSO, as a time faker would do, so later calls are not counted",
        "Attach with -p once that has happened, and the hook goes on top.",
    ),
    Problem.HANDLER_ON_HOOK: Wording(
        "a signal handler ran on top of the hook, so its backtrace may have been cut and its call not counted",
        "That happens with a hardware shadow stack, and in a process that is not dumpable, for which sudo helps.",
    ),
    Problem.NOT_RESTORED: Wording(
        "its vDSO could not be restored, though the hook now lets every call pass",
        "Another attach and detach restores it.",
    ),
    Problem.CALLS_MISSED: Wording(
        "more of its threads were in the hook at once than the hook has stacks for, so some calls were not counted",
        "Attach with -p once its threads have started, and the hook gets enough for them all.",
    ),
    Problem.OLD_CODE_IN_USE: Wording(
        NOT_HOOKED + "one of its threads may still return to code that a killed tracer left where the hook must go",
        "Try again later, or after a restart of the process.",
    ),
    Problem.HOOK_STAYS: Wording(
        "its vDSO works as before, but some of the hook's code and its mappings stay in the process, because a thread "
        "could not be stopped or may still return there",
        "Another attach and detach removes them once that is safe.",
    ),
    Problem.MAPPINGS_STAY: Wording(
        "the hook's mappings stay in the process, which could not safely be made to unmap them, as under a new "
        "seccomp filter",
        "They take address space, but almost no memory.",
    ),
}
# After these problems no call is missing, so a report has them as notes and not as gaps.
LEFT_BEHIND = (Problem.HOOK_STAYS, Problem.MAPPINGS_STAY)
ATTACH_PROBLEMS = {
    AttachProblem.ALREADY_RUNNING: Wording(STARTED_BEFORE_ATTACH, "Add --tree."),
    AttachProblem.NOT_REACHED: Wording(
        NOT_HOOKED + "the attach ended before its turn came", "Try again, or attach to it with -p."
    ),
    AttachProblem.HIDDEN: Wording(NOT_HOOKED + "/proc hides it from this user (hidepid)", "Run with sudo."),
    AttachProblem.JOINED_LATE: Wording(
        "it was put into the cgroup from outside and hooked a moment later, so its first calls may be missing",
        "Attach to whatever starts it with -p as well.",
    ),
}
CGROUP_GAPS = {
    CgroupProblem.MOVED_UNSEEN: Gap(
        "the cgroup",
        "a task was moved into it or within it, and may have ended before it could be hooked",
        "Attach to whatever starts it with -p instead.",
    ),
    CgroupProblem.MOVES_NOT_SEEN: Gap(
        "the cgroup",
        "without inotify, a brief process that is moved into it goes unnoticed",
        "Raise fs.inotify.max_user_instances and max_user_watches.",
    ),
    CgroupProblem.OUT_OF_SIGHT: Gap(
        "the cgroup", "it has processes outside this pid namespace", "Run vdsoscope on the host."
    ),
    CgroupProblem.MAYBE_OUT_OF_SIGHT: Gap(
        "the cgroup",
        "it may have processes outside this pid namespace, which cgroup v1 does not list",
        "Run vdsoscope on the host, or give the cgroup's folder in the pids hierarchy or in cgroup v2.",
    ),
    CgroupProblem.REMADE: Gap(
        "the cgroup",
        "it was removed and made anew, as by a restart, so brief processes may have run in it unseen",
        "Trace the cgroup above it, or attach to whatever starts it with -p.",
    ),
    CgroupProblem.NEW_BRANCH: Gap(
        "the cgroup",
        "another cgroup was made below it, and cgroup v1 does not tell which processes have passed through that one",
        "Use the cgroup's folder in cgroup v2, or attach with --tree -p instead.",
    ),
}
RAN_UNSEEN = Gap(
    "the cgroup",
    "it used more CPU time than its watched processes, so something else ran in it, such as a brief process",
    "Attach to whatever starts its processes with -p instead.",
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
