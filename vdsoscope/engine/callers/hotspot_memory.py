"""Read a HotSpot JVM's flags and code cache, by the tables of its own layout that it exports for debuggers."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.host.process import Process
from vdsoscope.programs.program import Program
from vdsoscope.values import decode_name

STRUCTS = "gHotSpotVMStructs"
_WORD, _INT = 8, 4
_LONGEST_NAME = 128
_MOST_ROWS = 10_000  # of a table; the longest has about 1,300
_LONGEST_ROW = 256
_MOST_HEAPS = 16
_MOST_HOPS = 10_000  # back to the start of a block
_FREE_SEGMENT = 0xFF


class Unreadable(Exception):
    """The memory cannot be read, or is not laid out in a way that is known here."""


class Blob(NamedTuple):
    """A piece of the code cache. Its bounds are those that a perf map gives."""

    start: int
    end: int
    kind: str  # "nmethod" for a compiled method, "native nmethod", "Interpreter", or the name of a stub


class HotSpotMemory:
    def __init__(self, process: Process, library: Program, bias: int) -> None:
        self.process = process  # by any thread that is alive
        self._library, self._bias = library, bias
        self._fields: dict[str, int] = {}  # "Type::field": its offset, or its address if it is static
        for row in self._table("Struct", "TypeName", "FieldName", "IsStatic", "Offset", "Address"):
            kind, field, is_static, offset, address = row
            self._fields[f"{self._text(kind)}::{self._text(field)}"] = address if is_static & 1 else offset
        self._sizes = {self._text(name): size for name, size in self._table("Type", "TypeName", "Size")}

    def _bytes(self, address: int, size: int) -> bytes:
        data = self.process.read(address, size)
        if data is None or len(data) != size:
            raise Unreadable
        return data

    def _number(self, address: int, size: int = _WORD) -> int:
        return int.from_bytes(self._bytes(address, size), "little")

    def _text(self, address: int) -> str:
        """Most are constants of the library, which are quicker to take from its file."""
        data = self._library.bytes_at(address - self._bias, _LONGEST_NAME) or self.process.read(address, _LONGEST_NAME)
        return decode_name((data or b"").partition(b"\0")[0])

    def _exported(self, name: str) -> int:
        if not (symbol := self._library.symbol_named(name)):
            raise Unreadable
        return self._number(self._bias + symbol.start)

    def _table(self, name: str, *columns: str) -> Iterator[list[int]]:
        """It ends at a row without a name."""
        start, stride = self._exported(f"gHotSpotVM{name}s"), self._exported(f"gHotSpotVM{name}EntryArrayStride")
        offsets = [self._exported(f"gHotSpotVM{name}Entry{column}Offset") for column in columns]
        if not 0 < stride <= _LONGEST_ROW:
            raise Unreadable
        data = self.process.read(start, stride * _MOST_ROWS) or b""
        rows = (
            [int.from_bytes(data[at + offset : at + offset + _WORD], "little") for offset in offsets]
            for at in range(0, len(data), stride)
        )
        return itertools.takewhile(lambda row: row[0], rows)

    def _field(self, *names: str) -> int:
        """By any of the names that it has had."""
        for name in names:
            if name in self._fields:
                return self._fields[name]
        raise Unreadable

    def _size(self, name: str) -> int:
        if not 0 < self._sizes.get(name, 0) <= _LONGEST_ROW:
            raise Unreadable
        return self._sizes[name]

    def flags(self, *names: str) -> dict[str, bool]:
        """Those of these that it has, as they are in effect, however they were given."""
        size, count = self._size("JVMFlag"), min(self._number(self._field("JVMFlag::numFlags")), _MOST_ROWS)
        table = self._bytes(self._number(self._field("JVMFlag::flags")), size * count)
        offsets = self._field("JVMFlag::_name"), self._field("JVMFlag::_addr")
        found = {}
        for at in range(0, len(table), size):
            name, value = (int.from_bytes(table[at + offset : at + offset + _WORD], "little") for offset in offsets)
            if name and (text := self._text(name)) in names:
                found[text] = bool(self._number(value, 1))
        return found

    def call_stub_return(self) -> int:
        """The return address in the stub that leads from C++ into Java; 0 until that has been generated."""
        return self._number(self._field("StubRoutines::_call_stub_return_address"))

    def _heaps(self) -> list[int]:
        array = self._number(self._field("CodeCache::_heaps"))
        count = self._number(array + self._field("GrowableArrayBase::_len", "GenericGrowableArray::_len"), _INT)
        data = self._number(array + self._field("GrowableArray<int>::_data"))
        return [self._number(data + n * _WORD) for n in range(min(count, _MOST_HEAPS))]

    def blob_at(self, address: int) -> Blob | None:
        """The code of a waiting thread's frame stays where it is, so this needs no lock."""
        low, high = self._field("VirtualSpace::_low"), self._field("VirtualSpace::_high")
        for heap in self._heaps():
            memory = heap + self._field("CodeHeap::_memory")
            start = self._number(memory + low)
            if start <= address < self._number(memory + high):
                shift = self._number(heap + self._field("CodeHeap::_log2_segment_size"), 1)
                segments = self._number(heap + self._field("CodeHeap::_segmap") + low)
                block = start + (self._first_segment(segments, (address - start) >> shift) << shift)
                return self._blob(block + self._size("HeapBlock"), address)
        return None

    def _first_segment(self, segments: int, segment: int) -> int:
        """A byte for each segment says how far back to look for the start of its block."""
        for _ in range(_MOST_HOPS):
            back = self._number(segments + segment, 1)
            if not back:
                return segment
            if back == _FREE_SEGMENT:
                break
            segment -= back
        raise Unreadable

    def _blob(self, header: int, address: int) -> Blob:
        if "CodeBlob::_code_begin" in self._fields:
            start, end = (self._number(header + self._field(f"CodeBlob::_code_{name}")) for name in ("begin", "end"))
        else:  # from Java 23
            offsets = (self._field(f"CodeBlob::_{name}_offset") for name in ("code", "data"))
            start, end = (header + self._number(header + offset, _INT) for offset in offsets)
        if not header < start <= address < end:
            raise Unreadable
        return Blob(start, end, self._text(self._number(header + self._field("CodeBlob::_name"))))
