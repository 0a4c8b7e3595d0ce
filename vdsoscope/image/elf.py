"""ELF tables, read as the loader reads them.

pyelftools decodes the records, by the structs of its `ELFFile`. This module says where each table lies and
bounds it, because pyelftools' own iterators need more than a loader does: those for segments and sections fail
on a dangling e_shoff, which most dumps have, and those for tags and symbols on a name that is not UTF-8.
Where a record is unpacked without pyelftools, a comment says why.
"""

import contextlib
import functools
import io
import mmap
import operator
import struct
import zlib
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import Construct, ConstructError, Container
from elftools.elf import enums
from elftools.elf.constants import P_FLAGS, SH_FLAGS, SHN_INDICES, VER_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import GNUHashTable
from elftools.elf.structs import ELFStructs

from vdsoscope.arch import abi_of
from vdsoscope.values import decode_name

Buffer = bytes | mmap.mmap

_NUMBERS: dict[str, int] = {
    name: value for title, enum in vars(enums).items() if title.startswith("ENUM_") for name, value in enum.items()
}


def _number(value: str | int) -> int:
    """pyelftools gives the name of a value that it knows, and the number of any other."""
    return _NUMBERS[value] if isinstance(value, str) else value


MAGIC = b"\x7fELF"
_NT_GNU_BUILD_ID = 3
ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 3, 4, 0x6474E550
PF_X, PF_W = P_FLAGS.PF_X, P_FLAGS.PF_W
SHT_SYMTAB, SHT_NOBITS = 2, 8
SHF_EXECINSTR = SH_FLAGS.SHF_EXECINSTR
SHN_ABS = SHN_INDICES.SHN_ABS
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_GNU_IFUNC = 0, 1, 2, 3, 10
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SONAME = 1, 4, 5, 6, 10, 14
DT_GNU_HASH, DT_VERSYM, DT_VERDEF = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC
EM_S390 = 22
_PN_XNUM = 0xFFFF  # as e_phnum: the real count is in the first section header
_VERSYM_HIDDEN = 0x8000
_HEADER_SIZES = {32: 52, 64: 64}

MAX_SEGMENTS = 1 << 21  # a core has one for each mapping
MAX_NOTES = 1 << 18  # a core has about four for each thread
MAX_HASH_WORDS = 1 << 21
MAX_DYNAMIC = 4096
MAX_NAME = 4096
_FEW_SEGMENTS = 256


class Damaged(Exception):
    """The tables contradict themselves or the file's size."""


class PastLimit(Damaged):
    """Unpacking it takes more than is allowed."""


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
    bind: int
    type: int
    section: int


def build_id_in(notes: Iterable[tuple[str, int, bytes]]) -> bytes | None:
    return next((content for owner, kind, content in notes if (owner, kind) == ("GNU", _NT_GNU_BUILD_ID)), None)


