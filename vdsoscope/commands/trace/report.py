"""Turn the tracer's raw facts into a report."""

import functools
import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Kind, Problem
from vdsoscope.arch.base import syscall_names
from vdsoscope.calls import FUNCTIONS, clock_name
from vdsoscope.commands.trace.names import FUNCTION_NAMES, OPCODES, SYSCALL_TABLES, UNKNOWN_OPERATION
from vdsoscope.commands.trace.plan import Plan
from vdsoscope.commands.trace.request import Request
from vdsoscope.commands.trace.results import CallCount, NotWatched, Trace
from vdsoscope.host.vsyscall import vsyscall_mode
from vdsoscope.values import decode_name

if TYPE_CHECKING:
    from vdsoscope.commands.trace.callers import Callers

_KINDS = {
    Kind.VDSO: "vdso",
    Kind.HIDDEN: "syscall",
    Kind.VSYSCALL: "vsyscall",
    Kind.SYSCALL: "syscall",
    Kind.URING: "io_uring",
}
_FORCE = "--force-hook takes that risk"
PROBLEMS = {
    Problem.NO_PLAN: "not hooked: {refusal}",
    Problem.NO_VDSO: "not hooked: it has no vDSO, so its clock reads are syscalls that strace sees",
    Problem.UNREADABLE: (
        "not hooked: its memory cannot be read, as it is not dumpable or its file is unreadable; try sudo"
    ),
    Problem.SECCOMP: (
        f"not hooked: a seccomp filter that vdsoscope cannot suspend might kill it for the set-up; {_FORCE}"
    ),
    Problem.REHEARSAL_FAILED: (
        f"not hooked: the seccomp filter inherited here refused a rehearsal of the set-up; {_FORCE}"
    ),
    Problem.STRICT_SECCOMP: (
        "not hooked: seccomp's strict mode would kill it for the set-up, and only root can suspend that"
    ),
    Problem.USER_DISPATCH: f"not hooked: it uses Syscall User Dispatch, which would trap the set-up; {_FORCE}",
    Problem.SET_UP_FAILED: "not hooked: the set-up failed: {error}",
    Problem.UNSTOPPABLE: "not hooked: one of its threads could not be stopped in time",
    Problem.ORPHAN: "not hooked: its parent was killed while forking it",
    Problem.NOT_HIDDEN: "its vDSO could not be hidden, so its calls are not counted",
    Problem.SET_ID: "it is set-uid or set-gid, and ran without those privileges because it was traced; try sudo",
    Problem.POLLED_RING: "the operations of its polled io_uring are not counted: the ring could not be mapped",
    Problem.SCRIBBLED: "it overwrote the memory that it shares with the tracer, so counts are missing",
    Problem.OVERWRITTEN: "something overwrote the hook in its vDSO, so its later calls are not counted",
    Problem.NO_EXECUTABLE_MEMORY: "not hooked: a policy such as SELinux's execmem rule forbids it the hook's code",
    Problem.SHARES_MEMORY: "not hooked: it shares its memory with a process that is not traced",
    Problem.NOT_RESTORED: "its vDSO could not be restored, and goes on counting into memory that nobody reads",
}


