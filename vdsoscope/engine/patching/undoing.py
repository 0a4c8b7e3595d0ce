"""How to take back the first instructions of a window, so that a thread can start the window again.

A register that those instructions write before they read it needs nothing: starting again writes it again. One whose
first value matters must come back from wherever they have kept it.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from vdsoscope._native.protocol import COUNTER_NOTE_DEPTH, MOST_ASSIGNMENTS, Assignment
from vdsoscope.arch.base import BRANCH, Insn, immediate
from vdsoscope.arch.x86 import memory_terms, register_named

# In the order of their numbers in an instruction.
_NUMBERED = ("ax", "cx", "dx", "bx", "sp", "bp", "si", "di", *(f"r{n}" for n in range(8, 16)))
STACK_POINTER = _NUMBERED.index("sp")
_FLAGS = "flags"
_LOADS = ("mov", "movabs", "movzx", "movsx", "movsxd", "lea")
_COMPARISONS = ("cmp", "test", "bt")
_ARITHMETIC = ("add", "sub", "and", "or", "xor", "shl", "shr", "sar", "inc", "dec", "neg", "not")


class _First(NamedTuple):
    """What a register held at the window's start."""

    register: str


@dataclass(frozen=True)
class _Stack:
    """An address, by its distance from the stack pointer at the window's start."""

    offset: int


_Value = _First | _Stack | None


def _registers_in(operands: list[str]) -> set[str]:
    return {found[0] for word in re.findall(r"\w+", " ".join(operands)) if (found := register_named(word))}


def _assignment(target: str, source: str, offset: int = 0, is_load: bool = False) -> Assignment:
    return Assignment(target=_NUMBERED.index(target), source=_NUMBERED.index(source), offset=offset, is_load=is_load)


@dataclass
class _History:
    word: int  # its size
    read: set[str] = field(default_factory=set)  # while they had their first values
    written: dict[str, _Value] = field(default_factory=lambda: {"sp": _Stack(0)})
    stored: dict[int, _Value] = field(default_factory=dict)  # words on the stack, by their offset

    def _value_of(self, operand: str) -> _Value:
        register = register_named(operand)
        if register is None or register[1] != self.word:
            return None
        return self.written.get(register[0], _First(register[0]))

    def _stack_address(self, operand: str) -> _Stack | None:
        registers, displacement = memory_terms(operand)
        base = self._value_of(registers[0]) if len(registers) == 1 else None
        return _Stack(base.offset + displacement) if isinstance(base, _Stack) else None

    def _read(self, registers: set[str]) -> None:
        self.read |= registers - self.written.keys()

    def _store(self, address: _Value, value: _Value) -> bool:
        """Only the function's own part of the stack can be written twice without harm."""
        if not isinstance(address, _Stack) or not -COUNTER_NOTE_DEPTH <= address.offset < 0:
            return False
        self.stored = {at: kept for at, kept in self.stored.items() if abs(at - address.offset) >= self.word}
        self.stored[address.offset] = value
        return True

    def push(self, value: _Value, size: int) -> bool:
        top = self.written["sp"]
        self.written["sp"] = _Stack(top.offset - size) if isinstance(top, _Stack) else None
        return self._store(self.written["sp"], value)

    def _load(self, insn: Insn) -> bool:
        destination, origin = insn.ops
        target, given = register_named(destination), register_named(origin)
        is_copy = insn.mnemonic == "mov"
        if target is None:
            self._read(_registers_in(insn.ops))
            return is_copy and self._store(self._stack_address(destination), self._value_of(origin))
        if "[" in origin and (address := self._stack_address(origin)) and address.offset < 0:
            return False  # a later store could change what a second run reads here
        value = self._value_of(origin) if is_copy and target[1] == self.word else None
        # Widening a register in its place loses only bits that nothing has read.
        if given and given[0] == target[0] and given[1] >= 4 and target[0] not in {*self.read, *self.written}:
            value = _First(target[0])
        self._read(_registers_in([origin]))
        self.written[target[0]] = value
        return target[0] != "sp" and target[1] >= 4

    def _calculate(self, insn: Insn) -> bool:
        target = register_named(insn.ops[0])
        if target is None:
            return False
        if not (insn.mnemonic == "xor" and target[1] >= 4 and insn.ops[0] == insn.ops[1]):
            self._read(_registers_in(insn.ops))
        before, size = self._value_of(insn.ops[0]), immediate(insn.ops[-1])
        if insn.mnemonic == "sub" and isinstance(before, _Stack) and size is not None:
            self.written[target[0]] = _Stack(before.offset - size)
        else:
            self.written[target[0]] = None
        self.written[_FLAGS] = None
        return True

    def follow(self, insn: Insn) -> bool:
        """False if the instruction does something that is not understood here."""
        name = insn.mnemonic
        if name in _LOADS:
            return self._load(insn)
        if name in _ARITHMETIC:
            return self._calculate(insn)
        if name == "push" and (register := register_named(insn.ops[0])) and register[1] == self.word:
            self._read({register[0]})
            return self.push(self._value_of(insn.ops[0]), self.word)
        if name in _COMPARISONS:
            self._read(_registers_in(insn.ops))
            self.written[_FLAGS] = None
        elif insn.flow == BRANCH:
            self._read({_FLAGS})
        else:
            return name == "nop"
        return True

    def _find_the_stack(self) -> tuple[list[Assignment], int] | None:
        """Give the stack pointer a known offset, if it has lost its own by being aligned."""
        if isinstance(top := self.written["sp"], _Stack):
            return [], top.offset
        lowest = min([0, *self.stored])
        for register, value in self.written.items():
            if isinstance(value, _Stack):
                return [_assignment("sp", register, lowest - value.offset)], lowest
        return None

    def way_back(self, needed: Collection[str]) -> list[Assignment] | None:
        lost = sorted(
            name for name in {*self.read, *needed} - {"sp"} if self.written.get(name, _First(name)) != _First(name)
        )
        if (found := self._find_the_stack()) is None:
            return None
        assignments, top = found
        slots = {value.register: at for at, value in self.stored.items() if isinstance(value, _First)}
        holders = {value.register: name for name, value in self.written.items() if isinstance(value, _First)}
        copied = [name for name in lost if name not in slots]
        while copied:
            # A register is restored only after it has given up the value that it holds for another.
            in_use = {holders.get(name) for name in copied}
            name = next((each for each in copied if each in holders and each not in in_use), None)
            if name is None:
                return None
            assignments.append(_assignment(name, holders[name]))
            copied.remove(name)
        assignments += [_assignment(name, "sp", slots[name] - top, is_load=True) for name in lost if name in slots]
        if top:
            assignments.append(_assignment("sp", "sp", -top))
        return assignments if len(assignments) <= MOST_ASSIGNMENTS else None


def undo_x86(
    word: int, done: list[Insn], needed: Collection[str] = (), also_pushed: int = 0
) -> list[Assignment] | None:
    """The assignments, in order; None if there is no way back. `needed` matter even if they have not been read yet."""
    history = _History(word)
    if not all(map(history.follow, done)) or (also_pushed and not history.push(None, also_pushed)):
        return None
    return history.way_back(needed)