@functools.lru_cache(32)
def _structs_for(endian: str, bits: int, *type_machine_and_os: Any) -> Any:
    """Files of one kind share these. A set is large, and only the garbage collector could free it."""
    structs = ELFStructs(little_endian=endian == "little", elfclass=bits)
    structs.create_basic_structs()
    if type_machine_and_os:
        structs.create_advanced_structs(*type_machine_and_os)
    return structs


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
        self.read(0, _HEADER_SIZES[self.bits], "the ELF header")  # to say how much of it is missing
        with parsing("the ELF header"):
            header = _structs_for(self.endian, self.bits).Elf_Ehdr.parse(data[: _HEADER_SIZES[self.bits]])
            self._structs = _structs_for(
                self.endian, self.bits, header.e_type, header.e_machine, header.e_ident.EI_OSABI
            )
        self.header = header
        self.type, self.machine = _number(self.header.e_type), _number(self.header.e_machine)
        self.entry: int = self.header.e_entry
        self.abi = abi_of(self.machine, self.bits, self.endian, self.header.e_flags)

    def _stream(self) -> Any:
        return io.BytesIO(self.data) if isinstance(self.data, bytes) else self.data

    @functools.cached_property
    def parser(self) -> ELFFile:
        with parsing("the ELF header"):
            return ELFFile(self._stream())

    def layout(self, fields: str) -> struct.Struct:
        """A struct in this file's byte order, where W is a word and w a signed one.

        For what is not ELF's own, such as Go's tables, and for tables too long for pyelftools.
        """
        word = "Q" if self.bits == 64 else "I"
        order = "<" if self.endian == "little" else ">"
        return struct.Struct(order + fields.replace("W", word).replace("w", word.lower()))

    def read(self, offset: int, size: int, what: str) -> bytes:
        if offset < 0 or size < 0:
            raise Damaged(f"{what} has a negative offset or size")
        if offset + size > len(self.data):
            raise Truncated(what, offset + size - len(self.data))
        return self.data[offset : offset + size]

    def unpack(self, fields: str, offset: int, what: str) -> tuple[Any, ...]:
        layout = self.layout(fields)
        return layout.unpack(self.read(offset, layout.size, what))

    def table(self, fields: str, offset: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
        layout = self.layout(fields)
        return layout.iter_unpack(self.read(offset, layout.size * count, what))

    def _records(self, kind: Construct, offset: int, count: int, what: str) -> Iterator[Container]:
        """Nothing is read before the first record is taken, and then the whole table must be in the file."""
        stream = io.BytesIO(self.read(offset, count * kind.sizeof(), what))
        with parsing(what):
            for _ in range(count):
                yield kind.parse_stream(stream)

    def _record(self, kind: Construct, offset: int, what: str) -> Container:
        (record,) = self._records(kind, offset, 1, what)
        return record

    def _segment_count(self) -> int:
        count: int = self.header.e_phnum
        if count == _PN_XNUM:
            count = self._record(self._structs.Elf_Shdr, self.header.e_shoff, "the section headers").sh_info
        if count > MAX_SEGMENTS or (count and self.header.e_phentsize != self._structs.Elf_Phdr.sizeof()):
            raise Damaged("the size or number of its program headers is invalid")
        return count

    def program_headers(self) -> Iterator[Container]:
        """As pyelftools gives them, with names for types."""
        return self._records(self._structs.Elf_Phdr, self.header.e_phoff, self._segment_count(), "the program headers")

    @functools.cached_property
    def segments(self) -> list[Segment]:
        if (count := self._segment_count()) <= _FEW_SEGMENTS:
            return [
                Segment(_number(h.p_type), h.p_flags, h.p_offset, h.p_vaddr, h.p_filesz, h.p_memsz)
                for h in self.program_headers()
            ]
        # In bulk: a large core must open as quickly as a small one, and pyelftools takes ten times as long.
        rows = self.table("IIWWWWWW", self.header.e_phoff, count, "the program headers")
        fields = operator.itemgetter(0, 1, 2, 3, 5, 6) if self.bits == 64 else operator.itemgetter(0, 6, 1, 2, 4, 5)
        return [Segment._make(fields(row)) for row in rows]

    def segments_of(self, kind: int) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == kind and segment.filesz]

    @functools.cached_property
    def loads(self) -> list[Segment]:
        return self.segments_of(PT_LOAD)

    def section_headers(self) -> Iterator[Container]:
        """As pyelftools gives them. They mean something only if `sections` is not empty."""
        return self._records(self._structs.Elf_Shdr, self.header.e_shoff, self.header.e_shnum, "the section headers")

    @functools.cached_property
    def sections(self) -> list[Section]:
        """Empty when they were stripped, cut off or zeroed: nothing may depend on them."""
        header = self.header
        if not header.e_shoff or header.e_shstrndx >= header.e_shnum:
            return []
        if header.e_shentsize != self._structs.Elf_Shdr.sizeof():
            return []
        try:
            rows = list(self.section_headers())
            null, strings = rows[0], rows[header.e_shstrndx]
            names = self.read(strings.sh_offset, strings.sh_size, "the section names")
        except Damaged:
            return []
        if strings.sh_type != "SHT_STRTAB" or null.sh_type != "SHT_NULL":
            return []
        if null.sh_name or null.sh_flags or null.sh_addr or null.sh_offset:
            return []
        return [
            Section(
                name_at(names, h.sh_name), _number(h.sh_type), h.sh_flags, h.sh_addr, h.sh_offset, h.sh_size, h.sh_link
            )
            for h in rows
        ]

    def section(self, name: str) -> Section | None:
        return next((s for s in self.sections if s.name == name and s.type != SHT_NOBITS), None)

    def offset_of(self, address: int, what: str) -> int:
        for segment in self.loads:
            if 0 <= address - segment.address < segment.filesz:
                return address - segment.address + segment.offset
        raise Damaged(f"{what} is outside the loaded part")

    def at(self, address: int, size: int, what: str) -> bytes:
        return self.read(self.offset_of(address, what), size, what)

    def notes(self) -> Iterator[tuple[str, int, bytes]]:
        """Owner, type and content.

        The stepping is ours: padding may be 4 or 8 bytes, even within one segment, and pyelftools knows only 4.
        """
        header_size, steps = self._structs.Elf_Nhdr.sizeof(), 0
        for segment in self.segments_of(PT_NOTE):
            at, end = segment.offset, segment.offset + segment.filesz
            while at + header_size <= end:
                if (steps := steps + 1) > MAX_NOTES:
                    raise Damaged(f"it has more than {MAX_NOTES:,} notes, which is the limit")
                note = self._record(self._structs.Elf_Nhdr, at, "a note")
                if not note.n_namesz:
                    if self.data[at : at + 16] == bytes(16):
                        break
                    at += 4
                    continue
                start = at + header_size + _padded(note.n_namesz)
                if start + note.n_descsz > end:
                    break
                owner = name_at(self.read(at + header_size, note.n_namesz, "a note"), 0)
                yield owner, _number(note.n_type), self.read(start, note.n_descsz, "a note")
                at = start + _padded(note.n_descsz)

    @functools.cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        entries = []
        for segment in self.segments_of(PT_DYNAMIC)[:1]:
            count = min(segment.filesz // self._structs.Elf_Dyn.sizeof(), MAX_DYNAMIC)
            for entry in self._records(self._structs.Elf_Dyn, segment.offset, count, "the dynamic section"):
                if entry.d_tag == "DT_NULL":
                    break
                entries.append((_number(entry.d_tag), entry.d_val))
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
        """st_name, st_value, st_size, st_info and st_shndx, in bulk: pyelftools takes seconds over a large program."""
        rows = self.table("IBxHQQ" if self.bits == 64 else "IIIBxH", offset, count, "the symbol table")
        return map(operator.itemgetter(0, 3, 4, 1, 2), rows) if self.bits == 64 else rows

    def dynamic_symbols(self, count: int) -> list[RawSymbol]:
        what = "the symbol table"
        return [
            RawSymbol(
                s.st_name, s.st_value, s.st_size, _number(s.st_info.bind), _number(s.st_info.type), _number(s.st_shndx)
            )
            for s in self._records(self._structs.Elf_Sym, self.tag_offset(DT_SYMTAB, what), count, what)
        ]

    def hashed_symbol_counts(self) -> list[int]:
        """How many dynamic symbols there are, by each hash table that the file has."""
        counts = []
        if DT_HASH in self.tags:
            # The count is the second word. On s390x a word has 8 bytes, which pyelftools does not know.
            words = "WW" if self.machine == EM_S390 else "II"
            counts.append(self.unpack(words, self.tag_offset(DT_HASH, "DT_HASH"), "DT_HASH")[1])
        if DT_GNU_HASH in self.tags:
            counts.append(self._gnu_hashed_symbol_count())
        return counts

    def _gnu_hashed_symbol_count(self) -> int:
        what = "DT_GNU_HASH"
        at = self.tag_offset(DT_GNU_HASH, what)
        # pyelftools parses as many words as the table claims, and fails if it has no bucket: look first.
        buckets, unhashed, bloom, _ = self.unpack("IIII", at, what)
        self.read(at + 16 + bloom * self.word, 4 * buckets, what)
        if not buckets:
            return int(unhashed)
        if buckets + bloom > MAX_HASH_WORDS:
            raise Damaged(f"{what} has {buckets + bloom:,} words, and the limit is {MAX_HASH_WORDS:,}")
        no_symbols: Any = None  # only a look-up by name needs them
        # This is all that the table uses of a parser, which would build a set of structures for itself.
        file: Any = SimpleNamespace(structs=self._structs, stream=self._stream(), little_endian=self.endian == "little")
        with parsing(what):
            return GNUHashTable(file, at, no_symbols).get_number_of_symbols()

    # pyelftools finds symbol versions only through sections, so the next two follow the dynamic tags to them.

    def version_indexes(self, count: int) -> list[int]:
        """For each dynamic symbol, a key of `version_definitions`, or 0 or 1 if it has no version."""
        if DT_VERSYM not in self.tags:
            return [1] * count
        what = "the symbol versions"
        rows = self._records(self._structs.Elf_Versym, self.tag_offset(DT_VERSYM, what), count, what)
        return [_number(row.ndx) & ~_VERSYM_HIDDEN for row in rows]

    def version_definitions(self) -> dict[int, str]:
        """Names by version index, without the one that names the file itself."""
        names: dict[int, str] = {}
        if DT_VERDEF not in self.tags:
            return names
        what = "the version definitions"
        at = self.tag_offset(DT_VERDEF, what)
        for _ in range(MAX_DYNAMIC):
            definition = self._record(self._structs.Elf_Verdef, at, what)
            if definition.vd_version != 1:
                break
            if not definition.vd_flags & VER_FLAGS.VER_FLG_BASE:
                auxiliary = self._record(self._structs.Elf_Verdaux, at + definition.vd_aux, what)
                names[definition.vd_ndx] = name_at(self.strings, auxiliary.vda_name)
            if not definition.vd_next:
                return names
            at += definition.vd_next
        raise Damaged(f"{what} are invalid")


def _padded(size: int) -> int:
    return size + 3 & ~3


def name_at(strings: bytes, offset: int) -> str:
    end = strings.find(b"\0", offset, offset + MAX_NAME)
    return decode_name(strings[offset : end if end >= 0 else offset + MAX_NAME])
