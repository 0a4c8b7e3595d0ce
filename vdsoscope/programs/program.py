"""A program or library: where its code is, and which function holds an address."""

import bisect
import contextlib
import functools
import mmap
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.image import elf
from vdsoscope.image.elf import Buffer, Damaged, Elf, Truncated, name_at
from vdsoscope.image.unwind_index import frame_table, function_size
from vdsoscope.programs import go

MAX_SYMBOLS = 1 << 22  # a browser has under a million
_DT_FLAGS_1, _DF_1_PIE = 0x6FFFFFFB, 1 << 27
_DT_PLTRELSZ, _DT_RELA, _DT_RELASZ, _DT_REL, _DT_RELSZ, _DT_PLTREL, _DT_JMPREL = 2, 7, 8, 17, 18, 20, 23
_COPY_RELOCATIONS = {"x86_64": 5, "i386": 5, "aarch64": 1024}


class Span(NamedTuple):
    address: int
    offset: int
    size: int


class Named(NamedTuple):
    start: int
    size: int
    rank: int  # among aliases, the one to show sorts last
    name: int  # in the string table
    type: int


@contextlib.contextmanager
def mapped(path: str) -> Iterator[Buffer]:
    """A FIFO or a device is refused, not waited for."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise Damaged("it is not a regular file")
        data = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if status.st_size else b""
    finally:
        os.close(descriptor)
    yield data  # unmapped with its last reference, which a traceback may still hold


class Program:
    def __init__(self, data: Buffer, is_whole: bool = True) -> None:
        """A separate debug file is not whole: it has the headers, but not the code."""
        self.data = data
        self.elf = Elf(data)
        if (missing := max((s.offset + s.filesz for s in self.elf.loads), default=0) - len(data)) > 0 and is_whole:
            raise Truncated("the loaded part", missing)

    @functools.cached_property
    def _table(self) -> elf.Section | None:
        return self.elf.section(".symtab") or self.elf.section(".dynsym")

    @functools.cached_property
    def code(self) -> list[Span]:
        sections = [s for s in self.elf.sections if s.flags & elf.SHF_EXECINSTR and s.type != elf.SHT_NOBITS]
        spans = [Span(s.address, s.offset, s.size) for s in sections if s.offset + s.size <= len(self.data)]
        spans = spans or [Span(s.address, s.offset, s.filesz) for s in self.elf.loads if s.flags & elf.PF_X]
        if sum(span.size for span in spans) > len(self.data):
            raise Damaged("its code sections overlap")
        return sorted(spans)

    @property
    def has_shrunk(self) -> bool:
        """Touching a mapped file past its new end would be a SIGBUS."""
        return isinstance(self.data, mmap.mmap) and self.data.size() < len(self.data)

    def span_at(self, address: int) -> Span | None:
        at = bisect.bisect(self.code, address, key=lambda span: span.address) - 1
        return self.code[at] if at >= 0 and address < self.code[at].address + self.code[at].size else None

    def bytes_at(self, address: int, size: int) -> bytes:
        """Fewer, or none, where they are not loaded."""
        for start, offset, length in self.loaded:
            if 0 <= (at := address - start) < length:
                return self.data[offset + at : offset + min(at + size, length)]
        return b""

    def find(self, needle: bytes, spans: list[Span]) -> Iterator[int]:
        """The address of each occurrence."""
        for span in spans:
            at = span.offset - 1
            while (at := self.data.find(needle, at + 1, span.offset + span.size)) >= 0:
                yield span.address + at - span.offset

    @functools.cached_property
    def loaded(self) -> list[Span]:
        return [Span(s.address, s.offset, s.filesz) for s in self.elf.loads[:64]]

    def contains(self, text: bytes) -> bool:
        return next(self.find(text, self.loaded), None) is not None

    @functools.cached_property
    def interpreter(self) -> str | None:
        found = self.elf.segments_of(elf.PT_INTERP)
        return os.fsdecode(self.data[found[0].offset : found[0].offset + 4096].partition(b"\0")[0]) if found else None

    @property
    def is_static(self) -> bool:
        is_program = self.elf.type == elf.ET_EXEC or self.elf.tags.get(_DT_FLAGS_1, 0) & _DF_1_PIE
        return bool(is_program) and not self.interpreter and elf.DT_NEEDED not in self.elf.tags

    @functools.cached_property
    def go(self) -> go.GoTable | None:
        return go.go_table(self.elf) if go.is_go(self.elf) else None

    @functools.cached_property
    def _strings(self) -> bytes:
        if not self._table or self._table.link >= len(self.elf.sections):
            return self.elf.strings if elf.DT_STRTAB in self.elf.tags else b""
        section = self.elf.sections[self._table.link]
        return self.elf.read(section.offset, section.size, "the symbol names")

    @functools.cached_property
    def _symbols(self) -> list[tuple[int, int, int, int, int]]:
        """Functions, objects and labels, in order of address."""
        if self._table:
            offset, count = self._table.offset, self._table.size // (24 if self.elf.bits == 64 else 16)
        elif elf.DT_SYMTAB in self.elf.tags:
            offset, count = (
                self.elf.tag_offset(elf.DT_SYMTAB, "the symbols"),
                max(self.elf.hashed_symbol_counts() or [0]),
            )
        else:
            return []
        if count > MAX_SYMBOLS:
            raise Damaged(f"it claims {count:,} symbols, and the limit is {MAX_SYMBOLS:,}")
        strings, kinds = self._strings, {elf.STT_NOTYPE, elf.STT_OBJECT, elf.STT_FUNC, elf.STT_GNU_IFUNC}
        # Plain tuples, as there may be a million.
        return sorted(
            (value, size, first != b"_", name, info & 15)
            for name, value, size, info, section in self.elf.symbol_rows(offset, count)
            if name and 0 < section < 0xFF00 and info & 15 in kinds and (first := strings[name : name + 1]) != b"$"
        )

    def symbol_at(self, address: int) -> Named | None:
        """The one that covers `address`, or a label without a size that is the last before it in a full table."""
        at = bisect.bisect(self._symbols, (address + 1,))
        before = self._symbols[max(at - 8, 0) : at]
        if covering := next((row for row in reversed(before) if address < row[0] + row[1]), None):
            return Named(*covering)
        if not before or self._table is None or self._table.type != elf.SHT_SYMTAB:
            return None
        last, frame, span = Named(*before[-1]), self.frame_at(address), self.span_at(address)
        floor = frame[0] if frame else span.address if span else address
        return last if not last.size and last.start >= floor else None

    def name_of(self, symbol: Named) -> str:
        return name_at(self._strings, symbol.name).partition("@")[0]

    def symbol_named(self, name: str) -> Named | None:
        """A name may be the tail of a longer one in the table."""
        offsets, at = set[int](), -1
        while len(offsets) < 64 and (at := self._strings.find(name.encode() + b"\0", at + 1)) >= 0:
            offsets.add(at)
        return next((Named(*row) for row in self._symbols if row[3] in offsets), None) if offsets else None

    def name_at(self, address: int) -> str | None:
        if self.go and (function := self.go.function_at(address)):
            return self.go.name(function)
        symbol = self.symbol_at(address)
        return self.name_of(symbol) if symbol else None

    @functools.cached_property
    def frames(self) -> list[tuple[int, int]]:
        return frame_table(self.elf)

    def frame_at(self, address: int) -> tuple[int, int, int] | None:
        """The start and end of the function, by its unwind entry, and that entry's address."""
        if (at := bisect.bisect(self.frames, address, key=lambda frame: frame[0]) - 1) < 0:
            return None
        start, entry = self.frames[at]
        end = start + function_size(self.elf, start, entry)
        return (start, end, entry) if address < end else None

    def function_at(self, address: int) -> tuple[int, int] | None:
        """Its start and end, by any table that says there is one."""
        if self.go and (function := self.go.function_at(address)):
            return function.start, function.end
        if frame := self.frame_at(address):
            return frame[:2]
        symbol = self.symbol_at(address)
        is_function = symbol and symbol.size and symbol.type in (elf.STT_FUNC, elf.STT_GNU_IFUNC)
        return (symbol.start, symbol.start + symbol.size) if symbol and is_function else None

    @functools.cached_property
    def imports(self) -> dict[str, list[int]]:
        """Each symbol of another file that a relocation names, with the addresses that the loader fills in.

        A variable that a copy relocation brings in is defined here too, as the place of the copy.
        """
        # In bulk: pyelftools takes seconds over a large program's relocations.
        file, tags = self.elf, self.elf.tags
        plt_addends = tags.get(_DT_PLTREL) == _DT_RELA
        slots: dict[int, list[int]] = {}
        copied, copy_type = set[int](), _COPY_RELOCATIONS.get(file.abi or "")
        for table, size, addends in (
            (_DT_JMPREL, _DT_PLTRELSZ, plt_addends),
            (_DT_RELA, _DT_RELASZ, True),
            (_DT_REL, _DT_RELSZ, False),
        ):
            if tags.get(size) and table in tags:
                fields, shift = "WWW" if addends else "WW", 32 if file.bits == 64 else 8
                count = tags[size] // (len(fields) * file.word)
                for row in file.table(fields, file.tag_offset(table, "the relocations"), count, "the relocations"):
                    if row[1] >> shift:
                        slots.setdefault(row[1] >> shift, []).append(row[0])
                        if row[1] & (1 << shift) - 1 == copy_type:
                            copied.add(row[1] >> shift)
        if not slots:
            return {}
        rows = enumerate(file.symbol_rows(file.tag_offset(elf.DT_SYMTAB, "the symbols"), max(slots) + 1))
        return {
            name_at(file.strings, row[0]): slots[n] for n, row in rows if n in copied or (n in slots and not row[4])
        }
