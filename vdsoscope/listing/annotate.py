"""An annotated disassembly."""

from dataclasses import replace

from vdsoscope.arch.base import BRANCH, JUMP, RAW, Insn
from vdsoscope.calls import short_name
from vdsoscope.errors import InputError
from vdsoscope.host.helpers import LIVE_ABIS
from vdsoscope.image.flow import Reach
from vdsoscope.image.layout import Body, Layout
from vdsoscope.image.vdso import Export, Vdso
from vdsoscope.listing.accesses import Accesses
from vdsoscope.listing.addresses import link_address
from vdsoscope.listing.debug_file import DebugFile
from vdsoscope.listing.explanation import explanation
from vdsoscope.listing.fields import certain_fields
from vdsoscope.listing.housekeeping import housekeeping
from vdsoscope.listing.meaning.dataflow import ANALYSED_ABIS
from vdsoscope.listing.meaning.exports import Meanings
from vdsoscope.listing.names import inferred_name
from vdsoscope.listing.results import (
    COUNTER_READ,
    KERNEL_ENTRY,
    VVAR_ACCESS,
    BootAlternative,
    DisassembledFunction,
    Disassembly,
    Instruction,
)
from vdsoscope.values import Address, suggest


class _Annotator:
    def __init__(
        self, layout: Layout, exports: list[Export], is_all: bool, debug_file: DebugFile | None, att: bool
    ) -> None:
        self.layout, self.vdso, self.arch = layout, layout.vdso, layout.arch
        self.debug_file, self.att = debug_file, att
        self.exports: dict[Reach, set[str]] = {}
        for export in exports:
            self.exports.setdefault(layout.reach(export.address), set()).add(short_name(export.name))
        self.bodies = layout.bodies(list(self.exports), everything=is_all)
        self.meanings = Meanings(self.vdso, ((min(names), reach) for reach, names in self.exports.items()))
        self.fields = certain_fields(layout)
        self.accesses = Accesses(self.vdso, self.fields)
        self.reached = {pc for reach in self.exports for pc in reach.instructions}
        self.pages: set[str] = set()
        self.reaches: dict[int, list[Reach]] = {}
        for reach in self.exports:
            self._index(reach)
        code = [insn for body in self.bodies for insn in body.instructions]
        for insn in code:  # what nothing reaches may still be patched in, so explain it too
            if insn.pc not in self.reaches and insn.mnemonic != RAW and not self.arch.is_padding(insn):
                self._index(Reach(layout.code, insn.pc, is_entry=False))
        targets = {self.arch.code_address(i.target) for i in code if i.target is not None and i.flow in (JUMP, BRANCH)}
        self.names = self._function_names()
        local = sorted(targets.intersection(i.address for i in code) - self.names.keys())
        self.labels = {address: f".L{n}" for n, address in enumerate(local, 1)}

    def _index(self, reach: Reach) -> None:
        for pc in reach.instructions:
            self.reaches.setdefault(pc, []).append(reach)

    def _true_name(self, address: int) -> str | None:
        return self.layout.names.get(address) or (self.debug_file.functions.get(address) if self.debug_file else None)

    def _function_names(self) -> dict[int, str]:
        """Two that do the same are told apart by their offsets."""
        made_up = {b.address: inferred_name(b, self.meanings) for b in self.bodies if not self._true_name(b.address)}
        names = {}
        for body in self.bodies:
            name = made_up.get(body.address)
            if name and list(made_up.values()).count(name) > 1:
                name += f"_{body.address - self.vdso.base:x}"
            names[body.address] = self._true_name(body.address) or name or body.name
        return names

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

    def _access_notes(self, insn: Insn) -> tuple[str, str] | None:
        found = [reach.accesses[insn.pc] for reach in self._having(insn) if insn.pc in reach.accesses]
        if insn.pc in self.reached:
            self.pages.update(page for page, _ in self.accesses.places(found))
        return self.accesses.notes(found, self.meanings.by_pc.get(insn.pc))

    def _target_note(self, insn: Insn, target: int) -> str | None:
        if not self.vdso.holds(target):
            return "leaves the vDSO"
        note = self.names.get(target) or self.labels.get(target)
        via = sorted({name for reach in self._having(insn) for name in reach.syscalls_via.get(insn.after, ())})
        return f"{note}, which can make the syscall {' or '.join(via)}" if via and note else note

    def instruction(self, insn: Insn) -> Instruction:
        kind, note, brief, meaning = None, None, None, self.meanings.by_pc.get(insn.pc)
        target = None if insn.target is None else self.arch.code_address(insn.target) & self.arch.mask
        if insn.entry:
            kind, note = KERNEL_ENTRY, self._entry_note(insn)
        elif insn.counter:
            kind, note = COUNTER_READ, insn.counter
        elif notes := self._access_notes(insn):
            kind, (note, brief) = VVAR_ACCESS, notes
        elif target is not None:
            note = self._target_note(insn, target)
        following = {pc for reach in self._having(insn) for pc in reach.successors.get(insn.pc, ())}
        purpose = meaning.note if meaning else None
        file, line = self.debug_file.place(insn.address) if self.debug_file else (None, None)
        return Instruction(
            Address(insn.address),
            insn.raw,
            self.arch.att_text(insn) if self.att else insn.text,
            kind,
            "; ".join(filter(None, (note, purpose))) or None,
            self.labels.get(insn.address),
            None if target is None else Address(target),
            reached=insn.pc in self.reached,
            padding=self.arch.is_padding(insn),
            successors=tuple(sorted(map(self.arch.code_address, following))),
            block=meaning.heading if meaning else None,
            brief="; ".join(filter(None, (brief or note, purpose))) or None,
            file=file,
            line=line,
            exports=tuple(sorted({name for reach in self._having(insn) for name in self.exports.get(reach, ())})),
            purpose=purpose,
            side_path=meaning.side_path if meaning else None,
            housekeeping=housekeeping(insn) if meaning else None,
        )

    def function(self, body: Body) -> DisassembledFunction:
        instructions = tuple(map(self.instruction, body.instructions))
        is_inferred = not self._true_name(body.address)
        return DisassembledFunction(self.names[body.address], Address(body.address), instructions, is_inferred)

    def alternatives(self, bodies: list[Body]) -> tuple[BootAlternative, ...]:
        listed = {insn.address for body in bodies for insn in body.instructions}
        return tuple(
            BootAlternative(
                Address(each.site),
                each.size,
                each.feature,
                tuple(map(self.instruction, self.layout.instructions(each.code, each.code_size))),
            )
            for each in self.layout.alternatives
            if each.site in listed
        )

    def _layout_problem(self) -> str | None:
        is_of_a_process = self.vdso.regions and self.vdso.abi in LIVE_ABIS
        if is_of_a_process and self.pages and not self.fields:
            return "Fields have no names here, because the layout of [vvar] could not be confirmed."
        return None

    def _remark(self) -> str | None:
        problem = (
            self.debug_file and self.debug_file.problem and f"There are no source lines: {self.debug_file.problem}."
        )
        return " ".join(filter(None, (self._missing_explanation(), problem or None))) or None

    def _missing_explanation(self) -> str | None:
        if self.vdso.abi not in ANALYSED_ABIS:
            return "Headings and explanations are available for x86 and aarch64 only."
        if self.pages and not self.fields and not self._layout_problem():
            return "Field names are known only for the running kernel, or a kernel image with BTF."
        return None

    def _listing(self, bodies: list[Body], reaches: list[Reach], name: str | None) -> Disassembly:
        functions = tuple(map(self.function, bodies))
        alternatives = self.alternatives(bodies)
        reads = (insn for reach in reaches for insn in reach.instructions.values() if insn.counter)
        counters = tuple(sorted(set(map(self.arch.counter_name, reads))))
        fallbacks = [reach.fallbacks for reach in reaches]
        return Disassembly(
            self.vdso.abi,
            functions,
            alternatives,
            counters,
            tuple(sorted(self.pages)),
            None if None in fallbacks else tuple(sorted({name for each in fallbacks for name in each or ()})),
            self.arch.limits or self._layout_problem(),
            explanation(name, self.meanings.topics_in(self.reached), counters) if name else (),
            self.debug_file.path if self.debug_file else None,
            remark=self._remark(),
            common_path=tuple(map(Address, self.meanings.common_paths.get(name or "", ()))),
        )

    def of_all(self) -> Disassembly:
        return self._listing(self.bodies, list(self.exports), None)

    def of_export(self, export: Export) -> Disassembly:
        own = self.arch.code_address(export.address)
        bodies = sorted(self.bodies, key=lambda body: body.address != own)
        return self._listing(bodies, list(self.exports), short_name(export.name))

    def of_internal(self, body: Body) -> Disassembly:
        return self._listing([body], [Reach(self.layout.code, body.instructions[0].pc, is_entry=False)], None)

    def find(self, text: str) -> tuple[int, Body]:
        """An address or an internal name, and the function that holds it."""
        starts = [DisassembledFunction(name, Address(address), ()) for address, name in self.names.items()]
        address = link_address(self.vdso, text, starts)
        if address is None:
            known = sorted({*self.vdso.by_short_name, *map(short_name, self.names.values())})
            raise InputError(f"this {self.vdso.abi} vDSO has no function '{text}'", suggest(short_name(text), known))
        for body in self.bodies:
            if any(0 <= address - insn.address < len(insn.raw) for insn in body.instructions):
                return address, body
        raise InputError(f"there is no code at {text}", f"'vdsoscope where {address:#x}' says what is there.")


def list_code(
    vdso: Vdso, function: str | None, syntax: str = "intel", debug_file: DebugFile | None = None
) -> Disassembly:
    """`function` is an export, an internal name or an address; None is all the code."""
    if syntax not in ("intel", "att"):
        raise InputError(f"there is no syntax '{syntax}'", "Choose intel or att.")
    layout, att = Layout(vdso), syntax == "att"
    if function is not None and short_name(function) in vdso.by_short_name:
        export = vdso.function(function)
        return _Annotator(layout, [export], False, debug_file, att).of_export(export)
    whole = _Annotator(layout, vdso.functions, True, debug_file, att)
    if function is None:
        return whole.of_all()
    address, body = whole.find(function)
    name = layout.names.get(body.address)
    return replace(
        list_code(vdso, name, syntax, debug_file) if name else whole.of_internal(body), asked_for=Address(address)
    )
