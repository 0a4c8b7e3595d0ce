"""Run the call frame instructions of one .eh_frame entry, up to one address.

pyelftools takes about a millisecond to decode an entry, and calls go unattributed while the hook waits for its rules.
This takes a twentieth of that, since it stops at the address and keeps only one row. A test compares the two.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from vdsoscope.image.elf import Damaged, Elf

_WHAT = "an unwind entry"
_LONGEST_ENTRY = 1 << 20  # bytes
_FIELD = 4  # an entry starts with two such: its length, and in an FDE the distance back to its CIE
_LONGEST_NUMBER = 10  # bytes of a LEB128
_SIZES_OF_POINTERS = {2: 2, 3: 4, 4: 8}  # by the low three bits of an encoding, where 0 is the size of a word

# The top two bits of these hold the opcode, and the rest an operand.
_ADVANCE, _OFFSET, _RESTORE = 1, 2, 3
_SIZES_OF_ADVANCES = {0x02: 1, 0x03: 2, 0x04: 4}
_OFFSET_EXTENDED, _RESTORE_EXTENDED, _UNDEFINED, _SAME_VALUE, _REGISTER, _REMEMBER_STATE, _RESTORE_STATE = range(5, 12)
_DEF_CFA, _DEF_CFA_REGISTER, _DEF_CFA_OFFSET, _DEF_CFA_EXPRESSION, _EXPRESSION, _OFFSET_EXTENDED_SF = range(12, 18)
_DEF_CFA_SF, _DEF_CFA_OFFSET_SF, _VAL_OFFSET, _VAL_OFFSET_SF, _VAL_EXPRESSION = range(18, 23)
_NOP, _NEGATE_RA_STATE, _GNU_ARGS_SIZE = 0x00, 0x2D, 0x2E


class Saved(NamedTuple):
    """Where a register of the caller is. If no member says so, it is somewhere that a stack walk cannot follow."""

    offset: int | None = None  # in memory, this far from the CFA
    expression: bytes | None = None  # in memory, at the address that this gives
    is_undefined: bool = False


class Cfa(NamedTuple):
    """The caller's stack pointer: a register plus an offset, or else what the expression gives."""

    register: int | None = None
    offset: int = 0
    expression: bytes | None = None


@dataclass
class Row:
    is_signal_frame: bool
    cfa: Cfa = field(default_factory=Cfa)
    registers: dict[int, Saved] = field(default_factory=dict)


class _Reader:
    def __init__(self, file: Elf, address: int) -> None:
        self._file = file
        self._data = file.at(address, _FIELD, _WHAT)
        self._at = 0
        length = self.integer(_FIELD)
        if not _FIELD <= length <= _LONGEST_ENTRY:
            raise Damaged(f"{_WHAT} has an invalid length")
        self._data = file.at(address, _FIELD + length, _WHAT)

    @property
    def has_more(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        self._at += size
        if self._at > len(self._data):
            raise Damaged(f"{_WHAT} is cut short")
        return self._data[self._at - size : self._at]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), self._file.endian)

    def number(self, is_signed: bool = False) -> int:
        """A LEB128."""
        value = 0
        for shift in range(0, 7 * _LONGEST_NUMBER, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) if is_signed and byte & 0x40 else value
        raise Damaged(f"{_WHAT} has a number that is too long")

    def block(self) -> bytes:
        return self.take(self.number())

    def text(self) -> bytes:
        return b"".join(iter(lambda: self.take(1), b"\0"))


def _size_of_pointer(encoding: int, file: Elf) -> int:
    if encoding & 7 and encoding & 7 not in _SIZES_OF_POINTERS:
        raise Damaged(f"{_WHAT} has a pointer of an unknown size")
    return _SIZES_OF_POINTERS.get(encoding & 7, file.word)


def _encoding_of_addresses(augmentation: bytes, data: bytes, file: Elf) -> int:
    """The letters after the "z" each have their data, in order."""
    for letter in augmentation[1:].decode("latin-1"):
        if letter in "RPL" and not data:
            raise Damaged(f"{_WHAT} is cut short")
        if letter == "R":
            return data[0]
        if letter == "P":
            data = data[1 + _size_of_pointer(data[0], file) :]
        elif letter == "L":
            data = data[1:]
    return 0


