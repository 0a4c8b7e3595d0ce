"""Go's own table of functions, which even a stripped program keeps. Go 1.16 and later."""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.image.elf import Damaged, Elf, name_at
from vdsoscope.programs.pointers import Pointers

_HEADER = re.compile(rb"([\xfa\xf0\xf1])\xff\xff\xff\0\0[\x01\x04][\x04\x08]")
_MAX_FUNCTIONS = 1 << 21
_MAX_TABLE = 1 << 16
_GO_1_16, _GO_1_18, _GO_1_20 = 0xFA, 0xF0, 0xF1  # the table's first byte, from that release on
# Fields of a function's record, after its entry.
_NAME, _FRAME_SIZES, _FILES, _LINES, _TABLE_COUNT, _UNIT = 0, 3, 4, 5, 6, 7
_INLINE_INDEXES, _INLINE_TREE = 2, 3  # among a function's further tables, and among its data
_NO_DATA = 0xFFFFFFFF
_DEEPEST_INLINING = 200
# Words of the runtime's moduledata.
_MODULE_TEXT = 22
_MODULE_FUNCTION_DATA = {_GO_1_18: 38, _GO_1_20: 40}


class GoFunction(NamedTuple):
    start: int
    end: int
    record: int  # in the file


class GoFrame(NamedTuple):
    function: str
    file: str | None
    line: int | None


class GoTable:
    def __init__(self, file: Elf, at: int) -> None:
        self.file = file
        self.version, self.quantum = file.data[at], file.data[at + 6]
        modern = self.version != _GO_1_16  # from 1.18, entries are offsets from the start of the text
        count, _, *words = file.unpack(f"{8 if modern else 7}W", at + 8, "Go's table")
        stated_text = words.pop(0) if modern else 0
        self.names, self.units, self.files, self.tables, functions = (at + offset for offset in words)
        if count > _MAX_FUNCTIONS:
            raise Damaged("Go's table is too long")
        self.functions_offset = functions  # in the file; their records follow
        self._pointers = Pointers(file)
        self._module = self._find_module(at) if modern else None
        # The table's own word is 0 from 1.26 on, and with cgo other code comes first in .text.
        self.text = self._module_word(_MODULE_TEXT) if self._module else stated_text
        if modern and not self.text:
            raise Damaged("nothing says where Go's code starts")
        rows = list(file.table("II" if modern else "WW", functions, count + 1, "Go's table"))
        self.entry_size = 4 if modern else file.word
        self.functions = [
            GoFunction(self.text + start, self.text + end, functions + record)
            for (start, record), (end, _) in itertools.pairwise(rows)
        ]

    def _find_module(self, at: int) -> int | None:
        """The address of moduledata, which starts with pointers to the table and to its names."""
        table = next((s.address + at - s.offset for s in self.file.loads if 0 <= at - s.offset < s.filesz), None)
        if table is None:
            return None
        names = table + self.names - at
        return next((p for p in self._pointers.to(table) if self._pointers.at(p + self.file.word) == names), None)

    def _module_word(self, index: int) -> int:
        if not self._module:
            raise Damaged("Go's moduledata was not found")
        return self._pointers.at(self._module + index * self.file.word)

    def function_at(self, pc: int) -> GoFunction | None:
        at = bisect.bisect(self.functions, pc, key=lambda function: function.start) - 1
        return self.functions[at] if at >= 0 and pc < self.functions[at].end else None

    def _field(self, function: GoFunction, index: int) -> int:
        return int(self.file.unpack("I", function.record + self.entry_size + 4 * index, "a Go function")[0])

    def _string(self, at: int) -> str:
        return name_at(self.file.data[at : at + 512], 0)

    def name(self, function: GoFunction) -> str:
        return self._string(self.names + self._field(function, _NAME))

    def named(self, name: str) -> GoFunction | None:
        offset = self.file.data.find(b"\0" + name.encode() + b"\0", self.names - 1, self.units) + 1 - self.names
        return next((f for f in self.functions if self._field(f, _NAME) == offset), None) if offset >= 0 else None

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
        return self._value(function, _FRAME_SIZES, pc)

    def place(self, function: GoFunction, pc: int) -> tuple[str, int] | None:
        index, line = self._value(function, _FILES, pc), self._value(function, _LINES, pc)
        if index is None or line is None or index < 0:
            return None
        (offset,) = self.file.unpack("I", self.units + 4 * (self._field(function, _UNIT) + index), "Go's files")
        return self._string(self.files + offset), line

    @property
    def _first_table(self) -> int:
        """The field with which a function's further tables start."""
        return 10 if self.version == _GO_1_20 else 9

    def _inline_tree(self, function: GoFunction) -> int:
        """Its address."""
        first = self._first_table + self._field(function, _TABLE_COUNT)
        if self.version == _GO_1_16:  # aligned pointers, where later releases have offsets
            start = function.record + self.entry_size + 4 * first
            start += -start % self.file.word + _INLINE_TREE * self.file.word
            return int(self.file.unpack("W", start, "a Go function")[0])
        if (offset := self._field(function, first + _INLINE_TREE)) == _NO_DATA:
            raise Damaged("a Go function lacks its tree of inlined calls")
        return self._module_word(_MODULE_FUNCTION_DATA[self.version]) + offset

    def _inlined_call(self, function: GoFunction, pc: int) -> tuple[str, int] | None:
        """The innermost function that was inlined at `pc`, and a pc that has the place of its call."""
        if self._field(function, _TABLE_COUNT) <= _INLINE_INDEXES:
            return None
        index = self._value(function, self._first_table + _INLINE_INDEXES, pc)
        if index is None or index < 0:
            return None
        layout = self.file.layout("4xII4x" if self.version == _GO_1_20 else "12xII")
        address = self._inline_tree(function) + index * layout.size
        name, call = layout.unpack(self.file.at(address, layout.size, "Go's tree of inlined calls"))
        is_name = name < self.units - self.names and self.file.read(self.names + name - 1, 1, "Go's names") == b"\0"
        if not is_name or function.start + call >= function.end:
            raise Damaged("Go's tree of inlined calls is in an unknown form")
        return self._string(self.names + name), function.start + call

    def frames(self, function: GoFunction, pc: int) -> list[GoFrame]:
        """Innermost first, each function with its own line."""
        frames: list[GoFrame] = []
        for _ in range(_DEEPEST_INLINING):
            file, line = self.place(function, pc) or (None, None)
            if not (call := self._inlined_call(function, pc)):
                return [*frames, GoFrame(self.name(function), file, line)]
            name, pc = call
            frames.append(GoFrame(name, file, line))
        raise Damaged("Go's tree of inlined calls has a loop")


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
