"""Find a program's interpreter and libraries as the kernel and the dynamic loader would. Nothing is run."""

import functools
import os
import re
import struct
from typing import NamedTuple

from vdsoscope.image import elf
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import Program, mapped

_DT_RPATH, _DT_RUNPATH = 15, 29
_TRIPLETS = {"x86_64": "x86_64-linux-gnu", "i386": "i386-linux-gnu", "aarch64": "aarch64-linux-gnu"}
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_MOST_LINKS = 40
MOST_LIBRARIES = 2048


class Header(NamedTuple):
    abi: str | None
    type: int
    interpreter: str | None
    soname: str | None
    needed: tuple[str, ...]
    rpath: str | None
    runpath: str | None
    glibc: int  # the newest 2.N that it defines; 0 unless it is part of glibc


def _header(program: Program) -> Header:
    file = program.elf

    def strings(tag: int) -> list[str]:
        return [os.fsdecode(file.strings[at : at + 4096].partition(b"\0")[0]) for t, at in file.dynamic if t == tag]

    soname, rpath, runpath = (next(iter(strings(tag)), None) for tag in (elf.DT_SONAME, _DT_RPATH, _DT_RUNPATH))
    versions = re.findall(r"GLIBC_2\.(\d{1,3})\b", " ".join(file.version_definitions().values()))
    return Header(
        file.abi,
        file.type,
        program.interpreter,
        soname,
        tuple(strings(elf.DT_NEEDED)),
        rpath,
        runpath,
        max(map(int, versions), default=0),
    )


class Loader:
    """Paths are as a process under `root` would see them, until `real` makes them this machine's."""

    def __init__(self, root: str | None) -> None:
        self.root = os.path.realpath(root).rstrip("/") if root else ""
        self.header = functools.cache(self._header)
        self.resolve = functools.cache(self._resolve)

    def _resolve(self, path: str) -> str:
        """A link that is absolute, or climbs too far, stays inside the root."""
        if not self.root:
            return os.path.realpath(path)
        done: list[str] = []
        rest, links = path.split("/")[::-1], 0
        while rest:
            part = rest.pop()
            here = "/".join([self.root, *done, part])
            if part == "..":
                del done[-1:]
            elif part not in ("", ".") and os.path.islink(here):
                if (links := links + 1) > _MOST_LINKS:
                    raise OSError(40, os.strerror(40))
                target = os.readlink(here)
                rest += target.split("/")[::-1]
                done = [] if target.startswith("/") else done
            elif part not in ("", "."):
                done.append(part)
        return "/" + "/".join(done)

    def real(self, path: str) -> str:
        return self.root + self.resolve(path)

    def _header(self, real: str) -> Header:
        with mapped(real) as data:
            return _header(Program(data))

    def _content(self, path: str) -> bytes:
        try:
            with mapped(self.real(path)) as data:
                return data[: 16 << 20]
        except (OSError, Damaged):
            return b""

    @functools.cached_property
    def _cache(self) -> dict[str, list[str]]:
        data = self._content("/etc/ld.so.cache")
        data = data[max(data.find(_CACHE_MAGIC), 0) :]
        count = int.from_bytes(data[20:24], "little") if data.startswith(_CACHE_MAGIC) else 0
        found: dict[str, list[str]] = {}
        for _, name, path, _, capabilities in struct.iter_unpack(
            "<iIIIQ", data[48 : 48 + 24 * count] if 48 + 24 * count <= len(data) else b""
        ):
            texts = [os.fsdecode(data[at : at + 512].partition(b"\0")[0]) for at in (name, path)]
            found.setdefault(texts[0], []).extend(texts[1:] * (not capabilities))
        return found

    def _folders(self, text: str | None, owner: str, abi: str) -> list[str]:
        values = {
            "ORIGIN": [os.path.dirname(owner)],
            "LIB": [f"lib/{_TRIPLETS[abi]}", "lib64", "lib"],
            "PLATFORM": [abi],
        }
        folders = list(filter(None, (text or "").split(":")))[:256]
        for name, choices in values.items():
            mark = re.compile(rf"\${name}\b|\$\{{{name}\}}")
            folders = list(dict.fromkeys(c.join(mark.split(folder)) for folder in folders for c in choices))
        return folders

    def _defaults(self, name: str, main: Header) -> list[str]:
        if "ld-musl" in (main.interpreter or ""):
            listed = self._content(f"/etc/{os.path.basename(main.interpreter or '').partition('.')[0]}.path")
            folders = list(filter(None, re.split("[:\n]", os.fsdecode(listed)))) or [
                "/lib",
                "/usr/local/lib",
                "/usr/lib",
            ]
            return [main.interpreter or ""] * name.startswith("libc.") + [f"{folder}/{name}" for folder in folders]
        parts = f"lib/{_TRIPLETS[main.abi or '']}", "lib32" if main.abi == "i386" else "lib64", "lib"
        return [*self._cache.get(name, ()), *(f"{top}/{part}/{name}" for part in parts for top in ("", "/usr"))]

    def _first_fitting(self, paths: list[str], abi: str | None) -> tuple[str, Header] | None:
        for path in paths:
            try:
                if (header := self.header(self.real(path))).abi == abi:
                    return path, header
            except (OSError, ValueError, Damaged):
                continue
        return None

    def libraries(self, path: str) -> tuple[list[str], list[str]]:
        """Those that were found, breadth first, and the names of those that were not."""
        main, path = self.header(self.real(path)), self.resolve(path)
        abi = main.abi or ""
        environment = self._folders(None if self.root else os.environ.get("LD_LIBRARY_PATH"), path, abi)
        first = (
            [main.interpreter, *os.fsdecode(self._content("/etc/ld.so.preload")).split()] if main.interpreter else []
        )
        queue: list[tuple[str, Header, list[str]]] = [(path, main._replace(needed=(*main.needed, *first)), [])]
        found, missing, known = [], [], {main.soname}
        for owner, header, inherited in queue:
            rpath = ([] if header.runpath else self._folders(header.rpath, owner, abi)) + inherited
            folders = ([] if header.runpath else rpath) + environment + self._folders(header.runpath, owner, abi)
            for name in (name for name in header.needed if name not in known and len(known) < MOST_LIBRARIES):
                known.add(name)
                searched = [*(f"{folder}/{name}" for folder in folders), *self._defaults(name, main)]
                if library := self._first_fitting(
                    self._folders(name, owner, abi) if "/" in name else searched, main.abi
                ):
                    known.add(library[1].soname)
                    found.append(library[0])
                    queue.append((*library, rpath))
                else:
                    missing.append(name)
        return found, missing

    def interpreter_of(self, first_line: bytes) -> str:
        """What a script's #! line runs, seen through env."""
        program, *words = os.fsdecode(first_line[2:].replace(b"\0", b" ")).split() or [""]
        words = re.sub(r"(^| )(-[uC]|--unset|--chdir) \S+|^-S", "", " ".join(words)).split()
        name = next((word for word in words if not word.startswith("-") and "=" not in word), None)
        if os.path.basename(program) != "env" or not name:
            return program
        search = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        paths = [
            os.path.join(folder, name)
            for folder in (search if self.root else os.environ.get("PATH", search)).split(":")
        ]
        return next(
            (path for path in paths if os.path.isfile(self.real(path)) and os.access(self.real(path), os.X_OK)), name
        )
