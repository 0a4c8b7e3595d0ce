"""Follow control flow from an entry point, tracking constants and addresses on the way.

Calls are followed into the callee with the caller's state, so a syscall number that is loaded in
one function and used in another still resolves.
"""

import heapq
from collections.abc import Iterator, Mapping

from vdsoscope.arch.base import BRANCH, CALL, JUMP, MAY_RETURN, RAW, RETURN, STOP, Arch, Insn
from vdsoscope.arch.state import ADDRESS, CALLERS, INDEXED, LINK, STACK, Known, State, Value, join, known

MAX_STEPS = 40_000  # real exports take under 5,000
_MAX_CALL_DEPTH = 8
_NEVER_RETURN = {"sigreturn", "rt_sigreturn", "exit", "exit_group"}

Place = tuple[int, tuple[int, ...]]  # a pc, and the return addresses of the calls under way


class Code:
    """Decodes on demand, each instruction once."""

    def __init__(self, arch: Arch, start: int, data: bytes) -> None:
        self.arch = arch
        self.start = start
        self.data = data
        self.budget = 4 * MAX_STEPS  # for all walks together
        self.detours: dict[int, set[int]] = {}  # where an instruction leads once the kernel has patched it
        self._decoded: dict[int, Insn] = {}

    def constant(self, address: int, size: int) -> int | None:
        offset = address - self.start
        inside = 0 <= offset <= len(self.data) - size
        return int.from_bytes(self.data[offset : offset + size], self.arch.endian, signed=True) if inside else None

    def at(self, pc: int) -> Insn | None:
        if insn := self._decoded.get(pc):
            return insn
        offset = self.arch.code_address(pc) - self.start
        if not 0 <= offset <= len(self.data) - self.arch.alignment or offset % self.arch.alignment:
            return None
        run = self.arch.decode_run(self.data[offset : offset + 18].ljust(18, b"\0"), pc & self.arch.mask)
        if offset + len(run[0].raw) > len(self.data):
            return None
        self._decoded.update((insn.pc, insn) for insn in run)
        return run[0]

    def sweep(self, pc: int, end: int) -> Iterator[Insn]:
        """One instruction after another up to `end`, wherever they jump."""
        while pc < end and (insn := self.at(pc)):
            yield insn
            pc = insn.after


