"""What an instruction read and made, from its operands and the registers on either side of it."""

import re
from typing import NamedTuple

from vdsoscope.arch.base import NEXT, Insn, immediate, signed

Registers = tuple[int, ...]  # NT_PRSTATUS


class Register(NamedTuple):
    slot: int
    bits: int
    shift: int = 0


class Access(NamedTuple):
    address: int
    size: int
    stored: bool
    value: int | None = None  # of a store, if it is known


class Effect(NamedTuple):
    value: int | None = None
    accesses: tuple[Access, ...] = ()
    target: Register | None = None  # that `value` was put in
    replaces: bool = False  # the target's old value plays no part
    compares: bool = False  # it only sets flags or branches, and `value` is its first operand


class Machine:
    """The registers of an ABI."""

    def __init__(self, registers: dict[str, Register], pc: int, result: str, number: str) -> None:
        self.registers, self.pc = registers, pc
        self.sp = registers["sp"].slot
        self.result, self.number = result, number  # the registers of a syscall

    def value(self, operand: str, registers: Registers) -> int | None:
        """Of a general register or a constant."""
        if found := self.registers.get(operand):
            return registers[found.slot] >> found.shift & (1 << found.bits) - 1
        return 0 if operand in ("xzr", "wzr") else immediate(operand)

    def effect(self, insn: Insn, before: Registers, after: Registers) -> Effect:
        raise NotImplementedError


class X86(Machine):
    _SIZES = (("byte", 1), ("word", 2), ("dword", 4), ("qword", 8), ("xmmword", 16))

    def __init__(self, order: str, bits: int) -> None:
        slots = {name: slot for slot, name in enumerate(order.split())}
        registers: dict[str, Register] = {}
        for name, slot in slots.items():
            if name[0] == "r":
                names = {name: 64, f"{name}d": 32, f"{name}w": 16, f"{name}b": 8}
            else:
                names = {f"r{name}": 64, f"e{name}": 32, name: 16, f"{name.removesuffix('x')}l": 8}
            registers |= {each: Register(slot, width) for each, width in names.items()}
        registers |= {f"{letter}h": Register(slots[f"{letter}x"], 8, 8) for letter in "abcd"}
        super().__init__(registers, slots["ip"], "rax" if bits == 64 else "eax", "eax")
        self.mask = (1 << bits) - 1

    def _access(self, insn: Insn, operand: str, before: Registers) -> Access | None:
        match = re.fullmatch(r"(\w+) ptr (?:[de]s:)?\[(.*)\]", operand)
        if not match or not (size := dict(self._SIZES).get(match[1])):
            return None
        address = 0
        for term in match[2].replace(" - ", " + -").split(" + "):
            name, _, scale = term.partition("*")
            if (value := self.value(name, before)) is None:
                return None
            address += (value + len(insn.raw) * (name == "rip")) * int(scale or 1)
        return Access(address & self.mask, size, stored=False)

    def effect(self, insn: Insn, before: Registers, after: Registers) -> Effect:
        name, ops = insn.mnemonic, insn.ops
        if name in ("rdtsc", "rdtscp") or (name in ("mul", "imul") and len(ops) == 1):
            wide = name.endswith("mul") and ops[0].startswith(("qword", "r")) and not ops[0].endswith("d")
            high, low = (self.value(each, after) or 0 for each in (("rdx", "rax") if wide else ("edx", "eax")))
            factor = self._access(insn, ops[0], before) if ops else None
            return Effect(high << (64 if wide else 32) | low, (factor,) if factor else ())
        if insn.flow != NEXT or not ops or name == "nop":
            return Effect()
        accesses = tuple(filter(None, (self._access(insn, op, before) for op in ops if name != "lea")))
        if name in ("cmp", "test", "bt", "push"):
            return Effect(self.value(ops[0], before), accesses, compares=name != "push")
        if name in ("div", "idiv"):
            return Effect(self.value(self.result, after), accesses)
        if "[" in ops[0]:
            value = self.value(ops[-1], before) if name == "mov" else None
            if value is not None and accesses:
                value &= (1 << 8 * accesses[0].size) - 1
            return Effect(value, tuple(each._replace(stored=True, value=value) for each in accesses[:1]))
        replaces = name.startswith(("mov", "lea")) or (name == "xor" and ops[0] == ops[1])
        target = self.registers.get(ops[0])
        return Effect(self.value(ops[0], after) if target else None, accesses, target, replaces)


class Aarch64(Machine):
    def __init__(self) -> None:
        registers = {f"{letter}{n}": Register(n, bits) for n in range(31) for letter, bits in (("x", 64), ("w", 32))}
        registers |= {"fp": Register(29, 64), "lr": Register(30, 64), "sp": Register(31, 64)}
        super().__init__(registers, 32, "x0", "w8")

    def _address(self, operand: str, before: Registers) -> int:
        base, index, extension = [*operand.strip("[]!").split(", "), "", ""][:3]
        offset = self.value(index, before) or 0
        if extension.startswith("sxtw"):
            offset = signed(offset, 32)
        shift = immediate(extension.partition(" ")[2]) or 0
        return (self.value(base, before) or 0) + (offset << shift) & (1 << 64) - 1

    def _accesses(self, insn: Insn, before: Registers) -> tuple[Access, ...]:
        place = next((n for n, op in enumerate(insn.ops) if op.startswith("[")), None)
        if place is None or not insn.mnemonic.startswith(("ld", "st")):
            return ()
        name, stored = insn.mnemonic, insn.mnemonic.startswith("st")
        size = {"b": 1, "h": 2, "w": 4}.get(name[-1]) or {"w": 4, "s": 4, "q": 16}.get(insn.ops[0][0], 8)
        address = self._address(insn.ops[place], before)
        values = (self.value(op, before) if stored else None for op in insn.ops[:place])
        return tuple(
            Access(address + n * size, size, stored, value and value & (1 << 8 * size) - 1)
            for n, value in enumerate(values)
        )

    def effect(self, insn: Insn, before: Registers, after: Registers) -> Effect:
        name, ops = insn.mnemonic, insn.ops
        if not ops or ops[0].startswith(("{", "#")) or name == "prfm":
            return Effect()
        if name in ("cmp", "cmn", "ccmp", "ccmn", "tst", "cbz", "cbnz", "tbz", "tbnz"):
            return Effect(self.value(ops[0], before), compares=True)
        if insn.flow != NEXT:
            return Effect()
        accesses = self._accesses(insn, before)
        if accesses and accesses[0].stored:
            return Effect(accesses[0].value, accesses)
        target = self.registers.get(ops[0])
        replaces = name != "movk" and not name.startswith("bf")
        return Effect(self.value(ops[0], after) if target else None, accesses, target, replaces)


def machine_of(abi: str) -> Machine:
    if abi == "aarch64":
        return Aarch64()
    if abi == "i386":
        return X86("bx cx dx si di bp ax _ _ _ _ _ ip _ _ sp", 32)
    return X86("r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di _ ip _ _ sp", 64)
