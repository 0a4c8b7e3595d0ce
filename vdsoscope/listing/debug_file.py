"""Find and read an image's debug file: the unstripped copy that has its true names and source lines."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING

from vdsoscope.errors import InputError
from vdsoscope.image import elf
from vdsoscope.image.debug_places import vdso_paths
from vdsoscope.image.elf import Damaged, Elf, name_at, parsing
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import StrPath

if TYPE_CHECKING:
    from vdsoscope.programs.lines import Lines

MAX_SIZE = 32 << 20  # real ones are under 1 MiB
MAX_SYMBOLS = 1 << 16  # real ones have under 200
# `dump --symbols` marks its output with a file symbol of this name. The function names in such a file may be
# inferred, so it is never taken for a debug file.
WRITTEN_BY_US = "vdsoscope"
_STT_FILE = 4
SYMBOL_SIZES = {32: 16, 64: 24}
_WHERE_FROM = (
    "Use vdso*.so or vdso*.so.debug from the debug package of the same kernel, or vdso*.so.dbg from its build tree."
)


class DebugFile:
    """`functions` maps each function's link address to its name, and `sizes` maps it to its size."""

    def __init__(self, vdso: Vdso, path: str, data: bytes) -> None:
        self.path = path
        self.functions: dict[int, str] = {}
        self.sizes: dict[int, int] = {}
        self._data = data
        self._damage: str | None = None
        file = Elf(data)
        self.has_lines = bool(file.section(".debug_info") or file.section(".zdebug_info"))
        for name, value, size, kind in defined_symbols(file):
            if (name, kind) == (WRITTEN_BY_US, _STT_FILE):
                raise Damaged("`dump --symbols` wrote it, so its names may be inferred and not the kernel's")
            address = vdso.arch.code_address(value)
            if name and kind == elf.STT_FUNC and vdso.holds(address, size):
                self.functions.setdefault(address, name)
                self.sizes[address] = max(size, self.sizes.get(address, 0))
        if not self.functions:
            raise Damaged("it is stripped")
        # Among aliases, prefer the name that a listing shows when it has no debug file.
        self.functions.update((vdso.arch.code_address(e.address), e.name) for e in reversed(vdso.functions))

    @functools.cached_property
    def _lines(self) -> "Lines | None":
        from vdsoscope.programs.debug_files import DebugFiles, Home
        from vdsoscope.programs.lines import Lines
        from vdsoscope.programs.program import Program

        home = Home("", os.path.realpath(self.path), os.environ)  # from there, dwz's common file is found
        try:
            dwarf = DebugFiles(Program(self._data, is_whole=False), [home]).dwarf
        except Damaged as error:
            self._damage = str(error)
            return None
        return Lines(dwarf) if dwarf else None

    def place(self, address: int) -> tuple[str | None, int | None]:
        """The file and the line; in inlined code, the innermost. The first use reads the DWARF, in a child."""
        frames = self._lines.frames(address) if self.has_lines and self._lines else []
        return (frames[0].file, frames[0].line) if frames else (None, None)

    @property
    def problem(self) -> str | None:
        """Why `place` gave no source lines, if the reason is known."""
        if not self.has_lines:
            return "it has no DWARF"
        lines: Lines | None = vars(self).get("_lines")
        return lines.problem if lines else self._damage


def defined_symbols(file: Elf) -> Iterator[tuple[str, int, int, int]]:
    """Name, value, size and type of what .symtab defines."""
    table = file.section(".symtab")
    if not table:
        if file.header.e_shoff and not file.sections:
            raise Damaged("its section headers are cut off or damaged")
        return
    count = table.size // SYMBOL_SIZES[file.bits]
    if count > MAX_SYMBOLS:
        raise Damaged(f"it has {count:,} symbols, and the limit is {MAX_SYMBOLS:,}")
    if table.link >= len(file.sections):
        raise Damaged("its symbols have no names")
    strings = file.sections[table.link]
    names = file.read(strings.offset, strings.size, "the symbol names")
    for name, value, size, info, section in file.symbol_rows(table.offset, count):
        if section:
            yield name_at(names, name), value, size, info & 0xF


def _build_id(file: Elf) -> str | None:
    """Look in the sections first. In a file that has only the debug part, the segments may point at nothing."""
    with contextlib.suppress(Damaged), parsing("a note"):
        for section in file.parser.iter_sections("SHT_NOTE"):
            for note in section.iter_notes():  # type: ignore[attr-defined]
                if note["n_type"] == "NT_GNU_BUILD_ID" and note["n_name"] == "GNU":
                    return str(note["n_desc"])
    found = elf.build_id_in(file.notes())
    return None if found is None else found.hex()


def _read(path: str) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise Damaged("it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
    if status.st_size > MAX_SIZE:
        raise Damaged(f"it has {status.st_size:,} bytes, and the limit is {MAX_SIZE >> 20} MiB")
    with open(path, "rb") as file:
        return file.read(MAX_SIZE)


def _checked(vdso: Vdso, path: str, data: bytes) -> DebugFile:
    if not data.startswith(elf.MAGIC):
        raise Damaged("it is not an ELF file")
    if (build_id := _build_id(Elf(data))) != vdso.build_id:
        has = f"its build id is {build_id}" if build_id else "it has no build id"
        raise Damaged(f"{has}, and this {vdso.abi} vDSO's is {vdso.build_id}")
    return DebugFile(vdso, path, data)


def _given(vdso: Vdso, path: str) -> DebugFile:
    try:
        data = _read(path)
        if not vdso.build_id:
            raise InputError(
                f"{vdso.origin} has no build id, so {path} cannot be matched to it", "Leave --debug-file out."
            )
        return _checked(vdso, path, data)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", _WHERE_FROM) from None
    except Damaged as error:
        raise InputError(f"{path} is not this vDSO's debug file: {error}", _WHERE_FROM) from None


def _installed(vdso: Vdso) -> Iterator[DebugFile]:
    with contextlib.suppress(Damaged):  # powerpc maps its image unstripped, and --file may name a debug file
        yield DebugFile(vdso, vdso.origin, vdso.data)
    if not vdso.build_id:
        return
    trees = []
    with contextlib.suppress(OSError):  # the working folder may be gone
        trees.append(os.getcwd())
        if os.path.isfile(vdso.origin):  # a vmlinux, or arch/*/boot/IMAGE
            folder = os.path.dirname(os.path.realpath(vdso.origin))
            trees += [folder, f"{folder}/../../.."]
    wanted = bytes.fromhex(vdso.build_id)
    for path in vdso_paths(vdso.build_id, trees):
        with contextlib.suppress(OSError, Damaged):
            data = _read(path)
            if wanted in data:  # spares parsing every other kernel's
                yield _checked(vdso, path, data)


def find_debug_file(vdso: Vdso, path: StrPath | None = None) -> DebugFile | None:
    """The debug file at `path`, which must match the image, or else one from the usual places.

    An installed file that has source lines is preferred to one that has only names.
    """
    if path is not None:
        return _given(vdso, os.fspath(path))
    names_only = None
    for found in _installed(vdso):
        if found.has_lines:
            return found
        names_only = names_only or found
    return names_only
