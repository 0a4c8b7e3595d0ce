"""What a trace watched, what it did not, and which of the latter are gaps in its numbers."""

from collections.abc import Iterator, Sequence

from vdsoscope._native import protocol
from vdsoscope.calls import UNKNOWN_EXPORT
from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.problems import NOT_HOOKED, RAN_UNSEEN
from vdsoscope.commands.trace.results import (
    COUNTER,
    FILTERED,
    IO_URING,
    RSEQ,
    SYSCALLS,
    VSYSCALL_PAGE,
    CallCount,
    NotWatched,
)
from vdsoscope.engine.names import FUNCTION_NAMES
from vdsoscope.gates import Gap
from vdsoscope.host.machine import is_gvisor
from vdsoscope.host.vsyscall import vsyscall_mode
from vdsoscope.values import count

_BLIND = "part of its code could not be analysed or patched, perhaps because another tool has patched it"
_NOT_EXPORTED = "the vDSO has none of the functions that were asked for"
_SEE_SYSCALLS = "The program makes syscalls instead. Use --all to see them."
_LEAVE_IT_OUT = "Leave the function out with -e, or start the program with --no-vdso, which needs no hook."


def _filtered_kinds(facts: Facts) -> list[str]:
    """The kinds of call that --all would watch, but the filter leaves out wholly."""
    kinds = {SYSCALLS: "syscall", IO_URING: "io_uring"} if facts.request.observation.everything else {}
    return [name for name, kind in kinds.items() if facts.request.observation.selection.excludes(kind)]


def watched(facts: Facts) -> tuple[str, ...]:
    functions = facts.hooked() & facts.request.observation.wanted_functions()
    names = [name for name in FUNCTION_NAMES if name in functions]
    if facts.request.observation.everything:
        names += [name for name in (SYSCALLS, IO_URING) if name not in _filtered_kinds(facts)]
    if facts.session.sees_vsyscalls:
        names.append("vsyscall")
    return tuple(names)


def _beyond_the_vdso(facts: Facts) -> list[tuple[str, str]]:
    left = []
    if not facts.request.observation.everything:
        hides_vdso = facts.request.observation.no_vdso
        those = "the syscalls that replace vDSO calls" if hides_vdso else "the vDSO's own fallbacks"
        left.append((SYSCALLS, f"only {those} are seen; --all shows the others"))
        left.append((IO_URING, "its operations do not pass through the vDSO; --all shows them"))
    if vsyscall_mode() != "none" and not facts.session.sees_vsyscalls:
        if facts.request.observation.everything and is_gvisor():
            left.append((VSYSCALL_PAGE, "under gVisor, stopping a call to this page would break the call"))
        elif facts.request.observation.everything:
            left.append((VSYSCALL_PAGE, "watching it needs a seccomp filter, which could not be removed on detach"))
        else:
            left.append((VSYSCALL_PAGE, "--all shows calls to it"))
    left.append((COUNTER, "a program can read the CPU's counter directly, without making a call"))
    left.append((RSEQ, "glibc's sched_getcpu reads the CPU number from memory, without making a call"))
    return left


def not_watched(facts: Facts) -> tuple[NotWatched, ...]:
    """List the processes that were not watched, and then what was not watched in any process."""
    filtered = facts.hooked() - facts.request.observation.wanted_functions()
    everywhere = [
        *facts.left_alone(),
        *((f"fallbacks of {name}", _BLIND) for name in sorted(facts.blind())),
        *((name, FILTERED) for name in FUNCTION_NAMES if name in filtered),
        *((name, FILTERED) for name in _filtered_kinds(facts)),
        *_beyond_the_vdso(facts),
    ]
    return (
        *(NotWatched(program, pid, wording.reason) for program, pid, wording in facts.problems),
        *(NotWatched(name, None, reason) for name, reason in everywhere),
    )


def _unhooked_functions(facts: Facts) -> list[tuple[str, str]]:
    """The name and the reason of each wanted function that could not be hooked."""
    wanted = facts.request.observation.wanted_functions() & set(FUNCTION_NAMES)
    return [(name, reason) for name, reason in facts.left_alone() if name in wanted]


