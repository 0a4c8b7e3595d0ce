"""One vDSO image, checked and with its exports."""

import contextlib
import functools
import itertools
from typing import TYPE_CHECKING, NamedTuple

from vdsoscope import arch
from vdsoscope.arch.base import signed
from vdsoscope.arch.opaque import Opaque
from vdsoscope.calls import short_name
from vdsoscope.errors import InputError
from vdsoscope.image import elf
from vdsoscope.image.elf import Damaged, Elf, Truncated
from vdsoscope.values import suggest

if TYPE_CHECKING:
    from vdsoscope.image.address_space import MapsLine

PAGE = 4096  # the smallest there is, so that every image starts at a multiple of it
MAX_IMAGE = 1 << 20  # with padding
MAX_LOADED = 128 << 10  # real ones load under 16 KiB
MAX_SYMBOLS = 1024  # real ones have under 32
MAX_HEADERS = 256
SONAMES = ("linux-vdso", "linux-gate")


class NotVdso(Damaged):
    """A sound ELF file of another kind; the text says which."""


class Export(NamedTuple):
    name: str
    version: str | None
    address: int
    size: int
    bind: int
    type: int


class Region(NamedTuple):
    """A mapping beside a live vDSO, in bytes from the image's start."""

    name: str
    start: int
    end: int


class Placement(NamedTuple):
    """Where a process had the image."""

    address: int
    maps: "tuple[MapsLine, ...]" = ()


class Vdso:
    def __init__(self, data: bytes, origin: str, placement: Placement | None = None) -> None:
        self.data = data
        self.origin = origin  # where it came from, for the user
        self.placement = placement
        self.is_this_machines = False  # it is as a helper of ours had it mapped
        self.in_kernel = False  # it was found in a kernel image, which shows every vDSO that it has
        self.kernel_btf = b""  # if it was found in a kernel image that has that
        base, maps = placement or Placement(0)
        beside = (m for m in maps if m.name.startswith("[v") and 0 < abs(m.start - base) < MAX_IMAGE)
        self.regions = tuple(Region(m.name, m.start - base, m.end - base) for m in beside)
        self.elf = Elf(data)
        self.soname = vdso_soname(self.elf)
        file = self.elf
        self.abi = file.abi or arch.opaque_abi(file.machine, file.bits, file.endian, file.header.e_flags)
        self.arch = arch.descriptor(self.abi) if file.abi else Opaque(self.abi, file.word, file.endian)
        self.base = self.elf.loads[0].address - self.elf.loads[0].offset
        self.loaded = max(s.offset + s.filesz for s in self.elf.loads)
        if any(s.address - s.offset != self.base for s in self.elf.loads) or self.base < 0:
            raise Damaged("its segments do not form one contiguous block")
        if self.base + self.loaded > self.arch.mask:
            raise Damaged("its segments run past the end of the address space")
        self.exports = self._exports()
        self.notes = list(itertools.islice(self.elf.notes(), MAX_HEADERS))

    def _exports(self) -> list[Export]:
        counts = set(self.elf.hashed_symbol_counts())
        if len(counts) != 1:
            raise Damaged("its hash tables disagree" if counts else "it has no symbol hash table")
        count = counts.pop()
        if count > MAX_SYMBOLS:
            raise Damaged(f"it claims {count:,} symbols, and the limit is {MAX_SYMBOLS:,}")
        versions = self.elf.version_definitions()
        indexes = self.elf.version_indexes(count)
        exports = []
        for symbol, index in zip(self.elf.dynamic_symbols(count), indexes, strict=True):
            name = elf.name_at(self.elf.strings, symbol.name)
            if symbol.name >= len(self.elf.strings) or (index > 1 and index not in versions):
                raise Damaged("a symbol's name or version is outside its table")
            if not name or not symbol.section or symbol.type == elf.STT_SECTION or name in versions.values():
                continue
            # In a process that is a patch, which is worth showing.
            if (
                symbol.section != elf.SHN_ABS
                and not self.placement
                and not self.holds(self.arch.code_address(symbol.value), symbol.size)
            ):
                raise Damaged(f"the symbol {name} is outside the image")
            exports.append(Export(name, versions.get(index), symbol.value, symbol.size, symbol.bind, symbol.type))
        return sorted(exports, key=lambda e: (e.address, not e.name.startswith("__"), e.name))

    def holds(self, address: int, size: int = 1) -> bool:
        return 0 <= address - self.base <= self.loaded - max(size, 1)

    def offset_of(self, address: int) -> int:
        """From the image's start; negative for the data pages before it, however the address has wrapped."""
        return signed(address - self.base, 8 * self.arch.word)

    def code(self, address: int, size: int) -> bytes:
        start = address - self.base
        return self.data[start : min(start + size, self.loaded)]

    @functools.cached_property
    def functions(self) -> list[Export]:
        """The exports that are code. aarch64's signal trampoline has no type."""
        return [e for e in self.exports if e.type in (elf.STT_FUNC, elf.STT_NOTYPE) and self.holds(e.address)]

    @functools.cached_property
    def by_short_name(self) -> dict[str, Export]:
        return {short_name(e.name): e for e in reversed(self.functions)}

    def function(self, name: str) -> Export:
        exact = next((e for e in self.functions if e.name == name), None)
        if found := exact or self.by_short_name.get(short_name(name)):
            return found
        remedy = suggest(short_name(name), sorted(self.by_short_name))
        raise InputError(f"this {self.abi} vDSO has no function '{name}'", remedy)

    @property
    def build_id(self) -> str | None:
        found = elf.build_id_in(self.notes)
        return None if found is None else found.hex()


def _is_mistyped(file: Elf) -> bool:
    """Some kernels have linked their vDSO as ET_EXEC."""
    with contextlib.suppress(Damaged):
        if file.type == elf.ET_EXEC and file.header.e_phnum <= MAX_HEADERS and elf.DT_SONAME in file.tags:
            return file.tag_strings(elf.DT_SONAME)[0].startswith(SONAMES) and not file.segments_of(elf.PT_INTERP)
    return False


def vdso_soname(file: Elf) -> str:
    """The soname, if `file` is a whole vDSO; else an error that says what it is."""
    kinds = {elf.ET_REL: "an object file", elf.ET_EXEC: "a program", elf.ET_CORE: "a core file"}
    if file.type != elf.ET_DYN and not _is_mistyped(file):
        raise NotVdso(kinds.get(file.type, f"an ELF file of type {file.type}"))
    if (count := file.header.e_phnum) > MAX_HEADERS:
        raise Damaged(f"it claims {count:,} program headers, and the limit is {MAX_HEADERS}")
    if not file.loads:
        raise Damaged("it has no loadable segment")
    end = max(s.offset + s.filesz for s in file.loads)
    if end > len(file.data):
        raise Truncated("the loaded part", end - len(file.data))
    if not file.dynamic:
        raise Damaged("it has no dynamic section")
    soname = next(iter(file.tag_strings(elf.DT_SONAME)), None)
    if soname is None and (file.entry or file.segments_of(elf.PT_INTERP)):
        raise NotVdso("a program")
    # Other kernels (gVisor) choose their own soname, but libc needs Linux's version names.
    versioned = any(name.startswith("LINUX_") for name in file.version_definitions().values())
    if soname is None or elf.DT_NEEDED in file.tags or not (soname.startswith(SONAMES) or versioned):
        raise NotVdso(f"a shared library ({soname})" if soname else "a shared library")
    if end > MAX_LOADED:
        raise Damaged(f"it loads {end:,} bytes, and the limit is {MAX_LOADED:,}")
    return soname
