"""Go's own table of functions, which even a stripped program keeps. Go 1.16 and later."""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.image.elf import Damaged, Elf, name_at

_HEADER = re.compile(rb"([\xfa\xf0\xf1])\xff\xff\xff\0\0[\x01\x04][\x04\x08]")
_MAX_FUNCTIONS = 1 << 21
_MAX_TABLE = 1 << 16


class GoFunction(NamedTuple):
    start: int
    end: int
    record: int  # in the file


class GoTable:
    def __init__(self, file: Elf, at: int) -> None:
        self.file = file
        version, self.quantum = file.data[at], file.data[at + 6]
        modern = version != 0xFA  # from 1.18, entries are offsets from the start of the text
        count, _, *words = file.unpack(f"{8 if modern else 7}W", at + 8, "Go's table")
        text = file.section(".text")
        self.text = (words.pop(0) or (text.address if text else 0)) if modern else 0
        self.names, self.units, self.files, self.tables, functions = (at + offset for offset in words)
        if count > _MAX_FUNCTIONS:
            raise Damaged("Go's table is too long")
        rows = list(file.table("II" if modern else "WW", functions, count + 1, "Go's table"))
        self.entry_size = 4 if modern else file.word
        self.functions = [
            GoFunction(self.text + start, self.text + end, functions + record)
            for (start, record), (end, _) in itertools.pairwise(rows)
        ]

    def function_at(self, pc: int) -> GoFunction | None:
        at = bisect.bisect(self.functions, pc, key=lambda function: function.start) - 1
        return self.functions[at] if at >= 0 and pc < self.functions[at].end else None

    def _field(self, function: GoFunction, index: int) -> int:
        return int(self.file.unpack("I", function.record + self.entry_size + 4 * index, "a Go function")[0])

    def _string(self, at: int) -> str:
        return name_at(self.file.data[at : at + 512], 0)

    def name(self, function: GoFunction) -> str:
        return self._string(self.names + self._field(function, 0))

    def named(self, name: str) -> GoFunction | None:
        offset = self.file.data.find(b"\0" + name.encode() + b"\0", self.names - 1, self.units) + 1 - self.names
        return next((f for f in self.functions if self._field(f, 0) == offset), None) if offset >= 0 else None

    def _value(self, function: GoFunction, field: int, pc: int) -> int | None:
        """A table is pairs of varints: a change of the value, and for how many instructions it then holds."""
        if not (offset := self._field(function, field)):
            return None
        numbers = _varints(self.file.data[self.tables + offset : self.tables + offset + _MAX_TABLE])
        value, end = -1, function.start
        for change, length in zip(numbers, numbers, strict=False):
            if not change and end != function.start:
                break
            value += -(change + 1 >> 1) if change & 1 else change >> 1
            end += length * self.quantum
            if pc < end:
                return value
        return None

    def frame_size(self, function: GoFunction, pc: int) -> int | None:
        return self._value(function, 3, pc)

    def place(self, function: GoFunction, pc: int) -> tuple[str, int] | None:
        index, line = self._value(function, 4, pc), self._value(function, 5, pc)
        if index is None or line is None or index < 0:
            return None
        (offset,) = self.file.unpack("I", self.units + 4 * (self._field(function, 7) + index), "Go's files")
        return self._string(self.files + offset), line


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128 or shift > 35:
            yield value
            value = shift = 0


def is_go(file: Elf) -> bool:
    if file.sections:
        return any(section.name.endswith(("gopclntab", "go.buildinfo", "go.buildid")) for section in file.sections)
    return file.data.find(b"\xff Go buildinf:") >= 0


def go_table(file: Elf) -> GoTable | None:
    section = next((s for s in file.sections if s.name.endswith("gopclntab")), None)
    for _, found in zip(range(16), _HEADER.finditer(file.data, section.offset if section else 0), strict=False):
        try:
            if (table := GoTable(file, found.start())).functions:
                return table
        except Damaged:
            continue
    return None
