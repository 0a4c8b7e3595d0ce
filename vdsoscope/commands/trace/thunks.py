"""Machine code that leads from a patched place in the vDSO to the hook's gate, and back.

It is assembled as if the vDSO and the code both lay at address 0; the tracer applies the relocations.
"""

import struct

from vdsoscope._native.protocol import AT_FALLBACK, Relocation, RelocationForm
from vdsoscope.arch.base import BRANCH, CALL, JUMP, RAW, Insn
from vdsoscope.arch.x86 import memory_terms
from vdsoscope.image.flow import Code


class Thunks:
    jump_size = 0
    landing_pads: tuple[str, ...] = ()  # must stay first in a function
    syscall = b""

    def __init__(self, source: Code, hook: bytes, gate: int) -> None:
        self.source = source
        self.code = bytearray(hook)
        self.gate = gate
        self.relocations: list[Relocation] = []

    def emit(self, data: bytes) -> None:
        self.code += data

    def relocated(self, data: bytes, form: RelocationForm, vdso: int, code: int) -> None:
        """`vdso` and `code` are how many times to add each address."""
        self.relocations.append(Relocation(offset=len(self.code), form=form, vdso_factor=vdso, code_factor=code))
        self.emit(data)

    def align(self) -> None:
        self.emit(bytes(-len(self.code) % 16))

    def can_move(self, insn: Insn) -> bool:
        raise NotImplementedError

    def move(self, insn: Insn) -> None:
        """Code that does here what `insn` does in the vDSO."""
        raise NotImplementedError

    def entry(self, index: int, kept: list[Insn]) -> int:
        """Call the gate, and return if it made the call. Gives the address at which the real function can be called."""
        raise NotImplementedError

    def fallback(self, site: Insn, moved: bool) -> None:
        """Call the gate, then go on to `site`, or past it if the gate says so."""
        raise NotImplementedError

    def jump_to_vdso(self, pc: int) -> None:
        raise NotImplementedError

    def jump_from_vdso(self, pc: int, target: int) -> None:
        raise NotImplementedError


class X86Thunks(Thunks):
    jump_size = 5
    landing_pads = ("endbr64", "endbr32")

    def __init__(self, source: Code, hook: bytes, gate: int) -> None:
        super().__init__(source, hook, gate)
        self.wide = source.arch.word == 8
        self.syscall = b"\x0f\x05" if self.wide else b"\xcd\x80"

    def _pc_register(self, insn: Insn) -> int | None:
        """For a call to __x86.get_pc_thunk, the register that gets the return address."""
        start = (insn.target or 0) - self.source.start
        body = self.source.data[start : start + 4]
        return body[1] >> 3 if len(body) == 4 and body[::2] + body[3:] == b"\x8b\x24\xc3" else None

    def can_move(self, insn: Insn) -> bool:
        if insn.flow == CALL:
            return insn.target is not None and (not self.wide or insn.target != insn.after)
        return insn.mnemonic != RAW and not insn.mnemonic.endswith(("cxz", "xbegin")) and "loop" not in insn.mnemonic

    def _towards(self, opcode: bytes, pc: int, following: int = 0) -> None:
        self.emit(opcode)
        self.relocated(
            struct.pack("<i", pc - self.source.start - len(self.code) - 4 - following), RelocationForm.BITS_32, 1, -1
        )

    def move(self, insn: Insn) -> None:
        relative = next((op for op in insn.ops if "[rip" in op), None)
        if insn.flow == CALL and (insn.target == insn.after or self._pc_register(insn) is not None):
            self.emit(b"\x68" if insn.target == insn.after else bytes([0xB8 + (self._pc_register(insn) or 0)]))
            self.relocated(struct.pack("<I", insn.after - self.source.start), RelocationForm.BITS_32, 1, 0)
        elif insn.target is not None:
            condition = insn.raw[-2 if len(insn.raw) < 6 else -5] & 15
            self._towards({JUMP: b"\xe9", CALL: b"\xe8"}.get(insn.flow, bytes([0x0F, 0x80 | condition])), insn.target)
        elif relative:
            displacement = memory_terms(relative)[1]
            at = insn.raw.index(struct.pack("<i", displacement), 2)
            self._towards(insn.raw[:at], insn.after + displacement, len(insn.raw) - at - 4)
            self.emit(insn.raw[at + 4 :])
        else:
            self.emit(insn.raw)

    def _call_gate(self, index: int, red_zone: int) -> None:
        def move_stack(by: int) -> bytes:  # lea, which leaves the gate's ZF alone
            return b"\x48" * self.wide + b"\x8d\xa4\x24" + struct.pack("<i", by)

        self.emit(move_stack(-red_zone) * bool(red_zone) + bytes([0x6A, index, 0xE8]))
        self.emit(struct.pack("<i", self.gate - len(self.code) - 4) + move_stack(red_zone + self.source.arch.word))

    def entry(self, index: int, kept: list[Insn]) -> int:
        self._call_gate(index, 0)
        self.emit(b"\x74\x01\xc3")  # jz over the ret
        return len(self.code)

    def fallback(self, site: Insn, moved: bool) -> None:
        self._call_gate(AT_FALLBACK, 128 * self.wide)  # compilers keep no flags across a syscall
        if moved:
            self.emit(bytes([0x75, len(site.raw)]))
        else:
            self._towards(b"\x0f\x85", site.after)

    def jump_to_vdso(self, pc: int) -> None:
        self._towards(b"\xe9", pc)

    def jump_from_vdso(self, pc: int, target: int) -> None:
        self.emit(b"\xe9")
        self.relocated(struct.pack("<i", target - (pc - self.source.start) - 5), RelocationForm.BITS_32, -1, 1)


