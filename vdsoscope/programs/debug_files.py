"""Find a program's debug information where binutils, gdb and perf look for it. Nothing is fetched."""

import contextlib
import functools
import lzma
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from vdsoscope.image.debug_places import SYSTEM, paths_by_id
from vdsoscope.image.elf import Damaged, Elf, build_id_in
from vdsoscope.programs.program import Program
from vdsoscope.programs.roots import OpenFile, resolve_in

_NOTE_HEADER = 16  # with the owner, GNU
_LONGEST_LINK = 8192
_LARGEST_EMBEDDED = 256 << 20  # .gnu_debugdata, unpacked
# What can be done in a few hundredths of a second.
_QUICK_CHECKSUM, _QUICK_SYMBOLS, _QUICK_EMBEDDED = 16 << 20, 512 << 10, 128 << 10  # bytes


class Home(NamedTuple):
    """One view of the file system."""

    root: str  # the way to it from here; "" for our own
    path: str  # the program's, from that root
    environment: Mapping[str, str]  # which says where the caches are


def _content(file: Elf, name: str, most: int) -> bytes:
    section = file.section(name)
    return file.data[section.offset : section.offset + min(section.size, most)] if section else b""


def build_id_of(file: Elf) -> bytes:
    """By the section first: a debug file's segments may lead nowhere, and dwz's common file has none."""
    if note := _content(file, ".note.gnu.build-id", _LONGEST_LINK):
        return note[_NOTE_HEADER:][: int.from_bytes(note[4:8], file.endian)]
    with contextlib.suppress(Damaged):
        return build_id_in(file.notes()) or b""
    return b""


def has_dwarf(file: Elf) -> bool:
    return bool(file.section(".debug_info") or file.section(".zdebug_info"))


def _debuglink(file: Elf) -> tuple[str, int | None]:
    """The debug file's name and its CRC."""
    link = _content(file, ".gnu_debuglink", _LONGEST_LINK)
    name = os.fsdecode(link.partition(b"\0")[0])
    return (name, int.from_bytes(link[-4:], file.endian)) if name else ("", None)


def common_link(file: Elf) -> tuple[str, bytes]:
    """The name and the build id of the file into which `dwz -m` has moved what several programs share."""
    name, _, build_id = _content(file, ".gnu_debugaltlink", _LONGEST_LINK).partition(b"\0")
    if not name and (link := _content(file, ".debug_sup", _LONGEST_LINK)):  # DWARF 5's form: version, flag, name, id
        name, _, counted = link[3:].partition(b"\0")
        build_id = counted[1:]
    return os.fsdecode(name), build_id


def _paths_by_name(path: str, link: str) -> Iterator[str]:
    if not path.startswith("/"):
        return
    folder, name = os.path.split(path)
    # Where /lib leads to /usr/lib, a package may have used either.
    mirrors = [SYSTEM + folder, SYSTEM + folder.removeprefix("/usr"), f"{SYSTEM}/usr{folder}"]
    if link:
        yield from (f"{each}/{link}" for each in (folder, f"{folder}/.debug", *mirrors, SYSTEM))
    for each in (f"{folder}/.debug", *mirrors):
        yield from (f"{each}/{name}.debug", f"{each}/{name}")


class _Found(NamedTuple):
    file: OpenFile
    path: str  # from its root, without links
    build_id: bytes
    has_dwarf: bool
    symbols_size: int
    common_link: tuple[str, bytes]


def _existing(root: str, paths: Iterable[str]) -> Iterator[_Found]:
    for path in dict.fromkeys(paths):
        try:
            real = resolve_in(root, path) if root else path
            file = OpenFile(root + real)
            elf = file.glance().elf
        except (OSError, ValueError, Damaged):
            continue
        symbols = elf.section(".symtab")
        real = real if root else os.path.realpath(real)
        yield _Found(file, real, build_id_of(elf), has_dwarf(elf), symbols.size if symbols else 0, common_link(elf))


class Dwarf(NamedTuple):
    """What has a program's lines."""

    file: OpenFile | bytes
    common: OpenFile | None = None  # dwz's, if it has one and that was found