class Reach:
    """Everything that can run from one entry point."""

    def __init__(
        self,
        code: Code,
        root: int,
        is_entry: bool = True,
        follow_calls: bool = True,
        arguments: Mapping[str | int, Known] | None = None,
    ) -> None:
        """`arguments` are the values of registers and stack slots at `root`."""
        self.root = root
        self.follow_calls = follow_calls
        self.code = code
        self.arch = code.arch
        self.is_entry = is_entry  # False: `root` is in the middle of something
        self.instructions: dict[int, Insn] = {}
        self.successors: dict[int, set[int]] = {}  # within a function: a call leads to what follows it
        self.edges: dict[Place, set[Place]] = {}  # into and out of calls too
        self.callees: dict[int, set[int]] = {}
        self.syscalls: dict[int, set[str] | None] = {}  # by kernel entry; None where unresolved
        self.syscalls_via: dict[int, set[str]] = {}  # by the call that leads straight to a kernel entry
        self.accesses: dict[int, tuple[str, Known]] = {}
        self.make_addresses: set[int] = set()  # instructions that compute an address from the pc
        self.complete = True  # False if some path could not be followed
        cells: dict[str | int, Known] = {self.arch.stack_pointer: known(STACK, 0)}
        if is_entry:
            cells[self.arch.number_register] = Known(CALLERS, frozenset())
        if is_entry and self.arch.link_register:
            cells[self.arch.link_register] = known(LINK, 0)
        cells.update(arguments or {})
        self.states: dict[Place, State] = {(root, ()): State(cells, code.constant)}  # before each
        self._slots: dict[Place, State] = {}  # before each delay slot
        self._solve((root, ()))
        if follow_calls:
            self._collect()

    @property
    def fallbacks(self) -> tuple[str, ...] | None:
        names = list(self.syscalls.values())
        if not self.complete or None in names:
            return None
        return tuple(sorted({name for each in names for name in each or ()}))

    def state_at(self, pc: int) -> State | None:
        return self.states.get((pc, ()))

    def steps(self) -> Iterator[tuple[Insn, State]]:
        """Each instruction with what is known before it, once for each chain of calls that leads there."""
        for (pc, _), state in (*self.states.items(), *self._slots.items()):
            if pc in self.instructions:
                yield self.instructions[pc], state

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
                self.edges.setdefault(place, set()).add(following)
                if following not in self.states:
                    self.states[following] = state.copy()
                elif not self.states[following].merge(state.cells):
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
        state = self.states[place].copy()
        if insn.flow == CALL and not self.follow_calls:
            self.instructions[pc] = insn
            state.cells = {
                cell: v for cell, v in state.cells.items() if isinstance(cell, int) or cell in self.arch.preserved
            }
            yield (insn.after, ()), state
            return
        ends = insn.entry and (self._names(insn, state) or {""}) <= _NEVER_RETURN
        targets, flow = self.arch.targets(insn, state), insn.flow
        if flow in (JUMP, BRANCH) and insn.target is None:  # a return through some other register
            value = self.arch.indirect_target(insn, state)
            if (value and value.kind == LINK) or (calls and targets == frozenset(calls[-1:])):
                flow = RETURN if flow == JUMP else MAY_RETURN
        for detour in self.code.detours.get(pc, ()):
            self.successors.setdefault(pc, set()).add(detour)
            yield (detour, calls), state
        if flow == CALL and targets is None and self.arch.is_callback(insn, state):
            targets = frozenset((insn.after,))  # it runs the caller's code, not the vDSO's
            state.cells = {}
        self._execute(insn, state)
        if insn.mnemonic == RAW and self.arch.alignment == 1 and len(insn.raw) == 1:
            self.complete = False  # no instruction at all, so what follows is not known to be code
            return
        after = insn.after
        edges = self.successors.setdefault(pc, set())
        if insn.delayed and (slot := self.code.at(after)):
            self._slots[after, calls] = state.copy()
            self._execute(slot, state)
            if insn.mnemonic.endswith("l") and flow == BRANCH:  # a "likely" branch skips its slot if not taken
                state.merge(self._slots[after, calls].cells)
            edges.add(after)
            edges = self.successors.setdefault(after, set())
            after = slot.after
        if flow in (RETURN, MAY_RETURN) and calls:
            yield (calls[-1], calls[:-1]), state
        if flow in (JUMP, BRANCH, CALL):
            if targets is None or (flow == CALL and len(calls) >= _MAX_CALL_DEPTH):
                self.complete = False
                if flow == CALL:
                    edges.add(after)
                    yield (after, calls), State({}, self.code.constant)
            else:
                for target in targets:
                    if flow == CALL and target != after:
                        self.callees.setdefault(pc, set()).add(target)
                        edges.add(after)
                        yield (target, (*calls, after)), state
                    else:
                        edges.add(target)
                        yield (target, calls), state
        if insn.conditional or not (ends or flow in (JUMP, CALL, RETURN, STOP)):
            edges.add(after)
            yield (after, calls), state

    def _names(self, insn: Insn, state: State) -> set[str] | None:
        value = self.arch.syscall_number(insn, state)
        return {"*"} if value and value.kind == CALLERS else self.arch.syscalls_at(insn, value)

    def _collect(self) -> None:
        """Read the facts off the final states: the earlier ones were too sure of themselves."""
        where: dict[int, Value] = {}
        how: dict[int, str] = {}
        for (pc, calls), before in (*self.states.items(), *self._slots.items()):
            if (insn := self.instructions.get(pc)) is None:
                continue
            if insn.entry:
                names, others = self._names(insn, before), self.syscalls.get(pc, set())
                self.syscalls[pc] = None if names is None or others is None else names | others
                if calls and names:
                    self.syscalls_via.setdefault(calls[-1], set()).update(names)
            state = before.copy()
            self.arch.step(insn, state)
            if any(v.kind in (ADDRESS, INDEXED) and before.get(c) != v for c, v in state.cells.items()):
                self.make_addresses.add(pc)
            if state.touched:
                how[pc], value = state.touched
                where[pc] = join(where[pc], value) if pc in where else value
        self.accesses = {pc: (how[pc], value) for pc, value in where.items() if value}
