"""Turn the tracer's raw facts into a report."""

import functools
import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.trace.names import FUNCTION_NAMES, call_name
from vdsoscope.commands.trace.plan import Plan
from vdsoscope.commands.trace.request import Request
from vdsoscope.commands.trace.results import CallCount, NotWatched, Trace
from vdsoscope.host.vsyscall import vsyscall_mode
from vdsoscope.values import decode_name

if TYPE_CHECKING:
    from vdsoscope.commands.trace.callers import Callers

_FORCE = "--force-hook takes that risk"
_PROBLEMS = {
    "no-vdso": "not hooked: it has no vDSO, so its clock reads are syscalls that strace sees",
    "unreadable": "not hooked: its memory cannot be read, as it is not dumpable or its file is unreadable; try sudo",
    "seccomp": f"not hooked: a seccomp filter that vdsoscope cannot suspend might kill it for the set-up; {_FORCE}",
    "rehearsal": f"not hooked: the seccomp filter inherited here refused a rehearsal of the set-up; {_FORCE}",
    "strict": "not hooked: seccomp's strict mode would kill it for the set-up, and only root can suspend that",
    "dispatch": f"not hooked: it uses Syscall User Dispatch, which would trap the set-up; {_FORCE}",
    "set-up": "not hooked: the set-up failed: {error}",
    "unstoppable": "not hooked: one of its threads could not be stopped in time",
    "orphan": "not hooked: its parent was killed while forking it",
    "not-hidden": "its vDSO could not be hidden, so its calls are not counted",
    "set-id": "it is set-uid or set-gid, and ran without those privileges because it was traced; try sudo",
    "polled-ring": "the operations of its polled io_uring are not counted: the ring could not be mapped",
    "scribbled": "it overwrote the memory that it shares with the tracer, so counts are missing",
    "not-restored": "its vDSO could not be restored, and goes on counting into memory that nobody reads",
}


@dataclass
class Facts:
    request: Request
    plans: list[Plan] = field(default_factory=list)
    used_plans: set[int] = field(default_factory=set)
    problems: dict[NotWatched, None] = field(default_factory=dict)
    counts: list[list[int]] = field(default_factory=list)
    programs: dict[int, str] = field(default_factory=dict)
    processes: dict[int, int] = field(default_factory=dict)  # by thread
    stacks: dict[int, list[int]] = field(default_factory=dict)
    coarse: bool = False
    sees_vsyscalls: bool = False

    @functools.cached_property
    def callers(self) -> "Callers":
        from vdsoscope.commands.trace.callers import Callers

        return Callers()

    def add_name(self, pid: str, tid: str, name: str) -> None:
        self.programs[int(pid)] = _name(name)
        self.processes[int(tid)] = int(pid)

    def add_problem(self, pid: str, code: str, detail: str, name: str) -> NotWatched:
        if code == "plan":
            reason = f"not hooked: {self.plans[int(detail)].refusal or 'vdsoscope cannot hook its ABI'}"
        else:
            reason = _PROBLEMS[code].format(error=os.strerror(int(detail)))
        problem = NotWatched(_name(name), int(pid), reason)
        self.problems[problem] = None
        return problem

    def _row(self, kind: int, function: int, clock: int, pid: int, tid: int, stack: int) -> CallCount:
        """Without its figures."""
        process = (self.processes.get(tid) if tid else pid) or None
        row = CallCount(*call_name(kind, function, clock), 0, 0, process, tid or None, self.programs.get(process or 0))
        frames = self.stacks.get(stack, [0])
        if row.kind == "vdso" and self.request.by == "caller":
            return replace(row, caller=self.callers.caller(frames[0]))
        if row.kind == "vdso" and self.request.stacks and not self.request.log:
            return replace(row, stack=tuple(map(self.callers.label, frames)))
        return row

    def _rows(self, blind: set[str]) -> list[CallCount]:
        sums: dict[CallCount, tuple[int, int]] = {}
        for *key, calls, fell in self.counts:
            before = sums.get(row := self._row(*key), (0, 0))
            sums[row] = before[0] + calls, before[1] + min(fell, calls)  # one under way at an attach has no call
        rows = [
            replace(row, count=calls, fell_back=None if row.kind == "vdso" and row.function in blind else fell)
            for row, (calls, fell) in sums.items()
        ]
        return sorted(rows, key=lambda row: (-row.count, row.function, row.clock or "", row.pid or 0, row.tid or 0))

    def _beyond_the_vdso(self) -> tuple[list[str], list[tuple[str, str]]]:
        """What else was watched, and what was not."""
        everything, has_page = self.request.everything, vsyscall_mode() != "none"
        watched = ["syscalls", "io_uring", *["vsyscall"] * self.sees_vsyscalls] if everything else []
        left = [] if everything else [("io_uring", "its operations do not pass through the vDSO; --all shows them")]
        if has_page and not self.sees_vsyscalls:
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

    def _notes(self) -> list[str]:
        notes = []
        if self.coarse and (self.request.log != "text" or self.request.stamps or self.request.durations):
            notes.append(
                "Calls that do not read the CPU's counter themselves, or that fell back, are stamped by the coarse "
                "clock and not timed: a fine reading could fault or enter the kernel."
            )
        if any(call_name(*count[:3])[:2] == ("io_uring", "unknown") for count in self.counts):
            notes.append(
                "An io_uring opcode is unknown where the kernel took it from the ring before it could be read."
            )
        if self.request.no_vdso:
            notes.append("The vDSO was hidden, so these are real syscalls. Some programs break without a vDSO.")
        return notes

    def report(self, wait_status: int, written: int) -> Trace:
        plans, wanted = [self.plans[index] for index in sorted(self.used_plans)], self.request.wanted()
        hooked = set(FUNCTIONS if self.request.no_vdso else (name for plan in plans for name in plan.hooked))
        blind = {name for plan in plans for name in plan.blind} & wanted
        left = [pair for plan in plans for pair in plan.left_alone]
        left += [
            (f"fallbacks of {name}", "some of its code could not be followed or diverted") for name in sorted(blind)
        ]
        left += [(name, "left out by the filter") for name in FUNCTION_NAMES if name in hooked - wanted]
        others, unseen = self._beyond_the_vdso()
        left += unseen
        not_watched = (*self.problems, *(NotWatched(name, None, reason) for name, reason in dict.fromkeys(left)))
        rows = self._rows(blind)
        total = sum(row.count for row in rows)
        seen = sum(row.count if row.kind == "syscall" else row.fell_back or 0 for row in rows)
        ended = wait_status >= 0
        status = os.waitstatus_to_exitcode(wait_status) if ended else 0
        return Trace(
            tuple(rows), max(total - written, 0) if self.request.log else 0,
            (*(name for name in FUNCTION_NAMES if name in hooked & wanted), *others), not_watched,
            status if status >= 0 else 128 - status, -status if status < 0 else None, not ended, total, seen,
            tuple(self._notes()),
        )  # fmt: skip


def _name(text: str) -> str:
    return decode_name(bytes.fromhex(text).partition(b"\0")[0])
