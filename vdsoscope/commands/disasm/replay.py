"""Turn a recording's registers into instructions, each with what it read and made."""

import re
from typing import NamedTuple

from vdsoscope.arch.base import BRANCH, Insn, signed, syscall_names
from vdsoscope.commands.disasm.operands import Access, Effect, Machine, Registers, machine_of
from vdsoscope.host.stepping import Recording
from vdsoscope.image.vdso import Vdso

_LONGEST_INSTRUCTION = 16


class Read(NamedTuple):
    """Of the kernel's data."""

    offset: int  # from the image, so negative
    size: int
    value: int


class Executed(NamedTuple):
    insn: Insn
    value: int | None
    reads: tuple[Read, ...]
    stores: tuple[Access, ...]
    taken: bool | None  # None unless it is a conditional branch
    syscall: str | None
    compares: bool


class _Secrets:
    """Which registers may hold getrandom's key or output: all that derives from the process's memory or a vector."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.slots: set[int] = set()

    def _is_public(self, word: str) -> bool:
        register = self.machine.registers.get(word)
        return register.slot not in self.slots if register else not re.fullmatch(r"([xyz]mm|[vqdshb])\d+", word)

    def allow(self, insn: Insn, effect: Effect, reads_data: bool, before: Registers, after: Registers) -> bool:
        """Follow one instruction, and say whether its value may be shown."""
        sources = insn.ops[1:] if effect.replaces else insn.ops
        words = re.findall(r"\w+", " ".join(sources))
        loads = "[" in " ".join(sources) and insn.mnemonic != "lea" and not any(a.stored for a in effect.accesses)
        implicit = len(insn.ops) < 2 and insn.mnemonic not in ("push", "inc", "dec")  # such as pop and mul
        public = not implicit and (reads_data or not loads) and all(map(self._is_public, words))
        if not public:
            self.slots |= {slot for slot, old in enumerate(before) if old != after[slot]}
            self.slots |= {effect.target.slot} if effect.target else set()
            self.slots -= {self.machine.pc, self.machine.sp}
        elif effect.target and effect.target.bits >= 32:
            self.slots.discard(effect.target.slot)
        return public


def data_at(data: bytes, offset: int, size: int) -> int:
    start = len(data) + offset
    return int.from_bytes(data[start : start + size], "little")


def returned(vdso: Vdso, recording: Recording, bits: int) -> int:
    machine = machine_of(vdso.abi)
    return signed(machine.value(machine.result, recording.stops[-1]) or 0, bits)


def replay(vdso: Vdso, recording: Recording, secret: bool) -> list[Executed] | None:
    """None if the kernel changed anything that the call read, as it has whenever a seqlock is retried."""
    machine = machine_of(vdso.abi)
    secrets = _Secrets(machine)
    decoded: dict[int, Insn] = {}
    path = []
    for before, after in zip(recording.stops, recording.stops[1:], strict=False):
        pc = before[machine.pc]
        image = recording.image if 0 <= pc - recording.image < len(vdso.data) else recording.vdso
        if pc not in decoded:
            address = pc - image + vdso.base
            decoded[pc] = vdso.arch.decode(vdso.code(address, _LONGEST_INSTRUCTION), address)
        insn = decoded[pc]
        effect = machine.effect(insn, before, after)
        reads = tuple(
            Read(offset, access.size, data_at(recording.data_before, offset, access.size))
            for access in effect.accesses
            if -len(recording.data_before) <= (offset := access.address - image) < 0
        )
        if any(data_at(recording.data_after, read.offset, read.size) != read.value for read in reads):
            return None
        value, syscall = effect.value, None
        stores = tuple(access for access in effect.accesses if access.stored)
        if secret and not secrets.allow(insn, effect, bool(reads), before, after):
            value, stores = None, ()
        if insn.entry:
            number = machine.value(machine.number, before) or 0
            syscall = syscall_names(vdso.arch.syscall_table(insn)).get(number, str(number))
            value = signed(machine.value(machine.result, after) or 0, 8 * vdso.arch.word)
        taken = after[machine.pc] != pc + len(insn.raw) if insn.flow == BRANCH else None
        path.append(Executed(insn, reads[0].value if reads else value, reads, stores, taken, syscall, effect.compares))
    return path
