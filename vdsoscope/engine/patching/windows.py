"""Choose the instructions that make way for a jump to the hook.

A jump replaces exactly one instruction. So every instruction of the vDSO still starts where it did, and a context that
is parked at any of them can go on, whether it was parked before the patch was written or before it was removed.
"""

from dataclasses import replace

from vdsoscope.arch.base import BRANCH, NEXT, Insn
from vdsoscope.engine.patching.thunks import Thunks, Window
from vdsoscope.image.layout import Layout

_NO_ROOM = "there is no room for a jump at its start"


class Windows:
    def __init__(self, layout: Layout, thunks: Thunks) -> None:
        self.layout, self.thunks = layout, thunks
        exports = {export.address for export in layout.vdso.functions}
        code = {pc: insn for start in exports for pc, insn in layout.reach(start).instructions.items()}
        self.before = {insn.after: insn for insn in code.values() if insn.flow in (NEXT, BRANCH)}
        self.branched_to = {insn.target for insn in code.values() if insn.target not in (None, insn.after)}
        self.entered = {*self.branched_to, *exports}  # only a window's first instruction may be one of these
        self.chosen: list[Window] = []

    def _window_with(self, pc: int) -> Window | None:
        return next((window for window in self.chosen if window.start <= pc < window.end), None)

    def _has_room(self, insn: Insn) -> bool:
        return len(insn.raw) >= self.thunks.jump_size

    def add_entry(self, function: int, pc: int) -> str | None:
        """The window reaches from the function's start to its first instruction that is long enough.

        Gives None, or why the function cannot be diverted.
        """
        window = Window([], function=function)
        while (insn := self.layout.code.at(pc)) and insn.mnemonic in self.thunks.landing_pads:
            window.kept.append(insn)
            pc = insn.after
        if self.branched_to.intersection([pc, *(insn.pc for insn in window.kept)]):
            return "the vDSO itself jumps to its start, so its calls cannot be counted"
        while (insn := self.layout.code.at(pc)) and not self._window_with(pc):
            window.instructions.append(insn)
            if self._has_room(insn):
                break
            if insn.flow not in (NEXT, BRANCH) or insn.after in self.entered:
                return _NO_ROOM
            pc = insn.after
        else:
            return _NO_ROOM
        window.passed = len(window.instructions) - 1
        if not self.thunks.can_displace(window):
            return _NO_ROOM
        self.chosen.append(window)
        return None

    def add_site(self, site: Insn, red_zone: int) -> bool:
        """The window ends just before the syscall, so that a thread asleep in it is never in a thunk."""
        if any(window.end == site.pc and window.ends_at_site for window in self.chosen):
            return True
        instructions: list[Insn] = []
        pc = site.pc
        while pc not in self.entered and (insn := self.before.get(pc)):
            if entry := self._window_with(insn.pc):
                return self._extend_to_site(entry, instructions, red_zone)
            instructions.insert(0, insn)
            if self._has_room(insn):
                window = Window(instructions, ends_at_site=True, red_zone=red_zone)
                if can_displace := self.thunks.can_displace(window):
                    self.chosen.append(window)
                return can_displace
            pc = insn.pc
        return False

    def _extend_to_site(self, window: Window, rest: list[Insn], red_zone: int) -> bool:
        longer = replace(window, instructions=[*window.instructions, *rest], ends_at_site=True, red_zone=red_zone)
        if window.ends_at_site or not self.thunks.can_displace(longer):
            return False
        self.chosen[self.chosen.index(window)] = longer
        return True
