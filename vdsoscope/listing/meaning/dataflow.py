"""Where each value of an export's code may have come from: an argument, the kernel's data, or the counter."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from vdsoscope.arch.base import BRANCH, Arch, Insn
from vdsoscope.arch.state import ADDRESS, INDEXED, NUMBER, STACK, State
from vdsoscope.arch.x86 import X86
from vdsoscope.image.flow import Place, Reach
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.graph import spread
from vdsoscope.listing.meaning import aarch64, x86
from vdsoscope.listing.meaning.effects import FLAGS, Effect, Memory, Operand, Operation

ANALYSED_ABIS = ("x86_64", "i386", "x32", "aarch64")
COUNTER = "the counter"
CLOCK_BIT = "1 << clock id"
SCALED = "shifted right by a count from the kernel's data"

_SLOT = 4  # bytes of stack
_MOST_PLACES = 5000  # real exports have under 1,500
_CPU_NUMBER_READS = ("rdpid", "lsl")


class Argument(NamedTuple):
    number: int


class Load(NamedTuple):
    """Of the kernel's data."""

    pc: int
    offsets: frozenset[int]  # from the image; one of them
    is_indexed: bool
    size: int


Source = Argument | Load | str


class Origin(NamedTuple):
    copies: frozenset[Source] = frozenset()  # it may be one of these, unchanged
    sources: frozenset[Source] = frozenset()  # or be made from them; these include the copies

    @classmethod
    def of(cls, source: Source) -> "Origin":
        return cls(frozenset((source,)), frozenset((source,)))

    def __or__(self, other: "Origin") -> "Origin":
        return Origin(self.copies | other.copies, self.sources | other.sources)


_NONE = Origin()
_Cells = dict[str | int, Origin]  # registers, and the stack by its slots


class Store(NamedTuple):
    """Through a pointer of the caller's."""

    pointer: Origin
    displacement: int
    size: int


@dataclass(eq=False)
class Step:
    """An instruction, under one chain of calls."""

    place: Place
    insn: Insn
    effect: Effect
    constants: tuple[int, ...]  # among its sources, also in registers
    operands: list[Origin] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    index: Origin = _NONE  # of the address of its loads
    stores: list[Store] = field(default_factory=list)
    following: list["Step"] = field(default_factory=list)
    preceding: list["Step"] = field(default_factory=list)

    @property
    def operation(self) -> Operation:
        return self.effect.operation

    @property
    def sources(self) -> frozenset[Source]:
        return frozenset[Source]().union(*(operand.sources for operand in self.operands))

    @property
    def copies(self) -> frozenset[Source]:
        return frozenset[Source]().union(*(operand.copies for operand in self.operands))

    @property
    def reads_time(self) -> bool:
        return bool(self.insn.counter) and self.insn.mnemonic not in _CPU_NUMBER_READS

    @property
    def sets_flags(self) -> bool:
        return any(FLAGS in transfer.targets for transfer in self.effect.transfers)


class Decision(NamedTuple):
    """A branch on whether two values are equal, or some bits are zero."""

    test: Step
    branch: Step
    if_equal: Step


def _effect_of(arch: Arch, insn: Insn, state: State) -> Effect:
    return x86.effect_of(arch, insn, state) if isinstance(arch, X86) else aarch64.effect_of(insn, state)


def _constants(effect: Effect, state: State) -> tuple[int, ...]:
    sources = [source for transfer in effect.transfers for source in transfer.sources]
    held = (state.get(source) for source in sources if isinstance(source, str))
    in_registers = (value.only for value in held if value and value.kind == NUMBER and value.only is not None)
    return (*(source for source in sources if isinstance(source, int)), *in_registers)


def _slots(memory: Memory) -> range:
    where = memory.where
    if where is None or where.kind != STACK or where.only is None:
        return range(0)
    return range(where.only - where.only % _SLOT, where.only + memory.size, _SLOT)


def _arguments(abi: str) -> _Cells:
    if abi == "i386":
        return {_SLOT * (number + 1): Origin.of(Argument(number)) for number in range(len(x86.ARGUMENT_REGISTERS))}
    registers = aarch64.ARGUMENT_REGISTERS if abi == "aarch64" else x86.ARGUMENT_REGISTERS
    return {register: Origin.of(Argument(number)) for number, register in enumerate(registers)}


def _merged(origins: Iterable[Origin]) -> Origin:
    merged = _NONE
    for origin in origins:
        if origin.sources:
            merged = origin if merged is _NONE else merged | origin
    return merged


