"""Choose the instructions that make way for a jump to the hook."""

from dataclasses import dataclass, field

from vdsoscope.arch.base import BRANCH, CALL, NEXT, Insn
from vdsoscope.commands.trace.thunks import Thunks
from vdsoscope.image.layout import Layout


@dataclass
class Window:
    instructions: list[Insn]
    function: str | None = None  # if it starts one
    kept: list[Insn] = field(default_factory=list)  # the function's landing pads
    sites: list[Insn] = field(default_factory=list)  # fallbacks inside it, or right after it

    @property
    def start(self) -> int:
        return self.instructions[0].pc

    @property
    def end(self) -> int:
        return self.instructions[-1].after


class Windows:
    def __init__(self, layout: Layout, thunks: Thunks) -> None:
        self.layout, self.thunks = layout, thunks
        exports = {export.address for export in layout.vdso.functions}
        code = {pc: insn for start in exports for pc, insn in layout.reach(start).instructions.items()}
        self.before = {insn.after: insn for insn in code.values() if insn.flow in (NEXT, BRANCH)}
        self.branched_to = {insn.target for insn in code.values() if insn.target not in (None, insn.after)}
        self.entered = {*self.branched_to, *exports}  # only a window's first instruction may be one of these
        self.chosen: list[Window] = []

    def _is_free(self, insn: Insn) -> bool:
        return self.thunks.can_move(insn) and not any(w.start < insn.after and insn.pc < w.end for w in self.chosen)

    def _is_short(self, instructions: list[Insn]) -> bool:
        return sum(len(insn.raw) for insn in instructions) < self.thunks.jump_size

    def _grow(self, instructions: list[Insn], pc: int) -> bool:
        while self._is_short(instructions):
            insn = self.layout.code.at(pc)
            if insn is None or not self._is_free(insn):
                return False
            if instructions and (pc in self.entered or instructions[-1].flow not in (NEXT, BRANCH, CALL)):
                return False
            instructions.append(insn)
            pc = insn.after
        return True

    def add_entry(self, function: str, pc: int) -> str | None:
        """None, or why the function cannot be diverted."""
        window = Window([], function)
        while (insn := self.layout.code.at(pc)) and insn.mnemonic in self.thunks.landing_pads:
            window.kept.append(insn)
            pc = insn.after
        if self.branched_to.intersection([pc, *(insn.pc for insn in window.kept)]):
            return "the vDSO itself jumps to its start, so its calls cannot be counted"
        if not self._grow(window.instructions, pc):
            return "there is no room for a jump at its start"
        self.chosen.append(window)
        return None

    def add_site(self, site: Insn, all_paths_known: bool) -> bool:
        """The window ends before the syscall where it can, so that a thread asleep in it is not disturbed."""
        for window in self.chosen:
            if window.start <= site.pc < window.end or (window.end == site.pc and site.pc not in self.entered):
                break
        else:
            window, pc = Window([]), site.pc
            while self._is_short(window.instructions) and pc not in self.entered:
                if not (insn := self.before.get(pc)) or not self._is_free(insn):
                    break
                window.instructions.insert(0, insn)
                pc = insn.pc
            if not self._grow(window.instructions, site.pc):
                return False
            if not all_paths_known and len(window.instructions) > 1:
                return False
            self.chosen.append(window)
        if site not in window.sites:
            window.sites.append(site)
        self.entered.update((site.pc, site.after) if site.pc == window.end else ())
        return True