@dataclass
class Facts:
    request: Request
    plans: list[Plan] = field(default_factory=list)
    used_plans: set[int] = field(default_factory=set)
    problems: dict[NotWatched, None] = field(default_factory=dict)
    counts: list[protocol.CountMessage] = field(default_factory=list)
    programs: dict[int, str] = field(default_factory=dict)
    stacks: dict[int, list[int]] = field(default_factory=dict)

    @functools.cached_property
    def callers(self) -> "Callers":
        from vdsoscope.commands.trace.callers import Callers

        return Callers()

    def add_program(self, program: protocol.ProgramMessage) -> None:
        self.programs[program.pid] = _name(program)

    def add_problem(self, message: protocol.ProblemMessage) -> NotWatched:
        trouble = message.trouble
        refusal = self.plans[trouble.plan].refusal if trouble.problem == Problem.NO_PLAN else None
        reason = PROBLEMS[Problem(trouble.problem)].format(
            error=os.strerror(trouble.error), refusal=refusal or "vdsoscope cannot hook its ABI"
        )
        problem = NotWatched(_name(message.program), message.program.pid, reason)
        self.problems[problem] = None
        return problem

    def _row(self, key: protocol.CountKey) -> CallCount:
        """Without its figures."""
        clock = clock_name(key.clock) if key.has_clock else None
        owner = key.pid or None, key.tid or None, self.programs.get(key.pid)
        row = CallCount(_KINDS[Kind(key.kind)], _event_name(key), clock, 0, 0, *owner)
        if row.kind == "vdso" and self.request.by == "caller":
            return replace(row, caller=self.callers.caller(key.caller))
        if row.kind == "vdso" and self.request.stacks and not self.request.log:
            frames = self.stacks.get(key.stack, [protocol.Frame.LOST])
            return replace(row, stack=tuple(map(self.callers.label, frames)))
        return row

    def _rows(self, blind: set[str]) -> list[CallCount]:
        sums: dict[CallCount, tuple[int, int]] = {}
        for count in self.counts:
            before = sums.get(row := self._row(count.key), (0, 0))
            fell = min(count.fell_back, count.calls)  # one under way at an attach has no call
            sums[row] = before[0] + count.calls, before[1] + fell
        rows = [
            replace(row, count=calls, fell_back=None if row.kind == "vdso" and row.function in blind else fell)
            for row, (calls, fell) in sums.items()
        ]
        return sorted(rows, key=_order)

    def _beyond_the_vdso(self, sees_vsyscalls: bool) -> tuple[list[str], list[tuple[str, str]]]:
        """What else was watched, and what was not."""
        everything, has_page = self.request.everything, vsyscall_mode() != "none"
        watched = ["syscalls", "io_uring", *["vsyscall"] * sees_vsyscalls] if everything else []
        left = [] if everything else [("io_uring", "its operations do not pass through the vDSO; --all shows them")]
        if has_page and not sees_vsyscalls:
            reason = (
                "it takes a seccomp filter, which cannot be taken off again"
                if everything
                else "--all shows calls to it"
            )
            left.append(("vsyscall page", reason))
        return watched, [
            *left,
            ("counter instructions", "a program can read the counter itself, with no call at all"),
            ("rseq", "glibc's sched_getcpu reads the CPU number from memory, with no call"),
        ]

    def _notes(self, has_coarse_times: bool) -> list[str]:
        notes = []
        if has_coarse_times and (self.request.log != "text" or self.request.stamps or self.request.durations):
            notes.append(
                "Calls that do not read the CPU's counter themselves, or that fell back, are stamped by the coarse "
                "clock and not timed: a fine reading could fault or enter the kernel."
            )
        if any(count.key.opcode == protocol.UNKNOWN_OPCODE for count in self.counts):
            notes.append(
                "An io_uring opcode is unknown where the kernel took it from the ring before it could be read."
            )
        if self.request.no_vdso:
            notes.append("The vDSO was hidden, so these are real syscalls. Some programs break without a vDSO.")
        return notes

    def report(self, done: protocol.DoneMessage) -> Trace:
        plans, wanted = [self.plans[index] for index in sorted(self.used_plans)], self.request.wanted()
        hooked = set(FUNCTIONS if self.request.no_vdso else (name for plan in plans for name in plan.hooked))
        blind = {name for plan in plans for name in plan.blind} & wanted
        left = [pair for plan in plans for pair in plan.left_alone]
        left += [
            (f"fallbacks of {name}", "some of its code could not be followed or diverted") for name in sorted(blind)
        ]
        left += [(name, "left out by the filter") for name in FUNCTION_NAMES if name in hooked - wanted]
        others, unseen = self._beyond_the_vdso(bool(done.watched_vsyscalls))
        left += unseen
        not_watched = (*self.problems, *(NotWatched(name, None, reason) for name, reason in dict.fromkeys(left)))
        rows = self._rows(blind)
        total = sum(row.count for row in rows)
        seen = sum(row.count if row.kind == "syscall" else row.fell_back or 0 for row in rows)
        ended = bool(done.command_has_ended)
        status = os.waitstatus_to_exitcode(done.wait_status) if ended else 0
        return Trace(
            tuple(rows), max(total - done.records_written, 0) if self.request.log else 0,
            (*(name for name in FUNCTION_NAMES if name in hooked & wanted), *others), not_watched,
            status if status >= 0 else 128 - status, -status if status < 0 else None, not ended, total, seen,
            tuple(self._notes(bool(done.logged_coarse_times))),
        )  # fmt: skip


def _order(row: CallCount) -> tuple[int, str, str, int, int, str]:
    return -row.count, row.function, row.clock or "", row.pid or 0, row.tid or 0, repr((row.caller, row.stack))


def _name(program: protocol.ProgramMessage) -> str:
    return decode_name(bytes(program.name).partition(b"\0")[0])


def _event_name(key: protocol.CountKey) -> str:
    if key.kind == Kind.SYSCALL:
        return syscall_names(SYSCALL_TABLES[key.abi]).get(key.syscall, f"syscall_{key.syscall}")
    if key.kind == Kind.URING and key.opcode == protocol.UNKNOWN_OPCODE:
        return UNKNOWN_OPERATION
    if key.kind == Kind.URING:
        return OPCODES.get(key.opcode, f"op_{key.opcode}")
    return FUNCTION_NAMES[key.function]