def _words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


def _branch(distance: int, opcode: int = 0x14000000) -> int:
    return opcode | distance >> 2 & 0x3FFFFFF


class AArch64Thunks(Thunks):
    jump_size = 4
    landing_pads = ("bti", "paciasp", "pacibsp")
    syscall = _words(0xD4000001)
    _PUSH, _POP, _RET, _CBZ_X16 = 0xA9BF7BF0, 0xA8C17BF0, 0xD65F03C0, 0xB4000010  # the pair is x16 and x30

    def can_move(self, insn: Insn) -> bool:
        is_literal = int.from_bytes(insn.raw, "little") & 0x3B000000 == 0x18000000
        return insn.flow != CALL and insn.mnemonic != RAW and not is_literal

    def move(self, insn: Insn) -> None:
        word = int.from_bytes(insn.raw, "little")
        if insn.mnemonic in ("adr", "adrp"):
            self.emit(_words(0x58000040 | word & 31, _branch(12)))  # load the literal, and step over it
            address = int(insn.ops[1].lstrip("#"), 0) - self.source.start
            self.relocated(struct.pack("<Q", address % 2**64), RelocationForm.BITS_64, 1, 0)
        elif insn.target is None:
            self.emit(insn.raw)
        else:
            if insn.flow == BRANCH:
                field = 0x3FFF if insn.mnemonic.startswith("tb") else 0x7FFFF
                self.emit(_words(word & ~(field << 5) | 2 << 5, _branch(8)))
            self.jump_to_vdso(insn.target)

    def _call_gate(self, index: int, when_made: int) -> None:
        """`when_made` is how many instructions follow for the case that the gate made the call."""
        self.emit(_words(self._PUSH, 0xD2800010 | index << 5))
        self.emit(
            _words(_branch(self.gate - len(self.code), 0x94000000), self._CBZ_X16 | (when_made + 2) << 5, self._POP)
        )

    def entry(self, index: int, kept: list[Insn]) -> int:
        signs = [int.from_bytes(insn.raw, "little") for insn in kept if insn.mnemonic.startswith("pac")]
        self.emit(_words(*(sign | 0x80 for sign in signs)))  # the matching aut, which undoes it
        self._call_gate(index, 1)
        self.emit(_words(self._RET, self._POP))
        real = len(self.code)
        self.emit(_words(*signs))
        return real

    def fallback(self, site: Insn, moved: bool) -> None:
        self._call_gate(AT_FALLBACK, 1)
        self.jump_to_vdso(site.after)
        self.emit(_words(self._POP))

    def jump_to_vdso(self, pc: int) -> None:
        self.relocated(_words(_branch(pc - self.source.start - len(self.code))), RelocationForm.AARCH64_BRANCH, 1, -1)

    def jump_from_vdso(self, pc: int, target: int) -> None:
        self.relocated(_words(_branch(target - (pc - self.source.start))), RelocationForm.AARCH64_BRANCH, -1, 1)


THUNKS: dict[str, type[Thunks]] = {"x86_64": X86Thunks, "i386": X86Thunks, "aarch64": AArch64Thunks}
