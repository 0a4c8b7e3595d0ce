"""What a trace watched, what it did not, and which of that makes its numbers short."""

from collections.abc import Sequence

from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.names import FUNCTION_NAMES
from vdsoscope.commands.trace.problems import NOT_HOOKED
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
from vdsoscope.errors import UnavailableError
from vdsoscope.host.machine import is_gvisor
from vdsoscope.host.vsyscall import vsyscall_mode

_MOST_NAMED = 8
_BLIND = "some of its code could not be followed or diverted, as when something else has patched it"
_NOT_EXPORTED = "the vDSO has none of the functions that were asked for"
_SEE_SYSCALLS = "The program makes syscalls in their place, which --all shows."


def _filtered_kinds(facts: Facts) -> list[str]:
    """Those of which --all sees nothing, because of the filter."""
    kinds = {SYSCALLS: "syscall", IO_URING: "io_uring"} if facts.request.everything else {}
    return [name for name, kind in kinds.items() if facts.request.selection.excludes(kind)]


def watched(facts: Facts) -> tuple[str, ...]:
    functions = facts.hooked() & facts.request.wanted_functions()
    names = [name for name in FUNCTION_NAMES if name in functions]
    if facts.request.everything:
        names += [name for name in (SYSCALLS, IO_URING) if name not in _filtered_kinds(facts)]
    if facts.sees_vsyscalls:
        names.append("vsyscall")
    return tuple(names)


def _beyond_the_vdso(facts: Facts) -> list[tuple[str, str]]:
    left = []
    if not facts.request.everything:
        those = "those in the place of the vDSO" if facts.request.no_vdso else "the vDSO's own fallbacks"
        left.append((SYSCALLS, f"only {those} are seen; --all shows the others"))
        left.append((IO_URING, "its operations do not pass through the vDSO; --all shows them"))
    if vsyscall_mode() != "none" and not facts.sees_vsyscalls:
        if facts.request.everything and is_gvisor():
            left.append((VSYSCALL_PAGE, "under gVisor a call to it does not survive the stop that would show it"))
        elif facts.request.everything:
            left.append((VSYSCALL_PAGE, "it takes a seccomp filter, which cannot be taken off again"))
        else:
            left.append((VSYSCALL_PAGE, "--all shows calls to it"))
    left.append((COUNTER, "a program can read the counter itself, with no call at all"))
    left.append((RSEQ, "glibc's sched_getcpu reads the CPU number from memory, with no call"))
    return left


def not_watched(facts: Facts) -> tuple[NotWatched, ...]:
    """Processes come first."""
    filtered = facts.hooked() - facts.request.wanted_functions()
    everywhere = [
        *facts.left_alone(),
        *((f"fallbacks of {name}", _BLIND) for name in sorted(facts.blind())),
        *((name, FILTERED) for name in FUNCTION_NAMES if name in filtered),
        *((name, FILTERED) for name in _filtered_kinds(facts)),
        *_beyond_the_vdso(facts),
    ]
    return (
        *(NotWatched(program, pid, wording.reason) for program, pid, wording in facts.troubles),
        *(NotWatched(name, None, reason) for name, reason in everywhere),
    )


def _troubled_processes(facts: Facts) -> list[str]:
    """A sentence for each reason, which names the first few of its processes."""
    alike: dict[str, list[str]] = {}
    for program, pid, wording in facts.troubles:
        alike.setdefault(wording.reason, []).append(f"{program} (pid {pid})")
    sentences = []
    for reason, members in alike.items():
        names = ", ".join(members[:_MOST_NAMED])
        if len(members) > _MOST_NAMED:
            names += f" and {len(members) - _MOST_NAMED:,} more"
        sentences.append(f"{names}: {reason}")
    return sentences


def _unhooked_functions(facts: Facts) -> list[str]:
    wanted = facts.request.wanted_functions() & set(FUNCTION_NAMES)
    return [f"{name} could not be hooked: {reason}" for name, reason in facts.left_alone() if name in wanted]


def watches_nothing(facts: Facts) -> bool:
    return not facts.hooked() or not watched(facts)


def why_incomplete(facts: Facts, rows: Sequence[CallCount], lost: int) -> tuple[str, ...]:
    """A sentence for each way in which the numbers fall short. None means that they can be trusted."""
    sentences = _troubled_processes(facts)
    if facts.unnamed_troubles:
        sentences.append(f"There were {facts.unnamed_troubles:,} more such problems, too many to name.")
    sentences += facts.gaps
    sentences += [f"{each}. Its calls are not counted." for each in _unhooked_functions(facts)]
    if not sentences and not facts.hooked() and facts.request.cgroups:
        sentences.append("Nothing was hooked: no process was found in the cgroup. Check that the service runs.")
    elif not sentences and not facts.hooked():
        sentences.append(
            "Nothing was hooked: the trace ended before any exec of the command was seen. "
            "Give it more time, or if a sandbox has only part of ptrace, run outside it."
        )
    elif not sentences and watches_nothing(facts):
        sentences.append(f"Nothing was watched: {_NOT_EXPORTED}. {_SEE_SYSCALLS}")
    for name in sorted({row.function for row in rows if row.fell_back is None}):
        sentences.append(f"{name} was counted, but not its fallbacks: {_BLIND}.")
    if lost:
        events = "1 event" if lost == 1 else f"{lost:,} events"
        sentences.append(
            f"{events} lost from the log, though counted. Write it to a faster file, log less with -e, or use -c."
        )
    return tuple(sentences)


def check_attach(facts: Facts) -> None:
    """An attach that watches no function must not pass for a process that calls none."""
    if not watches_nothing(facts):
        return
    failed = f"cannot trace {facts.request.subject()}"
    for _, _, (cause, remedy) in facts.troubles:
        if cause.startswith(NOT_HOOKED):
            raise UnavailableError(f"{failed}: {cause.removeprefix(NOT_HOOKED)}", remedy)
    if not facts.hooked():
        raise UnavailableError(f"{failed}: it ended or changed before it could be hooked", "Try again if it runs.")
    if unhooked := _unhooked_functions(facts):
        raise UnavailableError(f"{failed}: {'; '.join(unhooked)}", "Leave out -e, or look for syscalls with --all.")
    raise UnavailableError(f"{failed}: {_NOT_EXPORTED}", _SEE_SYSCALLS)
