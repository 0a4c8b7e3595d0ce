"""The files that the traced processes have mapped.

Each is kept from the first question on, so a frame can be named after its process has ended.
"""

import contextlib
import os
from collections.abc import Sequence

from vdsoscope.engine.callers.native import NativeObject, Patience
from vdsoscope.host.process import Process, read_text
from vdsoscope.image.address_space import MapsLine
from vdsoscope.image.elf import DT_NEEDED, DT_SONAME, Damaged
from vdsoscope.programs.debug_files import Home
from vdsoscope.programs.roots import OpenFile
from vdsoscope.values import printable

_AT_PHDR, _AT_BASE = 3, 7
_ELF_CLASS_32, _ELF_CLASS_64 = b"\x7fELF\x01", b"\x7fELF\x02"
_MOST_COPIED = 48 << 20
_MOST_NOTES, _MOST_NAMED = 8, 3


def _homes(process: Process, name: str) -> list[Home]:
    """Where a file's debug information may be: under the process's root, and under ours."""
    name, root = name.removesuffix(" (deleted)"), f"{process.folder}/root"
    variables = (read_text(f"{process.folder}/environ") or "").split("\0")
    environment = {key: value for key, _, value in (variable.partition("=") for variable in variables)}
    ours = Home("", name, os.environ)
    try:
        changed_root = os.readlink(root).rstrip("/")  # after a chroot, the maps give paths from outside it
    except OSError:
        return [ours]
    inside = name.removeprefix(changed_root) if name.startswith(f"{changed_root}/") else name
    return [Home(root, inside, environment), ours]


def _some_of(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


class Objects:
    def __init__(self, vdso_images: Sequence[bytes]) -> None:
        """`vdso_images` may grow, as the tracer meets them."""
        self._vdso_images = vdso_images
        self._objects: dict[tuple[str, int, int], NativeObject | None] = {}
        self._room = _MOST_COPIED
        self._patience = Patience()

    def at(self, process: Process, line: MapsLine) -> NativeObject | None:
        path = process.file_of(line) if line.inode else None
        # Another process may be able to open a file that this one cannot. A vDSO goes by its ABI.
        version = os.stat(path).st_mtime_ns if path else process.pid if line.inode else bool(line.start >> 32)
        key = line.name, line.inode, version
        if key not in self._objects:
            self._objects[key] = None
            with contextlib.suppress(OSError, Damaged):
                if path:
                    self._objects[key] = self._read(path, line.name, _homes(process, line.name))
                elif line.name == "[vdso]":
                    self._objects[key] = NativeObject(line.name, self._vdso_at(line), patience=self._patience)
        return self._objects[key]

    def _read(self, path: str, name: str, homes: list[Home]) -> NativeObject:
        file = OpenFile(path)
        data = file.glance().data
        if len(data) > min(_MOST_COPIED // 8, self._room):
            return NativeObject(name, data, homes, file, self._patience)
        # A copy outlasts a rewrite of the file, as when a script builds and runs in turn.
        self._room -= len(data)
        return NativeObject(name, data[:], homes, patience=self._patience)

    def _vdso_at(self, line: MapsLine) -> bytes:
        """A kernel has one image an ABI, and a 64-bit one lies above 4 GiB."""
        wanted = _ELF_CLASS_64 if line.start >> 32 else _ELF_CLASS_32
        return next((image for image in self._vdso_images if image.startswith(wanted)), b"")

    def _is_needed_by(self, process: Process, maps: list[MapsLine], program: MapsLine, line: MapsLine) -> bool:
        """A library that the program is linked against is never unloaded. A second copy of it may be."""
        main, library = self.at(process, program), self.at(process, line)
        if not main or not library or main.program.has_shrunk or library.program.has_shrunk:
            return False
        with contextlib.suppress(Damaged):
            for soname in set(library.program.elf.tag_strings(DT_SONAME)):
                copies = {each.name for each in maps if os.path.basename(each.name).startswith(soname)}
                return copies == {line.name} and soname in main.program.elf.tag_strings(DT_NEEDED)
        return False

    def loader_count(self, process: Process, maps: list[MapsLine], line: MapsLine | None) -> int:
        """Where to look whether any code, or that at `line`, may have been replaced. 0 if it stays or nothing tells."""
        auxv = dict(process.auxv())
        program, loader = (
            next((each for each in maps if each.start <= auxv.get(key, 0) < each.end), None)
            for key in (_AT_PHDR, _AT_BASE)
        )
        if not loader or (line and line.name in (loader.name, program and program.name)):
            return 0
        if line and program and self._is_needed_by(process, maps, program, line):
            return 0
        found = self.at(process, loader)
        if not found or found.loader_count is None:
            return 0
        address = loader.start + found.loader_count - found.program.elf.loads[0].address
        is_there = any(each.start <= address < each.end and each.perms[:2] == "rw" for each in maps)
        return address if is_there else 0

    def notes(self) -> list[str]:
        """For the end of the report."""
        names: dict[str, list[str]] = {}
        for found in filter(None, self._objects.values()):
            if found.problem and found.name not in names.setdefault(found.problem, []):
                names[found.problem].append(found.name)
        return [
            printable(f"The debug information of {_some_of(files)} could not be used in full: {problem}.")
            for problem, files in list(names.items())[:_MOST_NOTES]
        ]
