"""Where the pointer that an instruction uses came from: an argument, the stack or the kernel's data.

Each export is followed from its entry with a mark on every pointer argument. The marks are made-up addresses far
from the image, so that `arch` carries them through copies, spills and arithmetic as it does the data page's.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.arch.base import CALL, JUMP, RETURN, STOP, Insn
from vdsoscope.arch.state import ADDRESS, INDEXED, LINK, STACK, Known, State, known
from vdsoscope.calls import FUNCTIONS, short_name
from vdsoscope.image.core_state import CoreState
from vdsoscope.image.flow import MAX_STEPS, Code
from vdsoscope.image.vdso import Vdso

POINTERS = {
    "timespec": "the timespec to fill in",
    "timespec64": "the timespec to fill in",
    "timeval": "the timeval to fill in",
    "timezone": "the timezone to fill in",
    "time": "the time_t to fill in",
    "cpu": "the CPU number to fill in",
    "node": "the NUMA node number to fill in",
    "buffer": "the buffer to fill",
    "state": "the generator's state",
}
# Registers, or offsets from the stack pointer at entry.
ARGUMENT_CELLS: dict[str, tuple[str | int, ...]] = {
    "x86_64": ("di", "si", "dx", "cx", "r8"),
    "i386": (4, 8, 12, 16, 20),
    "aarch64": ("x0", "x1", "x2", "x3", "x4"),
}
_MARK = 1 << 80  # argument n is marked as n times this
_DEEPEST = 8
_LARGEST_FRAME = 1 << 16  # a slot further away belongs to a frame from before the stack was realigned

_Point = tuple[int, tuple[int, ...]]  # a pc, and the return addresses of the calls under way


class Route(NamedTuple):
    """One way that an export comes to an instruction, and what is known just before that runs."""

    export: str
    returns: tuple[int, ...]
    state: State


def marked_argument(value: int) -> int:
    """Counted from 1; 0 if the value is no mark."""
    return (value + _MARK // 2) // _MARK


def _entry_state(vdso: Vdso, code: Code, export: str) -> State:
    cells: dict[str | int, Known] = {"sp": known(STACK, 0), "x30" if vdso.abi == "aarch64" else 0: known(LINK, 0)}
    arguments = FUNCTIONS[export].arguments if export in FUNCTIONS else ()
    for n, (kind, cell) in enumerate(zip(arguments, ARGUMENT_CELLS[vdso.abi], strict=False), 1):
        if kind in POINTERS:
            cells[cell] = known(INDEXED, n * _MARK)
    return State(cells, code.constant)


def _drop_displacements(state: State) -> None:
    """A pointer that moves along a buffer stays the same argument, and so a loop settles."""
    for cell, value in state.cells.items():
        if value.kind == INDEXED and all(map(marked_argument, value.choices)):
            state.cells[cell] = Known(INDEXED, frozenset(marked_argument(each) * _MARK for each in value.choices))


def _following(insn: Insn, targets: frozenset[int], returns: tuple[int, ...]) -> Iterator[_Point]:
    for target in targets:
        is_call = insn.flow == CALL and target != insn.after
        if len(returns) < _DEEPEST:
            yield target, (*returns, insn.after) if is_call else returns
    if insn.flow == RETURN and returns:
        yield returns[-1], returns[:-1]
    if insn.flow not in (JUMP, CALL, RETURN, STOP):
        yield insn.after, returns


def _walk(code: Code, entry: int, first: State) -> dict[_Point, State]:
    """Empty if it does not settle: until then the states are too sure of themselves."""
    pending: list[_Point] = [(entry, ())]
    states = {pending[0]: first}
    for _ in range(MAX_STEPS):
        if not pending:
            return states
        pc, returns = point = heapq.heappop(pending)
        if (insn := code.at(pc)) is None:
            continue
        state = states[point].copy()
        targets = code.arch.targets(insn, state) or frozenset()
        code.arch.step(insn, state)
        _drop_displacements(state)
        for following in _following(insn, targets, returns):
            if following not in states:
                states[following] = state.copy()
            elif not states[following].merge(state.cells):
                continue
            if following not in pending:
                heapq.heappush(pending, following)
    return {}


class Origins:
    """The routes to an instruction that a stopped thread may have taken."""

    def __init__(self, vdso: Vdso, code: Code, core: CoreState, registers: dict[str, int], address: int) -> None:
        self.core, self.registers = core, registers
        self.shift = (vdso.placement.address if vdso.placement else 0) - vdso.base
        routes = [
            Route(name, returns, state)
            for name, entry in sorted({(short_name(export.name), export.address) for export in vdso.functions})
            for (pc, returns), state in _walk(code, entry, _entry_state(vdso, code, name)).items()
            if pc == address
        ]
        self.routes = [route for route in routes if self._fits(route)]

    def _actual(self, state: State, cell: str | int) -> int | None:
        if isinstance(cell, str):
            return self.registers.get(cell)
        for anchor in ("sp", "bp", "x29"):
            value = state.get(anchor)
            if value and value.kind == STACK and value.only is not None and abs(cell - value.only) < _LARGEST_FRAME:
                return self.core.word(self.registers[anchor] + cell - value.only)
        return None

    def _return_address(self, route: Route) -> int | None:
        cells = (cell for cell, value in route.state.cells.items() if value.kind == LINK)
        # A saved one may be signed, on aarch64.
        found = (self._actual(route.state, cell) for cell in cells)
        return next((each & (1 << 48) - 1 for each in found if each is not None), None)

    def _fits(self, route: Route) -> bool:
        """False if the return addresses in the core contradict it."""
        for cell, value in route.state.cells.items():
            if value.kind == ADDRESS and value.only is not None and value.only in route.returns:
                actual = self._actual(route.state, cell)
                if actual is not None and (actual - self.shift - value.only) % (1 << 48):
                    return False
        outermost = self._return_address(route)
        return outermost is None or self.core.mapping_at(outermost) != self.core.mapping_at(self.registers["pc"])

    @property
    def exports(self) -> tuple[str, ...]:
        return tuple(sorted({route.export for route in self.routes}))

    @property
    def caller(self) -> int | None:
        found = set(map(self._return_address, self.routes))
        return found.pop() if len(found) == 1 else None
