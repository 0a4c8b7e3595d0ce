"""Follow control flow from an entry point, tracking constants and addresses on the way.

Calls are followed into the callee with the caller's state, so a syscall number that is loaded in
one function and used in another still resolves.
"""

import heapq
from collections.abc import Iterator

from vdsoscope.arch.base import BRANCH, CALL, JUMP, MAY_RETURN, RAW, RETURN, STOP, Arch, Insn
from vdsoscope.arch.state import CALLERS, STACK, Known, State, Value, join, known

MAX_STEPS = 100_000  # real exports take under 5,000
_MAX_CALL_DEPTH = 8
_NEVER_RETURN = {"sigreturn", "rt_sigreturn", "exit", "exit_group"}

Place = tuple[int, tuple[int, ...]]  # a pc, and the return addresses of the calls under way


class Code:
    """Decodes on demand, each instruction once."""

    def __init__(self, arch: Arch, start: int, data: bytes) -> None:
        self.arch = arch
        self.start = start
        self.data = data
        self.budget = 10 * MAX_STEPS  # for all walks together
        self._decoded: dict[int, Insn] = {}

    def at(self, pc: int) -> Insn | None:
        if insn := self._decoded.get(pc):
            return insn
        offset = self.arch.code_address(pc) - self.start
        if not 0 <= offset <= len(self.data) - self.arch.alignment or offset % self.arch.alignment:
            return None
        insn = self._decoded[pc] = self.arch.decode(self.data[offset : offset + 16], pc)
        return insn


class Reach:
    """Everything that can run from one entry point."""

    def __init__(self, code: Code, root: int, is_entry: bool = True) -> None:
        self.code = code
        self.arch = code.arch
        self.is_entry = is_entry  # False: `root` is in the middle of something
        self.instructions: dict[int, Insn] = {}
        self.successors: dict[int, set[int]] = {}  # within a function: a call leads to what follows it
        self.callees: dict[int, set[int]] = {}
        self.syscalls: dict[int, set[str] | None] = {}  # by kernel entry; None where unresolved
        self.syscalls_via: dict[int, set[str]] = {}  # by the call that leads straight to a kernel entry
        self.accesses: dict[int, tuple[str, Known]] = {}
        self.complete = True  # False if some path could not be followed
        cells: dict[str | int, Known] = {self.arch.stack_pointer: known(STACK, 0)}
        if is_entry:
            cells[self.arch.number_register] = Known(CALLERS, frozenset())
        self._states: dict[Place, State] = {(root, ()): State(cells)}
        self._solve((root, ()))
        self._collect()

    @property
    def fallbacks(self) -> tuple[str, ...] | None:
        names = list(self.syscalls.values())
        if not self.complete or None in names:
            return None
        return tuple(sorted({name for each in names for name in each or ()}))

    def states_at(self, pc: int) -> list[State]:
        return [state for (at, _), state in self._states.items() if at == pc]

    def _solve(self, root: Place) -> None:
        pending, queued = [root], {root}
        for _ in range(MAX_STEPS):
            if not pending:
                return
            self.code.budget -= 1
            if self.code.budget < 0:
                break
            place = heapq.heappop(pending)  # in address order, most joins are visited once
            queued.discard(place)
            for following, state in self._run(place):
                if following not in self._states:
                    self._states[following] = State(dict(state.cells))
                elif not self._states[following].merge(state.cells):
                    continue
                if following not in queued:
                    queued.add(following)
                    heapq.heappush(pending, following)
        self.complete = False

    def _execute(self, insn: Insn, state: State) -> None:
        self.instructions[insn.pc] = insn
        state.touched = None
        self.arch.step(insn, state)

    def _run(self, place: Place) -> Iterator[tuple[Place, State]]:
        pc, calls = place
        insn = self.code.at(pc)
        if insn is None:
            self.complete = False
            return
        state = State(dict(self._states[place].cells))
        ends = insn.entry and (self._names(insn, state) or {""}) <= _NEVER_RETURN
        targets = self.arch.targets(insn, state)
        if insn.flow == CALL and targets is None and self.arch.is_callback(insn, state):
            targets = frozenset((insn.after,))  # it runs the caller's code, not the vDSO's
            state = State({})
        self._execute(insn, state)
        if insn.mnemonic == RAW and self.arch.alignment == 1 and len(insn.raw) == 1:
            self.complete = False  # no instruction at all, so what follows is not known to be code
            return
        after = insn.after
        edges = self.successors.setdefault(pc, set())
        if insn.delayed and (slot := self.code.at(after)):
            self._states.setdefault((after, calls), State(dict(state.cells))).merge(state.cells)
            self._execute(slot, state)
            edges.add(after)
            edges = self.successors.setdefault(after, set())
            after = slot.after
        if insn.flow in (RETURN, MAY_RETURN) and calls:
            yield (calls[-1], calls[:-1]), state
        if insn.flow in (JUMP, BRANCH, CALL):
            if targets is None or (insn.flow == CALL and len(calls) >= _MAX_CALL_DEPTH):
                self.complete = False
                if insn.flow == CALL:
                    edges.add(after)
                    yield (after, calls), State({})
            else:
                for target in targets:
                    if insn.flow == CALL and target != after:
                        self.callees.setdefault(pc, set()).add(target)
                        edges.add(after)
                        yield (target, (*calls, after)), state
                    else:
                        edges.add(target)
                        yield (target, calls), state
        if insn.flow not in (JUMP, CALL, RETURN, STOP) and not ends:
            edges.add(after)
            yield (after, calls), state

    def _names(self, insn: Insn, state: State) -> set[str] | None:
        value = self.arch.syscall_number(insn, state)
        return {"*"} if value and value.kind == CALLERS else self.arch.syscalls_at(insn, value)

    def _collect(self) -> None:
        """Read the facts off the final states: the earlier ones were too sure of themselves."""
        where: dict[int, Value] = {}
        how: dict[int, str] = {}
        for (pc, calls), before in self._states.items():
            if (insn := self.instructions.get(pc)) is None:
                continue
            if insn.entry:
                names, others = self._names(insn, before), self.syscalls.get(pc, set())
                self.syscalls[pc] = None if names is None or others is None else names | others
                if calls and names:
                    self.syscalls_via.setdefault(calls[-1], set()).update(names)
            state = State(dict(before.cells))
            self.arch.step(insn, state)
            if state.touched:
                how[pc], value = state.touched
                where[pc] = join(where[pc], value) if pc in where else value
        self.accesses = {pc: (how[pc], value) for pc, value in where.items() if value}