class Dataflow:
    def __init__(self, vdso: Vdso, reach: Reach) -> None:
        self.vdso = vdso
        steps = {}
        for place, state in sorted(reach.states.items()) if len(reach.states) <= _MOST_PLACES else ():
            if insn := reach.instructions.get(place[0]):
                effect = _effect_of(vdso.arch, insn, state)
                steps[place] = Step(place, insn, effect, _constants(effect, state))
        for place, step in steps.items():
            step.following = [steps[each] for each in sorted(reach.edges.get(place, ())) if each in steps]
            for each in step.following:
                each.preceding.append(step)
        self.steps = list(steps.values())
        self.root = steps.get((reach.root, ()))
        if self.root:
            self._solve(self.root, steps)

    def _solve(self, root: Step, steps: dict[Place, Step]) -> None:
        before = {root: _arguments(self.vdso.abi)}
        pending, queued = [root.place], {root}
        while pending:
            step = steps[heapq.heappop(pending)]
            queued.discard(step)
            after = self._run(step, before[step])
            for each in step.following:
                known = before.get(each)
                joined = (
                    after if known is None or (len(each.preceding) == 1 and each is not root) else _join(known, after)
                )
                if joined != known:
                    before[each] = joined
                    if each not in queued:
                        queued.add(each)
                        heapq.heappush(pending, each.place)

    def _read(self, step: Step, operand: Operand, cells: _Cells) -> Origin:
        if not isinstance(operand, Memory):
            return cells.get(operand, _NONE) if isinstance(operand, str) else _NONE
        where = operand.where
        if where is None or where.kind not in (ADDRESS, INDEXED):
            return _merged(cells.get(slot, _NONE) for slot in _slots(operand))
        offsets = frozenset(map(self.vdso.offset_of, where.choices))
        if all(0 <= each < self.vdso.loaded for each in offsets):
            return _NONE
        load = Load(step.insn.pc, offsets, where.kind == INDEXED, operand.size)
        step.loads.append(load)
        step.index = _merged(cells.get(register, _NONE) for register in operand.registers)
        return Origin.of(load)

    def _result(self, step: Step, operands: list[Origin]) -> Origin:
        merged = _merged(operands)
        if step.reads_time:
            return Origin.of(COUNTER)
        if step.operation is Operation.COPY:
            return merged
        count = operands[-1].copies if operands else frozenset()
        if step.operation is Operation.SHIFT_LEFT and count == {Argument(0)} and step.constants == (1,):
            return Origin.of(CLOCK_BIT)
        if step.operation is Operation.SHIFT_RIGHT and any(isinstance(each, Load) for each in count):
            return Origin(sources=merged.sources | {SCALED})
        return Origin(sources=merged.sources)

    def _run(self, step: Step, cells: _Cells) -> _Cells:
        step.operands, step.loads, step.stores = [], [], []
        after = dict(cells) if step.effect.transfers else cells
        for targets, sources in step.effect.transfers:
            operands = [self._read(step, source, cells) for source in sources]
            step.operands += operands
            result = self._result(step, operands)
            for target in targets:
                if isinstance(target, str):
                    after[target] = result
                elif isinstance(target, Memory):
                    after.update(dict.fromkeys(_slots(target), result))
                    pointer = _merged(cells.get(register, _NONE) for register in target.registers)
                    if target.where is None and pointer.sources:
                        step.stores.append(Store(pointer, target.displacement, target.size))
        return after

    def decisions(self) -> list[Decision]:
        found = []
        for branch in (step for step in self.steps if step.insn.flow == BRANCH):
            test = branch
            if branch.operation is Operation.OTHER:  # it goes by the flags
                while not test.sets_flags and len(test.preceding) == 1 and test.preceding[0].place < test.place:
                    test = test.preceding[0]
            for each in branch.following:
                if (each.insn.pc == branch.insn.target) == branch.effect.taken_if_equal:
                    found.append(Decision(test, branch, each))
        return found

    def reached(self, may_go: Callable[[Step, Step], bool] = lambda step, following: True) -> set[Step]:
        return spread([self.root] if self.root else [], lambda step: (s for s in step.following if may_go(step, s)))

    def only_through(self, edges: Iterable[tuple[Step, Step]]) -> set[Step]:
        """The steps that no path reaches without one of those edges."""
        cut = set(edges)
        return set(self.steps) - self.reached(lambda step, following: (step, following) not in cut) if cut else set()


def _join(known: _Cells, more: _Cells) -> _Cells:
    joined = dict(known)
    for cell, origin in more.items():
        if (earlier := known.get(cell)) != origin:
            joined[cell] = _merged((earlier or _NONE, origin))
    return joined
