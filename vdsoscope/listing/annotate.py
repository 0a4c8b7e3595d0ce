"""An annotated disassembly."""

from collections.abc import Callable

from vdsoscope.arch.base import BRANCH, JUMP, RAW, Insn
from vdsoscope.arch.state import INDEXED, Known
from vdsoscope.calls import short_name
from vdsoscope.errors import InputError
from vdsoscope.image.flow import Reach
from vdsoscope.image.layout import Body, Layout
from vdsoscope.image.vdso import MAX_IMAGE, Vdso
from vdsoscope.listing.results import (
    COUNTER_READ,
    KERNEL_ENTRY,
    VVAR_ACCESS,
    BootAlternative,
    DisassembledFunction,
    Disassembly,
    Instruction,
)
from vdsoscope.listing.twin import Twin
from vdsoscope.values import Address

FieldNamer = Callable[[int], str | None]  # from an offset relative to the image
_PAGE = 4096
_VERBS = {"read": "reads", "write": "writes", "address": "address of"}


class _Annotator:
    def __init__(self, layout: Layout, reaches: list[Reach], bodies: list[Body], fields: FieldNamer | None) -> None:
        self.vdso, self.arch, self.fields = layout.vdso, layout.arch, fields
        self.reached = {pc for reach in reaches for pc in reach.instructions}
        self.pages: set[str] = set()
        self.reaches: dict[int, list[Reach]] = {}
        self.roots = {
            reach: sorted({short_name(e.name) for e in self.vdso.functions if layout.reach(e.address) is reach})
            for reach in reaches
        }
        for reach in reaches:
            self._index(reach)
        code = [insn for body in bodies for insn in body.instructions]
        for insn in code:  # what nothing reaches may still be patched in, so explain it too
            if insn.pc not in self.reaches and insn.mnemonic != RAW and not self.arch.is_padding(insn):
                self._index(Reach(layout.code, insn.pc, is_entry=False))
        targets = {self.arch.code_address(i.target) for i in code if i.target is not None and i.flow in (JUMP, BRANCH)}
        self.names = {body.address: body.name for body in bodies}
        local = sorted(targets.intersection(i.address for i in code) - self.names.keys())
        self.labels = {address: f".L{n}" for n, address in enumerate(local, 1)}

    def _index(self, reach: Reach) -> None:
        for pc in reach.instructions:
            self.reaches.setdefault(pc, []).append(reach)

    def _having(self, insn: Insn) -> list[Reach]:
        """Real paths say more than a walk that starts in the middle, so they come alone."""
        real = insn.pc in self.reached
        return [r for r in self.reaches.get(insn.pc, ()) if r.is_entry or not real]

    def _entry_note(self, insn: Insn) -> str:
        found = [reach.syscalls[insn.pc] for reach in self._having(insn) if insn.pc in reach.syscalls]
        names = sorted({name for each in found for name in each or ()})
        if "*" in names:
            return "enters the kernel: the caller picks the syscall"
        return f"enters the kernel: {' or '.join(names + ['unknown syscall'] * (None in found or not found))}"

    def _place(self, offset: int) -> tuple[str, str] | None:
        for region in self.vdso.regions:
            if region.start <= offset < region.end:
                page, within = divmod(offset - region.start, _PAGE)
                return f"{region.name} page {page}", f"{within:#x}"
        if self.vdso.regions or not -MAX_IMAGE <= offset < 0:
            return None
        return f"[vvar] page {offset // _PAGE}", f"{offset % _PAGE:#x}"  # a file does not say where they start

    def _access_note(self, insn: Insn) -> str | None:
        found: list[tuple[str, Known]] = [r.accesses[insn.pc] for r in self._having(insn) if insn.pc in r.accesses]
        offsets = sorted({self.vdso.offset_of(at) for _, value in found for at in value.choices})
        places = [place for place in map(self._place, offsets) if place]
        if not places:
            return None
        if insn.pc in self.reached:
            self.pages.update(page for page, _ in places)
        by_page: dict[str, list[str]] = {}
        for page, within in places:
            by_page.setdefault(page, []).append(within)
        note = ", or ".join(f"{page} + {'|'.join(each)}" for page, each in by_page.items())
        indexed = any(value.kind == INDEXED for _, value in found)
        names = dict.fromkeys(filter(None, map(self.fields, offsets))) if self.fields and not indexed else ()
        return f"{_VERBS[found[0][0]]} {note}{' + index' * indexed}{': ' * bool(names)}{' or '.join(names)}"

    def instruction(self, insn: Insn, att: bool) -> Instruction:
        kind, note = None, None
        target = None if insn.target is None else self.arch.code_address(insn.target) & self.arch.mask
        if insn.entry:
            kind, note = KERNEL_ENTRY, self._entry_note(insn)
        elif insn.counter:
            kind, note = COUNTER_READ, insn.counter
        elif note := self._access_note(insn):
            kind = VVAR_ACCESS
        elif target is not None:
            note = self.names.get(target) or self.labels.get(target)
            via = sorted({name for reach in self._having(insn) for name in reach.syscalls_via.get(insn.after, ())})
            if via and note:
                note += f", which can make the syscall {' or '.join(via)}"
            if not self.vdso.holds(target):
                note = "leaves the vDSO"
        following = {pc for reach in self._having(insn) for pc in reach.successors.get(insn.pc, ())}
        return Instruction(
            Address(insn.address), insn.raw, self.arch.att_text(insn) if att else insn.text, kind, note,
            self.labels.get(insn.address), None if target is None else Address(target), insn.pc in self.reached,
            self.arch.is_padding(insn), tuple(sorted(map(self.arch.code_address, following))),
            exports=tuple(sorted({name for reach in self._having(insn) for name in self.roots.get(reach, ())})),
        )  # fmt: skip


def list_code(vdso: Vdso, function: str | None, syntax: str = "intel", twin: Twin | None = None) -> Disassembly:
    if syntax not in ("intel", "att"):
        raise InputError(f"there is no syntax '{syntax}'", "Choose intel or att.")
    layout = Layout(vdso)
    exports = vdso.functions if function is None else [vdso.function(function)]
    reaches = [layout.reach(pc) for pc in dict.fromkeys(export.address for export in exports)]
    bodies = layout.bodies(reaches, everything=function is None)
    if function is not None:
        bodies.sort(key=lambda body: body.address != vdso.arch.code_address(exports[0].address))
    notes = _Annotator(layout, reaches, bodies, None)
    functions = tuple(
        DisassembledFunction(
            body.name, Address(body.address), tuple(notes.instruction(i, syntax == "att") for i in body.instructions)
        )
        for body in bodies
    )
    listed = {insn.address for body in bodies for insn in body.instructions}
    alternatives = tuple(
        BootAlternative(
            Address(each.site), each.size, each.feature,
            tuple(notes.instruction(i, syntax == "att") for i in layout.instructions(each.code, each.code_size)),
        )
        for each in layout.alternatives
        if each.site in listed
    )  # fmt: skip
    counters = {vdso.arch.counter_name(i) for reach in reaches for i in reach.instructions.values() if i.counter}
    fallbacks = [reach.fallbacks for reach in reaches]
    merged = None if None in fallbacks else tuple(sorted({name for each in fallbacks for name in each or ()}))
    return Disassembly(
        vdso.abi, functions, alternatives, tuple(sorted(counters)), tuple(sorted(notes.pages)), merged, vdso.arch.limits
    )
