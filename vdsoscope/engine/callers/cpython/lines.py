"""The line of an instruction, from a code object's table in any of CPython's three formats."""

import re
import struct
from collections.abc import Iterator

_Ranges = Iterator[tuple[int, int | None]]  # each its size in bytes of code, and how far it moves the line

_CODE_UNIT = 2  # bytes
_NO_LINE_IN_3_10 = -128
_ENTRY = re.compile(rb"[\x80-\xff][\x00-\x7f]*")
_FIRST_ONE_LINE_FORM, _NO_COLUMNS, _NO_LOCATION = 10, 13, 15
_VARINT_BITS, _VARINT_GOES_ON, _LONGEST_VARINT = 6, 0x40, 6


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("Bb", table[: len(table) & ~1])


def _ranges_of_3_9(table: bytes) -> _Ranges:
    """Its entries say where a line starts, so each one's move belongs to the next range."""
    move = 0
    for size, next_move in _pairs(table):
        yield size, move
        move = next_move
    yield 1 << 32, move


def _ranges_of_3_10(table: bytes) -> _Ranges:
    return ((size, None if move == _NO_LINE_IN_3_10 else move) for size, move in _pairs(table))


def _signed_varint(data: bytes) -> int:
    value = 0
    for index, byte in enumerate(data[:_LONGEST_VARINT]):
        value |= byte % _VARINT_GOES_ON << index * _VARINT_BITS
        if not byte & _VARINT_GOES_ON:
            break
    return -(value >> 1) if value & 1 else value >> 1


def _ranges_since_3_11(table: bytes) -> _Ranges:
    """An entry's first byte is a set bit, four for its form, and three for its length less one."""
    for match in _ENTRY.finditer(table):
        entry = match[0]
        form, size = entry[0] >> 3 & 15, ((entry[0] & 7) + 1) * _CODE_UNIT
        if form == _NO_LOCATION:
            yield size, None
        elif form >= _NO_COLUMNS:
            yield size, _signed_varint(entry[1:])
        else:
            yield size, max(form - _FIRST_ONE_LINE_FORM, 0)


def line_of(minor: int, table: bytes, first_line: int, instruction: int) -> int | None:
    """`instruction` is as a frame has it: in bytes, but in code units in 3.10, and negative before the first."""
    if instruction < 0:
        return first_line
    ranges = {9: _ranges_of_3_9, 10: _ranges_of_3_10}.get(minor, _ranges_since_3_11)
    left, line = instruction * _CODE_UNIT if minor == 10 else instruction, first_line
    for size, move in ranges(table):
        line += move or 0
        left -= size
        if left < 0:
            return line if move is not None and line > 0 else None
    return None
