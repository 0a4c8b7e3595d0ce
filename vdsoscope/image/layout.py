"""Divide a vDSO's code into functions, named or not."""

import bisect
import functools
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.arch.base import BRANCH, JUMP, Insn
from vdsoscope.image import elf
from vdsoscope.image.alternatives import Alternative, alternatives_of
from vdsoscope.image.flow import Code, Reach
from vdsoscope.image.unwind_index import frame_table, function_size
from vdsoscope.image.vdso import Export, Vdso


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
        self.alternatives = alternatives_of(vdso)
        for each in self.alternatives:
            self._add_detours(each)

    def instructions(self, pc: int, size: int) -> list[Insn]:
        return list(self.code.sweep(pc, pc + size))

    def _add_detours(self, each: Alternative) -> None:
        """A patch can take a jump away or put one in, and so uncover code that the file never reaches."""
        old, new = self.instructions(each.site, each.size), self.instructions(each.code, each.code_size)
        detours = {
            i.target
            for i in new
            if i.flow in (JUMP, BRANCH) and i.target and not 0 <= i.target - each.code <= each.code_size
        }
        if any(i.flow == JUMP for i in old) and not any(i.flow == JUMP for i in new):
            detours.add(each.site + each.size)
        self.code.detours.setdefault(each.site, set()).update(detours)

    @functools.cached_property
    def strays(self) -> int:
        """How many exports cannot be followed to their end, as when a patch leads out of the image."""
        outside = len(self.vdso.exports) - len(self.vdso.functions)
        return outside + sum(not self.reach(export.address).complete for export in self.vdso.functions)

    def reach(self, pc: int) -> Reach:
        if pc not in self._reaches:
            self._reaches[pc] = Reach(self.code, pc)
        return self._reaches[pc]

    def fallbacks(self, export: Export) -> tuple[str, ...] | None:
        if export in self.vdso.functions:
            return self.reach(export.address).fallbacks
        return None if export.type == elf.STT_FUNC else ()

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
        order, known = sorted(starts), sorted(self.extents)

        def inside(at: int) -> bool:
            return any(at < self.extents[start] for start in known[: bisect.bisect(known, at)][-2:])

        for insn in (i for reach in reaches for i in reach.instructions.values()):
            if insn.flow == JUMP and insn.target is not None:
                target = address(insn.target)
                leaves = bisect.bisect(order, target) != bisect.bisect(order, insn.address)
                if not inside(target) and (leaves or inside(insn.address)):
                    starts.add(target)
        return {start for start in starts if self.vdso.holds(start)}

    def _text(self, reached: dict[int, Insn]) -> tuple[int, int]:
        text = self.vdso.elf.section(".text")
        spans = [*self.extents.items(), *((at, at + len(insn.raw)) for at, insn in reached.items())]
        if text and text.flags & elf.SHF_EXECINSTR and self.vdso.holds(text.address, text.size):
            spans.append((text.address, text.address + text.size))
        elif self.vdso.abi.startswith(("aarch64", "ppc")):  # where replacements are part of .text
            spans += [(each.code, each.code + each.code_size) for each in self.alternatives if each.code_size]
        elif self.vdso.abi.startswith("mips"):  # unexported signal trampolines come last, before .dynamic
            end = self.vdso.elf.segments_of(elf.PT_DYNAMIC)[0].address
            spans += [(end, end) for _, last in spans if 0 < end - last <= 128 and self.vdso.holds(end)]
        return min((s[0] for s in spans), default=0), max((s[1] for s in spans), default=0)

    def _sweep(
        self, start: int, end: int, reached: dict[int, Insn], data: dict[int, int], fixed: list[int]
    ) -> Iterator[Insn]:
        """Reached code as it runs, and the gaps between as well as they can be read."""
        at, mode = start, next((e.address - self.arch.code_address(e.address) for e in self.vdso.functions), 0)
        while at < end:
            insn = reached.get(at)
            if insn is None:
                following = bisect.bisect(fixed, at)
                room = min([end, *fixed[following : following + 1]]) - at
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
        for how, where in (access for reach in reaches for access in reach.accesses.values()):
            if self.vdso.abi == "arm" and how == "read" and (at := where.only) and at not in reached:
                data.setdefault(at, 4)  # a literal that is read through a register
        starts = self._starts(reaches)
        first, last = self._text(reached)
        order = sorted(starts | {first})
        fixed = sorted({*reached, *data})
        bodies = []
        for start, limit in zip(order, [*order[1:], last], strict=True):
            here = fixed[bisect.bisect_left(fixed, start) : bisect.bisect_left(fixed, limit)]
            inside = [at + len(reached[at].raw) for at in here if at in reached]
            own_end = min(max([self.extents.get(start, start), *inside]), limit)
            if everything or inside:
                instructions = list(self._sweep(start, limit if everything else own_end, reached, data, fixed))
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
