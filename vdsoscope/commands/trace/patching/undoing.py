"""How to take back the first instructions of a window, so that a thread can start the window again.

A register that those instructions write before they read it needs nothing: starting again writes it again. One that
they have read must come back from wherever they have kept it.
"""

import re
from dataclasses import dataclass, field

from vdsoscope._native.protocol import MOST_ASSIGNMENTS, Assignment
from vdsoscope.arch.base import BRANCH, CALL, Insn, immediate
from vdsoscope.arch.x86 import register_named
from vdsoscope.image.flow import Code

# In the order of their numbers in an instruction.
_NUMBERED = ("ax", "cx", "dx", "bx", "sp", "bp", "si", "di", *(f"r{n}" for n in range(8, 16)))
STACK_POINTER = _NUMBERED.index("sp")
_FLAGS = "flags"
_LOADS = ("mov", "movabs", "movzx", "movsx", "movsxd", "lea")


def pc_register(source: Code, call: Insn) -> int | None:
    """For a call to __x86.get_pc_thunk, the register that gets the return address."""
    start = (call.target or 0) - source.start
    body = source.data[start : start + 4]
    return body[1] >> 3 if len(body) == 4 and body[::2] + body[3:] == b"\x8b\x24\xc3" else None


def _registers_in(operands: list[str]) -> set[str]:
    return {found[0] for word in re.findall(r"\w+", " ".join(operands)) if (found := register_named(word))}


@dataclass
class _History:
    source: Code
    depth: int = 0  # bytes pushed
    read: set[str] = field(default_factory=set)  # while they had their first values
    written: set[str] = field(default_factory=set)
    kept: dict[str, str | int] = field(default_factory=dict)  # a first value: in a register, or at a depth

    def _read(self, registers: set[str]) -> None:
        self.read |= registers - self.written

    def _write(self, register: str) -> None:
        self.written.add(register)
        self.kept = {first: home for first, home in self.kept.items() if home != register}

    def _load(self, insn: Insn) -> bool:
        target, origin = register_named(insn.ops[0]), register_named(insn.ops[1])
        if not target or target[0] == "sp" or target[1] < 4:
            return False
        is_first_value = origin is not None and origin[0] not in self.written
        is_whole = origin is not None and origin[1] == target[1] == self.source.arch.word
        # Widening a register in its place loses only bits that nothing has read.
        is_widened = origin is not None and origin[0] == target[0] and target[0] not in self.read
        self._read(_registers_in(insn.ops[1:]))
        self._write(target[0])
        if origin and is_first_value and (is_whole or is_widened):
            self.kept.setdefault(origin[0], target[0])
        return True

    def follow(self, insn: Insn) -> bool:
        """False if the instruction does something that is not understood here."""
        name, operands, word = insn.mnemonic, insn.ops, self.source.arch.word
        first = register_named(operands[0]) if operands else None
        if name in _LOADS:
            return self._load(insn)
        if name == "push" and first and first[1] == word:
            self.depth += word
            if first[0] not in self.written:
                self.kept[first[0]] = self.depth
            self._read({first[0]})
        elif name in ("cmp", "test"):
            self._read(_registers_in(operands))
            self._write(_FLAGS)
        elif name == "xor" and first and first[1] >= 4 and operands[0] == operands[1]:
            self._write(first[0])
            self._write(_FLAGS)
        elif name == "sub" and first == ("sp", word) and (size := immediate(operands[1])):
            self.depth += size
            self._write(_FLAGS)
        elif insn.flow == CALL and insn.target == insn.after:
            self.depth += word
        elif insn.flow == CALL and (register := pc_register(self.source, insn)) is not None:
            self._write(_NUMBERED[register])
        elif insn.flow == BRANCH:
            self._read({_FLAGS})
        else:
            return name == "nop"
        return True


def undo_x86(source: Code, done: list[Insn], also_pushed: int = 0) -> list[Assignment] | None:
    """None if there is no way back."""
    history = _History(source)
    if not all(map(history.follow, done)):
        return None
    depth = history.depth + also_pushed
    assignments = [Assignment(target=STACK_POINTER, source=STACK_POINTER, offset=depth)]
    for name in sorted(history.read & history.written):
        home = history.kept.get(name)
        if home is None:
            return None
        if isinstance(home, str):
            assignments.append(Assignment(target=_NUMBERED.index(name), source=_NUMBERED.index(home)))
        else:
            assignments.append(
                Assignment(target=_NUMBERED.index(name), source=STACK_POINTER, is_load=True, offset=depth - home)
            )
    return assignments if len(assignments) <= MOST_ASSIGNMENTS else None
