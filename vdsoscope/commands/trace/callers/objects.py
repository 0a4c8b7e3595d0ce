"""The files that the traced processes have mapped.

Each is kept from the first question on, so a frame can be named after its process has ended.
"""

import contextlib
import os
from collections.abc import Sequence

from vdsoscope.commands.trace.callers.native import NativeObject
from vdsoscope.host.process import Process
from vdsoscope.image.address_space import MapsLine
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import mapped

_AT_PHDR, _AT_BASE = 3, 7
_ELF_CLASS_32, _ELF_CLASS_64 = b"\x7fELF\x01", b"\x7fELF\x02"
_MOST_COPIED = 48 << 20


class Objects:
    def __init__(self, vdso_images: Sequence[bytes]) -> None:
        """`vdso_images` may grow, as the tracer meets them."""
        self._vdso_images = vdso_images
        self._objects: dict[tuple[str, int, int], NativeObject | None] = {}
        self._room = _MOST_COPIED

    def at(self, process: Process, line: MapsLine) -> NativeObject | None:
        path = process.file_of(line) if line.inode else None
        # Another process may be able to open a file that this one cannot. A vDSO goes by its ABI.
        version = os.stat(path).st_mtime_ns if path else process.pid if line.inode else bool(line.start >> 32)
        key = line.name, line.inode, version
        if key not in self._objects:
            self._objects[key] = None
            with contextlib.suppress(OSError, Damaged):
                if path:
                    with mapped(path) as data:
                        # A copy outlasts a rewrite of the file, as when a script builds and runs in turn.
                        is_small = len(data) <= min(_MOST_COPIED // 8, self._room)
                        self._room -= len(data) * is_small
                        self._objects[key] = NativeObject(line.name, data[:] if is_small else data)
                elif line.name == "[vdso]":
                    self._objects[key] = NativeObject(line.name, self._vdso_at(line))
        return self._objects[key]

    def _vdso_at(self, line: MapsLine) -> bytes:
        """A kernel has one image an ABI, and a 64-bit one lies above 4 GiB."""
        wanted = _ELF_CLASS_64 if line.start >> 32 else _ELF_CLASS_32
        return next((image for image in self._vdso_images if image.startswith(wanted)), b"")

    def loader_count(self, process: Process, maps: list[MapsLine], line: MapsLine) -> int:
        """Where to look whether the code at `line` may have been replaced; 0 if it stays, or nothing tells."""
        auxv = dict(process.auxv())
        program, loader = (
            next((each for each in maps if each.start <= auxv.get(key, 0) < each.end), None)
            for key in (_AT_PHDR, _AT_BASE)
        )
        if not loader or line.name in (loader.name, program and program.name):
            return 0
        found = self.at(process, loader)
        if not found or found.loader_count is None:
            return 0
        address = loader.start + found.loader_count - found.program.elf.loads[0].address
        is_there = any(each.start <= address < each.end and each.perms[:2] == "rw" for each in maps)
        return address if is_there else 0

    def notes(self) -> list[str]:
        """For the end of the report."""
        return []
