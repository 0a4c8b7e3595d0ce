"""Thunks for x86-64 and i386."""

import struct

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Assignment, ExitKind
from vdsoscope.arch.base import CALL, JUMP, RAW, Insn
from vdsoscope.arch.x86 import memory_terms
from vdsoscope.commands.trace.patching.thunks import Thunks, Window
from vdsoscope.commands.trace.patching.undoing import STACK_POINTER, pc_register, undo_x86

_RED_ZONE = 128
_JMP, _JNZ, _RET, _TRAP = b"\xe9", b"\x0f\x85", b"\xc3", b"\xcc"


def _popped(size: int) -> list[Assignment]:
    return [Assignment(target=STACK_POINTER, source=STACK_POINTER, offset=size)]


class X86Thunks(Thunks):
    jump_size = 5
    landing_pads = ("endbr64", "endbr32")

    @property
    def _word(self) -> int:
        return self.source.arch.word

    def _can_move(self, insn: Insn) -> bool:
        if insn.flow == CALL:  # any other would leave a return address that no unwinder knows
            return self._word == 4 and (insn.target == insn.after or pc_register(self.source, insn) is not None)
        is_odd_branch = insn.mnemonic.endswith(("cxz", "xbegin")) or "loop" in insn.mnemonic
        return insn.mnemonic != RAW and not insn.entry and not is_odd_branch

    def can_displace(self, instructions: list[Insn]) -> bool:
        return all(map(self._can_move, instructions)) and all(
            undo_x86(self.source, instructions[:count]) for count in range(len(instructions))
        )

    def jump(self, start: int, target: int) -> bytes:
        return _JMP + struct.pack("<i", target - start - self.jump_size)

    def _towards(self, opcode: bytes, target: int, following: int = 0) -> None:
        """An instruction with a 32-bit distance to `target`, an offset in the vDSO."""
        self.emit(opcode)
        self.emit(struct.pack("<i", target - self.here - 4 - following))

    def _move_stack(self, by: int) -> None:
        """With lea, which leaves the gate's ZF alone."""
        self.emit(b"\x48" * (self._word == 8))
        self.emit(b"\x8d\x64\x24" + struct.pack("<b", by) if by < 128 else b"\x8d\xa4\x24" + struct.pack("<i", by))

    def _move_call(self, window: Window, kind: ExitKind, done: list[Insn], call: Insn) -> None:
        """A call that only fetches the pc: fetch ours, and add the distance."""
        self.emit(b"\xe8\0\0\0\0")
        self.exit(kind, window.start, window, undo_x86(self.source, done, self._word) or (), 2 * self._word)
        distance = self.offset_of(call.after) - self.here
        self.emit(b"\x81\x04\x24" + struct.pack("<i", distance))  # add to the top of the stack
        if call.target != call.after:
            self.emit(bytes([0x58 + (pc_register(self.source, call) or 0)]))  # pop

    def _move(self, insn: Insn) -> None:
        relative = next((op for op in insn.ops if "[rip" in op), None)
        if insn.target is not None:
            condition = insn.raw[-2 if len(insn.raw) < 6 else -5] & 15
            self._towards(_JMP if insn.flow == JUMP else bytes([0x0F, 0x80 | condition]), self.offset_of(insn.target))
        elif relative:
            displacement = memory_terms(relative)[1]
            at = insn.raw.index(struct.pack("<i", displacement), 2)
            self._towards(insn.raw[:at], self.offset_of(insn.after + displacement), len(insn.raw) - at - 4)
            self.emit(insn.raw[at + 4 :])
        else:
            self.emit(insn.raw)

    def _call_gate(
        self, window: Window, resume: int, kinds: tuple[ExitKind, ExitKind], index: int, skipped: int
    ) -> int:
        """`skipped` bytes of the stack are left alone. Gives the place to which the gate returns."""
        before, after = kinds
        pushed = skipped + self._word
        depth = pushed + self._word
        self.exit(before, resume, window)
        if skipped:
            self._move_stack(-skipped)
            self.exit(before, resume, window, _popped(skipped))
        self.emit(bytes([0x6A, index]))
        self.exit(before, resume, window, _popped(pushed))
        if self._word == 8:
            self._towards(b"\xff\x15", self.gate_literal)
        else:
            self.emit(b"\xff\x15")
            self.emit_hook_address(len(self.hook) + self.gate_literal - self.origin, 4)
        returns_to = self.here
        self.exit(after, resume, window, _popped(pushed), depth)
        self._move_stack(pushed)
        self.exit(after, resume, window, (), depth)
        return returns_to

    def run_window(self, window: Window, kind: ExitKind) -> None:
        for count, insn in enumerate(window.instructions):
            done = window.instructions[:count]
            if done and kind != ExitKind.COUNTED_QUICKLY:
                self.moves.append(protocol.Move(original=self.offset_of(insn.pc), copy=self.here))
            self.exit(kind, window.start, window, undo_x86(self.source, done) or (), 2 * self._word)
            if insn.flow == CALL:
                self._move_call(window, kind, done, insn)
            else:
                self._move(insn)
        if window.ends_at_site:
            # Compilers keep no flags across a syscall.
            kinds = ExitKind.BEFORE_SITE_GATE, ExitKind.AFTER_SITE_GATE
            self._call_gate(window, window.end, kinds, protocol.AT_FALLBACK, _RED_ZONE * (self._word == 8))
            site = self.source.at(window.end)
            assert site
            self._towards(_JNZ, self.offset_of(site.after))
        else:
            self.exit(ExitKind.DISPLACED, window.end, window)
        self._towards(_JMP, self.offset_of(window.end))

    def _count_quickly(self, window: Window) -> None:
        """The hook's own code for that, with the function's first instructions in its gap, if they fit."""
        labels = self.labels
        trial = X86Thunks(self.source, self.hook, self.origin)
        empty = len(trial.code)
        trial.run_window(window, ExitKind.COUNTED_QUICKLY)
        gap = labels.quick_gap_end - labels.quick_gap
        if len(trial.code) - empty > gap:
            return
        self.exit(ExitKind.BEFORE_GATE, window.start, window)
        self._towards(b"\x48\x8b\x0d", self.config_literal)  # into rcx
        self.emit(self.hook[labels.quick_start : labels.quick_gap])
        gap_end = self.here + gap
        self.run_window(window, ExitKind.COUNTED_QUICKLY)
        self.emit(_TRAP * (gap_end - self.here))
        self.exit(ExitKind.BEFORE_GATE, window.start, window)
        self.emit(self.hook[labels.quick_gap_end : labels.quick_end])

    def enter_function(self, window: Window, function: int) -> None:
        if function == protocol.Function.CLOCK_GETTIME and self.labels.quick_start:
            self._count_quickly(window)
        kinds = ExitKind.BEFORE_GATE, ExitKind.AFTER_GATE
        self.gate_returns[function] = self._call_gate(window, window.start, kinds, function, 0)
        self.emit(b"\x74\x01" + _RET)  # jz over the ret
        self.real[function] = self.here
        self.run_window(window, ExitKind.IN_REAL)