class DebugFiles:
    """The files are opened at once, while their root is there. They are read when first needed.

    A file is used only if it has the program's build id, or the CRC that the program's link gives.
    """

    def __init__(self, program: Program, homes: Sequence[Home], file: OpenFile | None = None) -> None:
        """`file` is the program's own. Without it, its data is copied if that holds DWARF."""
        self._program, self._homes = program, homes
        self.build_id = build_id_of(program.elf)
        self._link, self._crc = _debuglink(program.elf)
        self._mismatched: list[str] = []
        self._candidates: list[tuple[_Found, OpenFile | None]] = []
        self._own: Dwarf | None = None
        if has_dwarf(program.elf):
            common = self._common_of(common_link(program.elf), [home.path for home in homes])
            self._own = Dwarf(file or program.data[:], common)
        else:
            self._search()

    def _search(self) -> None:
        for home in self._homes:
            paths = [*paths_by_id(self.build_id, home.environment), *_paths_by_name(home.path, self._link)]
            for found in _existing(home.root, paths):
                if not found.has_dwarf and (not found.symbols_size or found.path == home.path):
                    continue
                is_known = bool(self.build_id and found.build_id)
                if found.build_id != self.build_id if is_known else self._crc is None:
                    self._mismatched += [found.path] * found.has_dwarf
                    continue
                self._candidates.append((found, self._common_of(found.common_link, [found.path])))
                if is_known and found.has_dwarf:
                    return

    def _common_of(self, link: tuple[str, bytes], linked_from: list[str]) -> OpenFile | None:
        name, build_id = link
        for home in self._homes if name and build_id else ():
            paths = [os.path.join(os.path.dirname(path), name) for path in linked_from]
            paths += [*paths_by_id(build_id, home.environment), f"{SYSTEM}/.dwz/{os.path.basename(name)}"]
            for found in _existing(home.root, paths):
                if build_id in (found.build_id, found.common_link[1]):
                    return found.file
        return None

    def _needs_checksum(self, found: _Found) -> bool:
        return not (self.build_id and found.build_id)

    @functools.cached_property
    def _matching(self) -> list[tuple[_Found, OpenFile | None]]:
        matching = []
        for found, common in self._candidates:
            with contextlib.suppress(OSError, Damaged):
                if not self._needs_checksum(found) or zlib.crc32(found.file.glance().data) == self._crc:
                    matching.append((found, common))
                else:
                    self._mismatched.append(found.path)
        return matching

    @property
    def mismatch(self) -> str | None:
        """A file that lies where the right one would, if there is no right one."""
        return self._mismatched[0] if not self.dwarf and self._mismatched else None

    @property
    def dwarf(self) -> Dwarf | None:
        return self._own or next((Dwarf(each.file, common) for each, common in self._matching if each.has_dwarf), None)

    @property
    def is_slow(self) -> bool:
        """Whether the first use of `name_at` or `dwarf` may take more than a moment, and is still to come."""
        if "_symbols" in vars(self):
            return False
        embedded = self._program.elf.section(".gnu_debugdata")
        return bool(embedded and embedded.size > _QUICK_EMBEDDED) or any(
            found.symbols_size > _QUICK_SYMBOLS or (self._needs_checksum(found) and found.file.size > _QUICK_CHECKSUM)
            for found, _ in self._candidates
        )

    @functools.cached_property
    def _symbols(self) -> tuple[Program, OpenFile | None] | None:
        with contextlib.suppress(OSError, Damaged, lzma.LZMAError):
            for found, _ in self._matching:
                if found.symbols_size and not found.file.has_changed:
                    return found.file.program, found.file
            if packed := _content(self._program.elf, ".gnu_debugdata", _LARGEST_EMBEDDED):
                unpacker = lzma.LZMADecompressor(memlimit=_LARGEST_EMBEDDED)
                return Program(unpacker.decompress(packed, _LARGEST_EMBEDDED), is_whole=False), None
        return None

    def name_at(self, address: int) -> str | None:
        """By the symbols that were stripped from the program."""
        if not self._symbols:
            return None
        program, file = self._symbols
        if file and file.has_changed:
            return None
        symbol = program.symbol_at(address)
        return program.name_of(symbol) if symbol else None
