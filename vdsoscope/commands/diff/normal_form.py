"""A function's code in a form that stays the same when it, or the data that it reads, moves.

Only a number that is a distance from the code is taken out, and the place that it leads to stands in for it. Such
an instruction is found by trial: it makes an address even when only the addresses that move with the code are known.
"""

import re
from typing import NamedTuple

from vdsoscope.arch.base import RAW, Insn, immediate, signed
from vdsoscope.arch.state import ADDRESS, INDEXED, NUMBER, Known, State
from vdsoscope.image.flow import Reach
from vdsoscope.image.layout import Body, Layout
from vdsoscope.image.vdso import PAGE

_DISPLACEMENT = re.compile(r"(?: [-+] |, #-?|-)?(?<![*$%])\b(?:0x[0-9a-f]+|\d+)\b")
_LAST_NUMBER = re.compile(r"(?<![\w$%])#?-?(?:0x[0-9a-f]+|\d+)$")
_SHIFTED = re.compile(r"(?:lsl|[su]xt[wx]) #\d+$")
_MEMORY = re.compile(r"\[[^\]]*\]|-?\w*\([^)]*\)")
_UPPER_HALVES = ("auipc", "addis")  # they add the upper part of a distance to the pc; the lower part follows
_NEAR = 1 << 20
_IMAGE = "the image"


class Line(NamedTuple):
    address: int
    text: str  # with its real operands
    key: str  # what is compared; a branch within the function's code has no target here
    place: str | None  # what it reads, writes or points to
    label: str | None = None
    target: int | None = None  # the index of the line that it branches to
    pages: frozenset[int] = frozenset()  # of the kernel's data, which its distance leads to


class NormalForm:
    def __init__(self, layout: Layout, pc: int) -> None:
        self._vdso, self._arch, self._layout = layout.vdso, layout.arch, layout
        self._walk = Reach(layout.code, pc)
        self.fallbacks = self._walk.fallbacks
        self._halfway: set[int] = set()  # addresses that still lack the lower part of their distance
        self._distances: set[int] = set()  # that are loaded as a number, and added to the pc later
        self._leads_to: dict[int, set[int]] = {}  # by instruction
        for insn, state in self._walk.steps():
            if insn.mnemonic in _UPPER_HALVES:
                self._halfway |= self._addresses(insn, state.cells)
        for insn, state in self._walk.steps():
            self._try(insn, state)
        self.lines = self._lines(self._arch.code_address(pc))

    def _addresses(self, insn: Insn, cells: dict[str | int, Known]) -> set[int]:
        """Those that `insn` uses or makes, given only `cells`."""
        state = State(dict(cells), self._layout.code.constant)
        self._arch.step(insn, state)
        if state.touched:
            return set(state.touched[1].choices)
        made = (v for cell, v in state.cells.items() if v.kind in (ADDRESS, INDEXED) and cells.get(cell) != v)
        return {address for value in made for address in value.choices}

    def _moves_with_code(self, value: Known) -> bool:
        return value.kind in (ADDRESS, INDEXED) and any(
            self._vdso.offset_of(address) >= 0 or address in self._halfway for address in value.choices
        )

    def _try(self, insn: Insn, state: State) -> None:
        if insn.target is not None or not (insn.pc in self._walk.accesses or insn.pc in self._walk.make_addresses):
            return
        registers = {cell: value for cell, value in state.cells.items() if isinstance(cell, str)}
        cells: dict[str | int, Known] = {
            cell: value for cell, value in registers.items() if value.kind == NUMBER or self._moves_with_code(value)
        }
        if not (found := self._addresses(insn, cells)):
            return
        self._leads_to.setdefault(insn.pc, set()).update(found)
        for cell, value in cells.items():
            far = value.kind == NUMBER and all(abs(each) >= PAGE for each in value.choices)
            if far and self._addresses(insn, {c: v for c, v in cells.items() if c != cell}) != found:
                self._distances |= value.choices

    def _place(self, addresses: set[int] | frozenset[int]) -> str:
        """By the offset within the page, as the number of data pages changes from kernel to kernel."""
        offsets = sorted(map(self._vdso.offset_of, addresses))
        return " or ".join(dict.fromkeys(f"[vvar]+{at % PAGE:#x}" if at < 0 else _IMAGE for at in offsets))

    def _is_distance(self, insn: Insn) -> bool:
        if insn.mnemonic in _UPPER_HALVES:
            return insn.pc in self._leads_to
        constant = immediate(insn.ops[-1]) if insn.ops and insn.mnemonic.startswith("mov") else None
        return constant is not None and signed(constant, 8 * self._arch.word) in self._distances

    def _line(self, insn: Insn) -> Line:
        text = insn.text.replace(" ptr ", " ")
        if insn.mnemonic == RAW and abs(int.from_bytes(insn.raw[:4], self._arch.endian, signed=True)) < _NEAR:
            return Line(insn.address, text, ".data", None)  # a distance to something
        if self._is_distance(insn):
            return Line(insn.address, text, _LAST_NUMBER.sub("(distance)", text), None)
        reached = insn.pc in self._walk.instructions
        addresses = self._leads_to.get(insn.pc) if reached else self._addresses(insn, {})
        if not addresses:
            access = self._walk.accesses.get(insn.pc)
            return Line(insn.address, text, text, self._place(access[1].choices) if access else None)
        place = self._place(addresses)
        key, in_brackets = _MEMORY.subn(lambda operand: _DISPLACEMENT.sub("", operand[0]), text)
        if not in_brackets and not _SHIFTED.search(text):
            key = _LAST_NUMBER.sub("(distance)", text)
        pages = frozenset(at // PAGE for at in map(self._vdso.offset_of, addresses) if at < 0)
        return Line(insn.address, text, f"{key}  ; {place}", place, pages=pages)

    def _bodies(self, start: int) -> list[Body]:
        """In the order that they are first branched to, which the linker's order does not change."""
        bodies = self._layout.bodies([self._walk], everything=False)
        owners = {insn.address: n for n, body in enumerate(bodies) for insn in body.instructions}
        order = [owners[start]] if start in owners else []
        for n in order:
            for target in (insn.target for insn in bodies[n].instructions if insn.target is not None):
                owner = owners.get(self._arch.code_address(target))
                if owner is not None and owner not in order:
                    order.append(owner)
        return [bodies[n] for n in dict.fromkeys([*order, *range(len(bodies))])]

    def _lines(self, start: int) -> list[Line]:
        bodies, exported = self._bodies(start), self._layout.names
        code: list[Insn] = []
        indexes = {}  # padding stands for what follows it
        for insn in (insn for body in bodies for insn in body.instructions):
            indexes[insn.address] = len(code)
            if not self._arch.is_padding(insn):
                code.append(insn)
        labels = {indexes[body.address]: exported.get(body.address, f"helper_{n}") for n, body in enumerate(bodies)}
        labels[indexes.get(start, 0)] = "start"
        targets = [None if i.target is None else indexes.get(self._arch.code_address(i.target)) for i in code]
        unnamed = sorted({target for target in targets if target is not None} - labels.keys())
        labels |= {index: f".L{n}" for n, index in enumerate(unnamed, 1)}
        lines = []
        for n, (insn, target) in enumerate(zip(code, targets, strict=True)):
            if insn.target is None:
                lines.append(self._line(insn)._replace(label=labels.get(n)))
            else:
                inside = target is not None and target < len(code)
                key = _LAST_NUMBER.sub("" if inside else "elsewhere", insn.text)
                lines.append(Line(insn.address, insn.text, key, None, labels.get(n), target if inside else None))
        return lines
