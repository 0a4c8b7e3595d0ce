"""The memory that an instruction was about to touch, from a thread's registers."""

import re
from typing import NamedTuple

from vdsoscope.arch.base import Insn, immediate, signed
from vdsoscope.arch.x86 import memory_terms, register_named

_WIDEST = 64  # bytes that one instruction moves
_TAG_BITS = 56  # aarch64 ignores the byte above, and leaves it out of a fault's address


class Access(NamedTuple):
    address: int
    registers: tuple[str, ...]  # that it is computed from

    def covers(self, fault: int) -> bool:
        return (fault - self.address) % (1 << _TAG_BITS) < _WIDEST


def _x86_operand(insn: Insn, operand: str, registers: dict[str, int]) -> Access | None:
    terms, address = memory_terms(operand)
    used = []
    for term in terms:
        name, _, scale = term.partition("*")
        if name == "rip":
            address += registers["pc"] + len(insn.raw)
        elif register := register_named(name):
            address += registers[register[0]] * int(scale or 1)
            used.append(register[0])
        else:
            return None
    return Access(address, tuple(used))


def _x86(insn: Insn, registers: dict[str, int], word: int) -> list[Access | None]:
    if insn.mnemonic in ("lea", "nop"):
        return []
    found = [_x86_operand(insn, op, registers) for op in insn.ops if "[" in op and not re.search("[fg]s:", op)]
    if insn.mnemonic in ("push", "call"):
        found.append(Access(registers["sp"] - word, ("sp",)))
    elif insn.mnemonic in ("pop", "ret"):
        found.append(Access(registers["sp"], ("sp",)))
    return found


def _aarch64(insn: Insn, registers: dict[str, int]) -> Access | None:
    if insn.mnemonic.startswith("ldr") and (literal := immediate(insn.ops[-1])) and "[" not in insn.operands:
        return Access(registers["pc"] + literal - insn.pc, ())
    operand = next((op for op in insn.ops if op.startswith("[")), "")
    base, index, extension = [*operand.strip("[]!").split(", "), "", ""][:3]
    if base not in registers:
        return None
    if not index or immediate(index) is not None:
        return Access(registers[base] + (immediate(index) or 0), (base,))
    value = registers.get("x" + index[1:], 0)
    if index.startswith("w"):
        value = signed(value, 32) if extension.startswith("sxtw") else value & 0xFFFFFFFF
    shift = immediate(extension.partition(" ")[2]) or 0
    return Access(registers[base] + (value << shift), (base,))


def accesses_of(abi: str, insn: Insn, registers: dict[str, int]) -> list[Access]:
    word = 4 if abi == "i386" else 8
    found = [_aarch64(insn, registers)] if abi == "aarch64" else _x86(insn, registers, word)
    return [each._replace(address=each.address % (1 << 8 * word)) for each in found if each]