class _Machine:
    def __init__(self, cie: _Reader, file: Elf) -> None:
        cie.take(_FIELD)
        version, augmentation = cie.integer(1), cie.text()
        self._code_unit, self._data_unit = cie.number(), cie.number(is_signed=True)
        _ = cie.integer(1) if version == 1 else cie.number()  # the return address's register, which the ABI fixes
        self.has_augmentation_data = augmentation.startswith(b"z")
        encoding = _encoding_of_addresses(augmentation, cie.block(), file) if self.has_augmentation_data else 0
        self.size_of_address = _size_of_pointer(encoding, file)
        self.row = Row(is_signal_frame=b"S" in augmentation)
        self._remembered: list[tuple[Cfa, dict[int, Saved]]] = []
        self._initial: dict[int, Saved] = {}
        self.run(cie, 0)
        self._initial = dict(self.row.registers)

    def run(self, code: _Reader, distance: int) -> None:
        """Stop before the row that lies further than `distance` from the function's start."""
        while code.has_more and distance >= 0:
            (opcode,) = code.take(1)
            kind, operand = opcode >> 6, opcode & 0x3F
            if kind == _ADVANCE:
                distance -= operand * self._code_unit
            elif kind == _OFFSET:
                self.row.registers[operand] = Saved(offset=code.number() * self._data_unit)
            elif kind == _RESTORE:
                self._restore(operand)
            elif opcode in _SIZES_OF_ADVANCES:
                distance -= code.integer(_SIZES_OF_ADVANCES[opcode]) * self._code_unit
            elif not self._change_cfa(opcode, code) and not self._change_state(opcode, code):
                self._change_register(opcode, code.number(), code)

    def _restore(self, register: int) -> None:
        self.row.registers.pop(register, None)
        if register in self._initial:
            self.row.registers[register] = self._initial[register]

    def _change_cfa(self, opcode: int, code: _Reader) -> bool:
        row = self.row
        if opcode == _DEF_CFA:
            row.cfa = Cfa(code.number(), code.number())
        elif opcode == _DEF_CFA_SF:
            row.cfa = Cfa(code.number(), code.number(is_signed=True) * self._data_unit)
        elif opcode == _DEF_CFA_REGISTER:
            row.cfa = Cfa(code.number(), row.cfa.offset)
        elif opcode == _DEF_CFA_OFFSET:
            row.cfa = Cfa(row.cfa.register, code.number())
        elif opcode == _DEF_CFA_OFFSET_SF:
            row.cfa = Cfa(row.cfa.register, code.number(is_signed=True) * self._data_unit)
        elif opcode == _DEF_CFA_EXPRESSION:
            row.cfa = Cfa(offset=row.cfa.offset, expression=code.block())
        else:
            return False
        return True

    def _change_state(self, opcode: int, code: _Reader) -> bool:
        if opcode == _REMEMBER_STATE:
            self._remembered.append((self.row.cfa, dict(self.row.registers)))
        elif opcode == _RESTORE_STATE and self._remembered:
            self.row.cfa, self.row.registers = self._remembered.pop()
        elif opcode == _GNU_ARGS_SIZE:
            code.number()  # it matters only to an exception's landing pad
        else:
            return opcode in (_NOP, _NEGATE_RA_STATE)  # a walk strips every return address of its signature
        return True

    def _change_register(self, opcode: int, register: int, code: _Reader) -> None:
        registers = self.row.registers
        if opcode in (_OFFSET_EXTENDED, _OFFSET_EXTENDED_SF):
            registers[register] = Saved(offset=code.number(opcode == _OFFSET_EXTENDED_SF) * self._data_unit)
        elif opcode == _EXPRESSION:
            registers[register] = Saved(expression=code.block())
        elif opcode == _RESTORE_EXTENDED:
            self._restore(register)
        elif opcode in (_UNDEFINED, _SAME_VALUE):
            registers[register] = Saved(is_undefined=opcode == _UNDEFINED)
        elif opcode in (_REGISTER, _VAL_OFFSET, _VAL_OFFSET_SF, _VAL_EXPRESSION):
            _ = code.block() if opcode == _VAL_EXPRESSION else code.number()
            registers[register] = Saved()
        else:
            raise Damaged(f"{_WHAT} has the unknown instruction {opcode:#x}")


def row_at(file: Elf, entry: int, distance: int) -> Row:
    """The row of the FDE at the address `entry`, for the instruction that lies `distance` bytes into its function."""
    fde = _Reader(file, entry)
    machine = _Machine(_Reader(file, entry + _FIELD - fde.integer(_FIELD)), file)
    fde.take(2 * machine.size_of_address)  # the function's start and size
    if machine.has_augmentation_data:
        fde.block()
    machine.run(fde, distance)
    return machine.row
