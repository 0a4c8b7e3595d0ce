"""Thunks for x86-64 and i386."""

import struct
from collections.abc import Sequence

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Assignment, ExitKind
from vdsoscope.arch.base import BRANCH, CALL, JUMP, RAW, Insn
from vdsoscope.arch.x86 import memory_terms
from vdsoscope.calls import FUNCTIONS
from vdsoscope.engine.patching.thunks import Thunks, Window
from vdsoscope.engine.patching.undoing import STACK_POINTER, undo_x86
from vdsoscope.host.machine import cpu_flags

_JMP, _JNZ, _RET, _TRAP = b"\xe9", b"\x0f\x85", b"\xc3", b"\xcc"
_PUSH_BYTE, _PUSH_WORD, _LOAD, _LOAD_ADDRESS, _TWO_BYTE_NOP = 0x6A, 0x68, 0x8B, 0x8D, b"\x66\x90"
_ARGUMENTS = ("di", "si", "dx", "cx", "r8")  # on x86-64; i386 has them on the stack


def _popped(size: int) -> list[Assignment]:
    return [Assignment(target=STACK_POINTER, source=STACK_POINTER, offset=size)]


def _branches_before_jump(window: Window) -> list[Insn]:
    return [insn for insn in window.instructions[: window.passed] if insn.flow == BRANCH]


def _after_first_branch(window: Window) -> list[Insn]:
    """Up to the one that the jump replaces. With that branch patched out, they run when they should not."""
    branches = _branches_before_jump(window)
    return [insn for insn in window.instructions[: window.passed + 1] if branches and insn.pc > branches[0].pc]


