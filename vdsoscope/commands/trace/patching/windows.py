"""Choose the instructions that make way for a jump to the hook."""

from vdsoscope.arch.base import BRANCH, CALL, NEXT, Insn
from vdsoscope.commands.trace.patching.thunks import Thunks, Window
from vdsoscope.image.layout import Layout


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
        return not any(w.start < insn.after and insn.pc < w.end for w in self.chosen)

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
        return self.thunks.can_displace(instructions)

    def add_entry(self, function: int, pc: int) -> str | None:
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
        """The window ends just before the syscall, so that a thread asleep in it is never in a thunk."""
        window = next((each for each in self.chosen if each.end == site.pc), None)
        if window and window.ends_at_site:
            return True
        if site.pc in self.entered:
            return False
        if window is None:
            window, pc = Window([]), site.pc
            while self._is_short(window.instructions):
                if pc in self.entered or not (insn := self.before.get(pc)) or not self._is_free(insn):
                    return False
                window.instructions.insert(0, insn)
                pc = insn.pc
            if not self.thunks.can_displace(window.instructions):
                return False
            if not all_paths_known and len(window.instructions) > 1:
                return False
            self.chosen.append(window)
        window.ends_at_site = True
        return True
