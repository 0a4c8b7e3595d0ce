"""Thunks for aarch64, where a window is one instruction."""

import struct

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Assignment, ExitKind
from vdsoscope.arch.base import BRANCH, CALL, RAW, Insn
from vdsoscope.engine.patching.thunks import Thunks, Window

_SCRATCH, _LINK, _STACK_POINTER = 16, 30, 31
_PAIR_SIZE = 16  # the thunk keeps the first two on the stack
_PUSH_PAIR, _POP_PAIR, _RET, _BTI_C = 0xA9BF7BF0, 0xA8C17BF0, 0xD65F03C0, 0xD503245F
_MOVE_TO_SCRATCH, _LOAD_LINK, _CALL_LINK, _BRANCH_IF_SCRATCH_IS_0 = 0xD2800010, 0x5800001E, 0xD63F03C0, 0xB4000010
_SIGN_TO_AUTHENTICATE = 0x80  # makes autiasp of paciasp
_PAGE_BITS = 12

_POPPED = (
    Assignment(target=_SCRATCH, source=_STACK_POINTER, is_load=True),
    Assignment(target=_LINK, source=_STACK_POINTER, is_load=True, offset=8),
    Assignment(target=_STACK_POINTER, source=_STACK_POINTER, offset=_PAIR_SIZE),
)


def _word_of(insn: Insn) -> int:
    return int.from_bytes(insn.raw, "little")


def _with_distance(word: int, distance: int, bits: int = 19) -> int:
    """For a conditional branch or the load of a literal."""
    field = (1 << bits) - 1
    return word & ~(field << 5) | (distance >> 2 & field) << 5


class AArch64Thunks(Thunks):
    jump_size = 4
    landing_pads = ("bti", "paciasp", "pacibsp")

    def _emit_words(self, *words: int) -> None:
        self.emit(struct.pack(f"<{len(words)}I", *words))

    def can_displace(self, window: Window) -> bool:
        (insn,) = window.instructions
        is_literal = _word_of(insn) & 0x3B000000 == 0x18000000
        return insn.flow != CALL and insn.mnemonic != RAW and not is_literal and not insn.entry

    def jump(self, start: int, target: int) -> bytes:
        return struct.pack("<I", 0x14000000 | (target - start) >> 2 & 0x3FFFFFF)

    def _jump_to(self, pc: int) -> None:
        self.emit(self.jump(self.here, self.offset_of(pc)))

    def _move(self, insn: Insn) -> None:
        word = _word_of(insn)
        if insn.mnemonic in ("adr", "adrp"):
            shift = _PAGE_BITS if insn.mnemonic == "adrp" else 0
            distance = (self.offset_of(int(insn.ops[1].lstrip("#"), 0)) >> shift) - (self.here >> shift)
            self._emit_words(word & 0x9F00001F | (distance & 3) << 29 | (distance >> 2 & 0x7FFFF) << 5)
        elif insn.target is None:
            self.emit(insn.raw)
        elif insn.flow == BRANCH:
            bits = 14 if insn.mnemonic.startswith("tb") else 19
            self._emit_words(_with_distance(word, self.offset_of(insn.target) - self.here, bits))
        else:
            self._jump_to(insn.target)

    def _call_trampoline(
        self, window: Window, resume: int, kinds: tuple[ExitKind, ExitKind], index: int, site: Insn | None
    ) -> int:
        """If the hook has made the call, return, or go on after `site`. Gives where the trampoline returns to."""
        before, after = kinds
        self.exit(before, resume, window)
        self._emit_words(_PUSH_PAIR)
        self.exit(before, resume, window, _POPPED)
        self._emit_words(_MOVE_TO_SCRATCH | index << 5)
        self._emit_words(_with_distance(_LOAD_LINK, self.trampoline_literal - self.here), _CALL_LINK)
        returns_to = self.here
        self.exit(after, resume, window, _POPPED, _PAIR_SIZE)
        self._emit_words(_with_distance(_BRANCH_IF_SCRATCH_IS_0, 12), _POP_PAIR)
        self.exit(after, resume, window, (), _PAIR_SIZE)
        if site:
            self._jump_to(site.after)
        else:
            self._emit_words(_RET)
        self.exit(after, resume, window, _POPPED, _PAIR_SIZE)
        self._emit_words(_POP_PAIR)
        return returns_to

    def run_window(self, window: Window, kind: ExitKind) -> None:
        self.exit(kind, window.start, window, (), _PAIR_SIZE)
        self._move(window.instructions[0])
        if window.ends_at_site:
            kinds = ExitKind.BEFORE_SITE_HOOK, ExitKind.AFTER_SITE_HOOK
            self._call_trampoline(window, window.end, kinds, protocol.AT_FALLBACK, self.source.at(window.end))
            self.exit(ExitKind.AFTER_SITE_HOOK, window.end, window, (), _PAIR_SIZE)
        else:
            self.exit(ExitKind.DISPLACED, window.end, window)
        self._jump_to(window.end)

    def enter_function(self, window: Window, function: int) -> None:
        """A function that has signed its return address is taken back to before it did."""
        signs = [insn for insn in window.kept if insn.mnemonic.startswith("pac")]
        unsigned = signs[0].pc if signs else window.start
        if signs:
            self.exit(ExitKind.BEFORE_HOOK, window.start, window)
            self._emit_words(_word_of(signs[0]) | _SIGN_TO_AUTHENTICATE)
        kinds = ExitKind.BEFORE_HOOK, ExitKind.AFTER_HOOK
        self.trampoline_returns[function] = self._call_trampoline(window, unsigned, kinds, function, None)
        self.real[function] = self.here
        self.exit(ExitKind.IN_REAL, unsigned, window, (), _PAIR_SIZE)
        self._emit_words(_word_of(signs[0]) if signs else _BTI_C)  # either is a landing pad for the hook's call
        self.run_window(window, ExitKind.IN_REAL)