def watches_nothing(facts: Facts) -> bool:
    return not facts.hooked() or not watched(facts)


def _why_nothing_was_watched(facts: Facts) -> Gap:
    if facts.hooked():
        return Gap("the filter", f"nothing was watched, because {_NOT_EXPORTED}", _SEE_SYSCALLS)
    if facts.request.target.cgroups:
        return Gap(
            "the cgroup", "nothing was hooked, because no process was found in it", "Check that the service is running."
        )
    return Gap(
        "the command",
        "nothing was hooked, because the trace ended before the command was seen to exec",
        "Trace for longer. If a sandbox supports only part of ptrace, run outside the sandbox.",
    )


def gaps_of(facts: Facts, rows: Sequence[CallCount], lost: int, has_unwatched_time: bool) -> tuple[Gap, ...]:
    """Return each way in which the numbers fall short. If there is none, they can be trusted.

    `has_unwatched_time` says that the cgroups have used more CPU time than the traced processes.
    """
    gaps = [problem.gap for problem in facts.problems]
    if facts.unnamed_problems:
        subject = count(facts.unnamed_problems, "more problem")
        gaps.append(Gap(subject, "there were too many to list", "Fix the listed problems, and trace again."))
    if facts.calls_of_unknown_threads:
        subject = count(facts.calls_of_unknown_threads, "call")
        gaps.append(Gap(subject, "the thread that made them could not be identified", 'Count with threads="all".'))
    gaps += facts.cgroup_gaps
    if has_unwatched_time and not gaps:  # a process that is known to be unwatched accounts for that time
        gaps.append(RAN_UNSEEN)
    for name, reason in _unhooked_functions(facts):
        gaps.append(Gap(name, f"it could not be hooked, so its calls are not counted: {reason}", _LEAVE_IT_OUT))
    if not gaps and watches_nothing(facts):
        gaps.append(_why_nothing_was_watched(facts))
    for name in sorted({row.function for row in rows if row.fell_back is None}):
        gaps.append(Gap(name, f"its calls were counted, but not its fallbacks: {_BLIND}", _LEAVE_IT_OUT))
    if lost:
        gaps.append(
            Gap(
                f"{count(lost, 'event')} lost from the log",
                "the totals still include them",
                "Write the log to a faster file, log less with -e, or use -c.",
            )
        )
    return tuple(gaps)


def gaps_for_a_limit(facts: Facts, done: protocol.DoneMessage) -> Iterator[Gap]:
    """A count may stop whenever the user likes, but a limit is about every call of the whole command or duration."""
    request = facts.request
    if done.has_detached and not request.target.attaches:
        reason = "it or one of its descendants was still running when the trace ended, so later calls were not counted"
        yield Gap("the command", reason, "Leave out --duration, or make it longer, and let the trace finish.")
    elif done.has_detached and done.times.elapsed_ns < int((request.target.duration or 0) * 1e9):
        yield Gap("the trace", "it was stopped before its --duration had passed", "Let the trace finish.")
    for name, reason in facts.left_alone():
        if reason == UNKNOWN_EXPORT and request.observation.selection.passes("vdso", None):
            yield Gap(name, f"this export is {reason}", "Upgrade vdsoscope, or name the functions to count with -e.")


def check_attach(facts: Facts) -> None:
    """Refuse an attach that watches no function, since its count of zero would look like a true result."""
    if not watches_nothing(facts):
        return
    cannot_attach = facts.request.target.cannot_attach
    for _, _, (cause, remedy) in facts.problems:
        if cause.startswith(NOT_HOOKED):
            raise cannot_attach(cause.removeprefix(NOT_HOOKED), remedy)
    if not facts.hooked():
        raise cannot_attach("it ended or changed before it could be hooked", "Try again if it is still running.")
    if unhooked := [f"{name} could not be hooked: {reason}" for name, reason in _unhooked_functions(facts)]:
        raise cannot_attach("; ".join(unhooked), "Leave out -e, or look for syscalls with --all.")
    raise cannot_attach(_NOT_EXPORTED, _SEE_SYSCALLS)
