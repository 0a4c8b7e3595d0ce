"""Divide a vDSO's code into functions, named or not."""

import bisect
import functools
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.arch.base import JUMP, Insn
from vdsoscope.image import elf
from vdsoscope.image.flow import Code, Reach
from vdsoscope.image.unwind_index import frame_table, function_size
from vdsoscope.image.vdso import Vdso


class Body(NamedTuple):
    name: str
    address: int
    instructions: list[Insn]


class Layout:
    def __init__(self, vdso: Vdso) -> None:
        self.vdso = vdso
        self.arch = vdso.arch
        self.code = Code(vdso.arch, vdso.base, vdso.data[: vdso.loaded])
        self.names = {self.arch.code_address(e.address): e.name for e in reversed(vdso.functions)}
        self._reaches: dict[int, Reach] = {}

    def reach(self, pc: int) -> Reach:
        if pc not in self._reaches:
            self._reaches[pc] = Reach(self.code, pc)
        return self._reaches[pc]

    def name_at(self, address: int) -> str:
        return self.names.get(address) or f"sub_{address - self.vdso.base:x}"

    @functools.cached_property
    def extents(self) -> dict[int, int]:
        """Start to end of each function that the symbols or the unwind tables know."""
        vdso = self.vdso
        ends = {self.arch.code_address(e.address): self.arch.code_address(e.address) + e.size for e in vdso.functions}
        for start, fde in frame_table(vdso.elf)[:1024]:
            size = function_size(vdso.elf, start, fde)
            # A signal trampoline's entry starts a little before its symbol.
            overlaps = any(start < other < start + size or other < start < end for other, end in ends.items())
            if vdso.holds(start, size) and not overlaps and not start % self.arch.alignment:
                ends[start] = max(ends.get(start, 0), start + size)
        return ends

    def _starts(self, reaches: list[Reach]) -> set[int]:
        address = self.arch.code_address
        starts = set(self.extents)
        starts.update(address(pc) for reach in reaches for targets in reach.callees.values() for pc in targets)
        order = sorted(starts)
        for insn in (i for reach in reaches for i in reach.instructions.values()):
            if insn.flow == JUMP and insn.target is not None:
                target = address(insn.target)
                leaves = bisect.bisect(order, target) != bisect.bisect(order, insn.address)
                inside = any(start <= target < end for start, end in self.extents.items())
                if not inside and (leaves or any(s <= insn.address < end for s, end in self.extents.items())):
                    starts.add(target)
        return {start for start in starts if self.vdso.holds(start)}

    def _text(self, reached: dict[int, Insn]) -> tuple[int, int]:
        text = self.vdso.elf.section(".text")
        spans = [*self.extents.items(), *((at, at + len(insn.raw)) for at, insn in reached.items())]
        if text and text.flags & elf.SHF_EXECINSTR and self.vdso.holds(text.address, text.size):
            spans.append((text.address, text.address + text.size))
        return min((s[0] for s in spans), default=0), max((s[1] for s in spans), default=0)

    def _sweep(self, start: int, end: int, reached: dict[int, Insn], data: dict[int, int]) -> Iterator[Insn]:
        """Reached code as it runs, and the gaps between as well as they can be read."""
        fixed = sorted(at for at in (*reached, *data) if start <= at < end)
        at, mode = start, 0
        while at < end:
            insn = reached.get(at)
            if insn is None:
                following = bisect.bisect(fixed, at)
                room = (fixed[following] if following < len(fixed) else end) - at
                insn = None if at in data else self.code.at(at | mode)
                if insn is None or len(insn.raw) > room:
                    insn = Insn(at, self.vdso.code(at, min(room, data.get(at, 8))), "", "")
            else:
                mode = insn.pc - insn.address
            yield insn
            following = bisect.bisect(fixed, at)  # x86 can jump past a prefix, into an instruction
            at = min([at + len(insn.raw), *fixed[following : following + 1]])

    def bodies(self, reaches: list[Reach], everything: bool) -> list[Body]:
        """The functions that `reaches` touch, or all code."""
        reached = {i.address: i for reach in reaches for i in reach.instructions.values()}
        data = dict(filter(None, map(self.arch.literal, reached.values())))
        starts = self._starts(reaches)
        first, last = self._text(reached)
        order = sorted(starts | {first})
        bodies = []
        for start, limit in zip(order, [*order[1:], last], strict=True):
            inside = [at + len(insn.raw) for at, insn in reached.items() if start <= at < limit]
            own_end = min(max([self.extents.get(start, start), *inside]), limit)
            if everything or inside:
                instructions = list(self._sweep(start, limit if everything else own_end, reached, data))
                # Code after the function's end that nothing reaches is a function of its own.
                loose = (i for i in instructions if i.address >= own_end and i.address not in data)
                cut = next((i.address for i in loose if not self.arch.is_padding(i)), limit)
                for part in (
                    [i for i in instructions if i.address < cut],
                    [i for i in instructions if i.address >= cut],
                ):
                    if part:
                        bodies.append(Body(self.name_at(part[0].address), part[0].address, part))
        return bodies