class X86Thunks(Thunks):
    jump_size = 5
    landing_pads = ("endbr64", "endbr32")

    @property
    def _word(self) -> int:
        return self.source.arch.word

    def _can_move(self, insn: Insn) -> bool:
        if insn.flow == CALL:
            # The thunk forges the return address, which a hardware shadow stack would refuse. i386 has none.
            return insn.target is not None and (self._word == 4 or "user_shstk" not in cpu_flags())
        is_odd_branch = insn.mnemonic.endswith(("cxz", "xbegin")) or "loop" in insn.mnemonic
        return insn.mnemonic != RAW and not insn.entry and not is_odd_branch

    def _undo(self, window: Window, count: int, also_pushed: int = 0) -> list[Assignment] | None:
        """Take back so many of the window's instructions."""
        needed: Sequence[str] = ()
        if window.function is not None and self._word == 8:
            needed = _ARGUMENTS[: len(list(FUNCTIONS.values())[window.function].arguments)]
        return undo_x86(self._word, window.instructions[:count], needed, also_pushed)

    def can_displace(self, window: Window) -> bool:
        unguarded = _after_first_branch(window)[:-1]
        return (
            all(map(self._can_move, window.instructions))
            and all(self._undo(window, count) is not None for count in range(len(window.instructions)))
            and all(len(insn.raw) == len(_TWO_BYTE_NOP) for insn in _branches_before_jump(window))
            and not any("ptr" in operand for insn in unguarded for operand in insn.ops)
        )

    def jump(self, start: int, target: int) -> bytes:
        return _JMP + struct.pack("<i", target - start - self.jump_size)

    def _towards(self, opcode: bytes, target: int, following: int = 0) -> None:
        """An instruction with a 32-bit distance to `target`, an offset in the vDSO."""
        self.emit(opcode)
        self.emit(struct.pack("<i", target - self.here - 4 - following))

    def _assign(self, assignment: Assignment) -> None:
        """With mov or lea, which leave the trampoline's ZF alone."""
        target, source, offset = assignment.target, assignment.source, assignment.offset
        is_near = -128 <= offset < 128
        if self._word == 8:
            self.emit(bytes([0x48 | target >> 3 << 2 | source >> 3]))
        addressing = (0x40 if is_near else 0x80) | (target & 7) << 3 | source & 7
        self.emit(bytes([_LOAD if assignment.is_load else _LOAD_ADDRESS, addressing]))
        self.emit(b"\x24" * (source & 7 == STACK_POINTER) + struct.pack("<b" if is_near else "<i", offset))

    def _move_stack(self, by: int) -> None:
        self._assign(*_popped(by))

    def _move_call(self, window: Window, kind: ExitKind, count: int) -> None:
        """Push the original's return address, which unwinders know: fetch our own pc, and add the distance."""
        call = window.instructions[count]
        self.emit(b"\xe8\0\0\0\0")
        self.exit(kind, window.start, window, self._undo(window, count, self._word) or (), 2 * self._word)
        distance = self.offset_of(call.after) - self.here
        self.emit(b"\x48" * (self._word == 8) + b"\x81\x04\x24" + struct.pack("<i", distance))  # add to the stack's top
        if call.target is not None and call.target != call.after:
            self._towards(_JMP, self.offset_of(call.target))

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

    def _call_trampoline(
        self, window: Window, resume: int, kinds: tuple[ExitKind, ExitKind], index: int, skipped: int
    ) -> int:
        """`skipped` bytes of the stack are left alone. Gives the place to which the trampoline returns."""
        before, after = kinds
        pushed = skipped + self._word
        depth = pushed + self._word
        self.exit(before, resume, window)
        if skipped:
            self._move_stack(-skipped)
            self.exit(before, resume, window, _popped(skipped))
        if self._word == 8:
            self.emit(bytes([_PUSH_BYTE, index]))
        else:
            self.emit(bytes([_PUSH_WORD]))
            self.emit_hook_address(index, 4)  # the trampoline has no other way to its config
        self.exit(before, resume, window, _popped(pushed))
        if self._word == 8:
            self._towards(b"\xff\x15", self.trampoline_literal)
        else:
            self.emit(b"\xff\x15")
            self.emit_hook_address(len(self.hook) + self.trampoline_literal - self.origin, 4)
        returns_to = self.here
        self.exit(after, resume, window, _popped(pushed), depth)
        # Wipe the return address. If it stayed, a later search would take it for a context that is parked here.
        self.emit(bytes([_PUSH_BYTE, 0]))
        self.exit(after, resume, window, _popped(depth), depth)
        self._move_stack(depth)
        self.exit(after, resume, window, (), depth)
        return returns_to

    def run_window(self, window: Window, kind: ExitKind) -> None:
        for count, insn in enumerate(window.instructions):
            self.exit(kind, window.start, window, self._undo(window, count) or (), 2 * self._word)
            if insn.flow == CALL:
                self._move_call(window, kind, count)
            else:
                self._move(insn)
        if window.ends_at_site:
            # Compilers keep no flags across a syscall.
            kinds = ExitKind.BEFORE_SITE_HOOK, ExitKind.AFTER_SITE_HOOK
            self._call_trampoline(window, window.end, kinds, protocol.AT_FALLBACK, window.red_zone)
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
        self.exit(ExitKind.BEFORE_HOOK, window.start, window)
        self._towards(b"\x48\x8b\x0d", self.config_literal)  # into rcx
        self.emit(self.hook[labels.quick_start : labels.quick_gap])
        gap_end = self.here + gap
        self.run_window(window, ExitKind.COUNTED_QUICKLY)
        self.emit(_TRAP * (gap_end - self.here))
        self.exit(ExitKind.BEFORE_HOOK, window.start, window)
        self.emit(self.hook[labels.quick_gap_end : labels.quick_end])

    def _patch_out_branches(self, window: Window) -> None:
        """A call must not get round the jump. The thunk's copy of each branch decides in its place."""
        for branch in _branches_before_jump(window):
            self.changes[self.offset_of(branch.pc)] = _TWO_BYTE_NOP
        for insn in _after_first_branch(window):
            way_back = self._undo(window, window.instructions.index(insn)) or ()
            way_out = self.exit(ExitKind.BEFORE_HOOK, window.start, window, way_back)
            way_out.start, way_out.end = self.offset_of(insn.pc), self.offset_of(insn.after)

    def _take_back_passed(self, window: Window) -> None:
        """Leave the registers as they were at the function's start."""
        assignments = self._undo(window, window.passed) or []
        for done, assignment in enumerate(assignments):
            self.exit(ExitKind.BEFORE_HOOK, window.start, window, assignments[done:])
            self._assign(assignment)

    def enter_function(self, window: Window, function: int) -> None:
        self._patch_out_branches(window)
        self._take_back_passed(window)
        if function == protocol.Function.CLOCK_GETTIME and self.labels.quick_start:
            self._count_quickly(window)
        kinds = ExitKind.BEFORE_HOOK, ExitKind.AFTER_HOOK
        self.trampoline_returns[function] = self._call_trampoline(window, window.start, kinds, function, 0)
        self.emit(b"\x74\x01" + _RET)  # jz over the ret
        self.real[function] = self.here
        self.run_window(window, ExitKind.IN_REAL)
