"""ELF tables, read as the loader reads them.

pyelftools needs section headers for symbol versions, misreads s390x's hash table and takes
seconds over a large program's symbols; dumps often lack the first, so these are read directly.
"""

import contextlib
import functools
import mmap
import operator
import struct
import zlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError

from vdsoscope.arch import abi_of
from vdsoscope.values import decode_name

Buffer = bytes | mmap.mmap

MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 3, 4, 0x6474E550
PF_X, PF_W = 1, 2
SHT_SYMTAB, SHT_NOBITS = 2, 8
SHF_EXECINSTR = 4
SHN_ABS = 0xFFF1
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_GNU_IFUNC = 0, 1, 2, 3, 10
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SONAME = 1, 4, 5, 6, 10, 14
DT_GNU_HASH, DT_VERSYM, DT_VERDEF = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC
EM_S390 = 22

MAX_SEGMENTS = 1 << 21  # a core has one for each mapping
MAX_DYNAMIC = 4096
MAX_NAME = 4096


class Damaged(Exception):
    """The tables contradict themselves or the file's size."""


class Truncated(Damaged):
    def __init__(self, what: str, missing: int) -> None:
        super().__init__(f"{missing:,} bytes are missing from the end of {what}")
        self.missing = missing


# pyelftools checks little of what it reads, so bad input mostly surfaces as whatever Python makes of it.
_PARSER_ERRORS = (
    ELFError, DWARFError, ConstructError, struct.error, zlib.error, ArithmeticError, AssertionError, AttributeError,
    LookupError, MemoryError, NotImplementedError, RecursionError, StopIteration, TypeError, ValueError,
)  # fmt: skip


@contextlib.contextmanager
def parsing(what: str) -> Iterator[None]:
    """Put around each use of pyelftools: the one place where its failures become `Damaged`."""
    try:
        yield
    except _PARSER_ERRORS as error:
        raise Damaged(f"{what} cannot be parsed") from error


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    filesz: int
    memsz: int


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class RawSymbol(NamedTuple):
    name: int  # offset in the string table
    value: int
    size: int
    info: int
    section: int


