"""From a link address to what is there."""

import bisect
import functools

from vdsoscope.commands.where.results import CODE, DATA, HEADERS, VVAR, Place
from vdsoscope.image.vdso import PAGE, Region, Vdso
from vdsoscope.listing.results import DisassembledFunction
from vdsoscope.values import Address

_AROUND = 3  # instructions on each side


class Atlas:
    def __init__(self, vdso: Vdso, functions: tuple[DisassembledFunction, ...], data_pages: tuple[Region, ...]) -> None:
        self.vdso, self.functions, self.data_pages = vdso, functions, data_pages
        self._code = {i.address: (function, n) for function in functions for n, i in enumerate(function.instructions)}
        self._starts = sorted(self._code)
        self.place = functools.cache(self._place)

    def holds(self, offset: int) -> bool:
        return 0 <= offset < len(self.vdso.data) or any(r.start <= offset < r.end for r in self.data_pages)

    def candidates(self, absolute: int) -> list[int]:
        """The offsets that an address could have whatever the base, and where an instruction starts that can run."""
        offsets = range(absolute % PAGE, self.vdso.loaded, PAGE)
        found = ((offset, self._code.get(Address(self.vdso.base + offset))) for offset in offsets)
        code = ((offset, at[0].instructions[at[1]]) for offset, at in found if at)
        return [offset for offset, insn in code if insn.reached or not insn.padding]

    def _place(self, offset: int) -> Place:
        address = Address(self.vdso.base + offset & self.vdso.arch.mask)
        for region in self.data_pages:
            if region.start <= offset < region.end:
                page, within = divmod(offset - region.start, PAGE)
                remark = f"in {region.name}, page {page} + {within:#x}: data that the kernel writes for the vDSO"
                return Place(address, VVAR, remark=remark)
        if before := bisect.bisect_right(self._starts, address):
            function, n = self._code[self._starts[before - 1]]
            if address < function.instructions[n].address + len(function.instructions[n].bytes):
                return _in_code(address, function, n)
        sections = (s.name for s in self.vdso.elf.sections if s.address and 0 <= address - s.address < s.size)
        section = next((f" ({name})" for name in sections), "")
        if not before:
            return Place(address, HEADERS, remark=f"in the image's ELF headers and tables{section}, not in its code")
        return Place(address, DATA, remark=f"in the image's data or padding{section}, not in a function")


def _in_code(address: Address, function: DisassembledFunction, n: int) -> Place:
    insn, remark = function.instructions[n], None
    if address != insn.address:
        remark = f"in the middle of the instruction at {insn.address:#x}: is the address from another kernel's vDSO?"
    elif insn.padding and not insn.reached:
        remark = "in padding that never runs: is the address from another kernel's vDSO?"
    around = function.instructions[max(n - _AROUND, 0) : n + _AROUND + 1]
    return Place(
        address, CODE, function.name, address - function.address, function.inferred, insn.exports, insn.block,
        insn.text, insn.note, insn.file, insn.line, remark, around,
    )  # fmt: skip