class Elf:
    def __init__(self, data: Buffer) -> None:
        self.data = data
        if data[:4] != MAGIC:
            raise Damaged("it does not start with the ELF magic")
        width, order = self.read(4, 2, "the ELF header")
        if width not in (1, 2) or order not in (1, 2):
            raise Damaged("its ELF class or byte order is invalid")
        self.bits, self.word = 32 * width, 4 * width
        self.endian: Literal["little", "big"] = "little" if order == 1 else "big"
        header: tuple[int, ...] = self.unpack("HHIWWWIHHHHHH", 16, "the ELF header")
        self.type, self.machine, _, self.entry, self.phoff, self.shoff, self.flags = header[:7]
        self.phentsize, self.phnum, self.shentsize, self.shnum, self.shstrndx = header[8:]
        self.abi = abi_of(self.machine, self.bits, self.endian, self.flags)

    def layout(self, fields: str) -> struct.Struct:
        """A struct in this file's byte order, where W is a word and w a signed one."""
        word = "Q" if self.bits == 64 else "I"
        order = "<" if self.endian == "little" else ">"
        return struct.Struct(order + fields.replace("W", word).replace("w", word.lower()))

    def read(self, offset: int, size: int, what: str) -> bytes:
        if offset < 0 or size < 0:
            raise Damaged(f"{what} has a negative place or size")
        if offset + size > len(self.data):
            raise Truncated(what, offset + size - len(self.data))
        return self.data[offset : offset + size]

    def unpack(self, fields: str, offset: int, what: str) -> tuple[Any, ...]:
        layout = self.layout(fields)
        return layout.unpack(self.read(offset, layout.size, what))

    def table(self, fields: str, offset: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
        layout = self.layout(fields)
        return layout.iter_unpack(self.read(offset, layout.size * count, what))

    @functools.cached_property
    def segments(self) -> list[Segment]:
        count = self.phnum
        if count == 0xFFFF:  # the real count is in the first section header
            count = self.unpack("IIWWWWII", self.shoff, "the section headers")[7]
        if count > MAX_SEGMENTS or (count and self.phentsize != (56 if self.bits == 64 else 32)):
            raise Damaged("the size or number of its program headers is invalid")
        rows = self.table("IIQQQQQQ" if self.bits == 64 else "8I", self.phoff, count, "the program headers")
        if self.bits == 64:
            return [Segment(r[0], r[1], r[2], r[3], r[5], r[6]) for r in rows]
        return [Segment(r[0], r[6], r[1], r[2], r[4], r[5]) for r in rows]

    def segments_of(self, kind: int) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == kind and segment.filesz]

    @functools.cached_property
    def loads(self) -> list[Segment]:
        return self.segments_of(PT_LOAD)

    @functools.cached_property
    def sections(self) -> list[Section]:
        """Empty when they were stripped, cut off or zeroed: nothing may depend on them."""
        if not self.shoff or self.shstrndx >= self.shnum or self.shentsize != 16 + 6 * self.word:
            return []
        try:
            rows = list(self.table("IIWWWWIIWW", self.shoff, self.shnum, "the section headers"))
            names = self.read(rows[self.shstrndx][4], rows[self.shstrndx][5], "the section names")
        except Damaged:
            return []
        if rows[self.shstrndx][1] != 3 or any(rows[0][:5]):
            return []
        return [Section(name_at(names, r[0]), *r[1:7]) for r in rows]

    def section(self, name: str) -> Section | None:
        return next((s for s in self.sections if s.name == name and s.type != SHT_NOBITS), None)

    def offset_of(self, address: int, what: str) -> int:
        for segment in self.loads:
            if 0 <= address - segment.address < segment.filesz:
                return address - segment.address + segment.offset
        raise Damaged(f"{what} lies outside the loaded part")

    def at(self, address: int, size: int, what: str) -> bytes:
        return self.read(self.offset_of(address, what), size, what)

    def notes(self) -> Iterator[tuple[str, int, bytes]]:
        """Owner, type and content. Padding may be 4 or 8 bytes, even within one segment."""
        for segment in self.segments_of(PT_NOTE):
            at, end = segment.offset, segment.offset + segment.filesz
            while at + 12 <= end:
                name_size, size, kind = self.unpack("III", at, "a note")
                if not name_size:
                    if self.data[at : at + 16] == bytes(16):
                        break
                    at += 4
                    continue
                start = at + 12 + (name_size + 3 & ~3)
                if start + size > end:
                    break
                yield name_at(self.read(at + 12, name_size, "a note"), 0), kind, self.read(start, size, "a note")
                at = start + (size + 3 & ~3)

    @functools.cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        entries = []
        for segment in self.segments_of(PT_DYNAMIC)[:1]:
            count = min(segment.filesz // (2 * self.word), MAX_DYNAMIC)
            for tag, value in self.table("WW", segment.offset, count, "the dynamic section"):
                if not tag:
                    break
                entries.append((tag, value))
        return entries

    @functools.cached_property
    def tags(self) -> dict[int, int]:
        return dict(self.dynamic)

    def tag_offset(self, tag: int, what: str) -> int:
        if tag not in self.tags:
            raise Damaged(f"{what} is not in the dynamic section")
        return self.offset_of(self.tags[tag], what)

    @functools.cached_property
    def strings(self) -> bytes:
        what = "the string table"
        return self.read(self.tag_offset(DT_STRTAB, what), self.tags.get(DT_STRSZ, 0), what)

    def tag_strings(self, wanted: int) -> list[str]:
        return [name_at(self.strings, value) for tag, value in self.dynamic if tag == wanted]

    def symbol_rows(self, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        """In the order of RawSymbol's fields."""
        rows = self.table("IBxHQQ" if self.bits == 64 else "IIIBxH", offset, count, "the symbol table")
        return map(operator.itemgetter(0, 3, 4, 1, 2), rows) if self.bits == 64 else rows

    def dynamic_symbols(self, count: int) -> Iterator[RawSymbol]:
        return map(RawSymbol._make, self.symbol_rows(self.tag_offset(DT_SYMTAB, "the symbol table"), count))

    def hashed_symbol_counts(self) -> list[int]:
        """How many dynamic symbols there are, by each hash table that the file has."""
        counts = []
        if DT_HASH in self.tags:
            words = "WW" if self.machine == EM_S390 else "II"
            counts.append(self.unpack(words, self.tag_offset(DT_HASH, "DT_HASH"), "DT_HASH")[1])
        if DT_GNU_HASH in self.tags:
            what = "DT_GNU_HASH"
            at = self.tag_offset(DT_GNU_HASH, what)
            buckets, first, bloom, _ = self.unpack("IIII", at, what)
            at += 16 + bloom * self.word
            last = max(self.table("I", at, buckets, what), default=(0,))[0]
            if last >= first:
                while not self.unpack("I", at + 4 * (buckets + last - first), what)[0] & 1:
                    last += 1
            counts.append(max(last + 1, first))
        return counts

    def version_definitions(self) -> dict[int, str]:
        """Names by version index, without the one that names the file itself."""
        names: dict[int, str] = {}
        if DT_VERDEF not in self.tags:
            return names
        what = "the version definitions"
        at = self.tag_offset(DT_VERDEF, what)
        for _ in range(MAX_DYNAMIC):
            revision, flags, index, _, _, auxiliary, following = self.unpack("HHHHIII", at, what)
            if revision != 1:
                break
            if not flags & 1:
                names[index] = name_at(self.strings, self.unpack("I", at + auxiliary, what)[0])
            if not following:
                return names
            at += following
        raise Damaged(f"{what} are invalid")


def name_at(strings: bytes, offset: int) -> str:
    end = strings.find(b"\0", offset, offset + MAX_NAME)
    return decode_name(strings[offset : end if end >= 0 else offset + MAX_NAME])
