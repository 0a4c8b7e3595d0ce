"""What a dynamic loader reads of an ELF file."""

import os
import re
from typing import NamedTuple

from vdsoscope.image import elf
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import Program, mapped

_DT_RPATH, _DT_RUNPATH, _DT_FLAGS_1 = 15, 29, 0x6FFFFFFB
_DT_DEPAUDIT, _DT_AUDIT, _DT_AUXILIARY, _DT_FILTER = 0x6FFFFEFB, 0x6FFFFEFC, 0x7FFFFFFD, 0x7FFFFFFF
_DF_1_NODEFLIB = 0x800
_LONGEST_SEARCH_PATH = 128 << 10
_GLIBC_SONAME = re.compile(r"(ld-linux[\w-]*|lib(c|m|mvec|pthread|rt|dl|util|resolv|anl|nsl|c_malloc_debug))\.so\.\d")


class Header(NamedTuple):
    abi: str | None
    type: int
    interpreter: str | None
    soname: str | None
    needed: tuple[str, ...]
    rpath: str | None
    runpath: str | None
    glibc: int  # the newest 2.N that it defines; 0 unless it is part of glibc
    is_musl: bool  # it is musl's one file, which is both libc and loader
    shuns_default_folders: bool  # linked with -z nodefaultlib
    auxiliaries: tuple[str, ...]  # libraries that are loaded with it if they exist
    auditors: tuple[str, ...]  # libraries that the loader runs in the process, to watch its own work

    @property
    def is_libc(self) -> bool:
        return bool(self.glibc) or self.is_musl


def _strings(file: elf.Elf, wanted: int, longest: int = elf.MAX_NAME) -> list[str]:
    texts = []
    for at in (value for tag, value in file.dynamic if tag == wanted):
        text = file.strings[at : at + longest + 1].partition(b"\0")[0]
        if len(text) > longest:
            raise Damaged(f"a name in its dynamic section is longer than {longest:,} bytes, which is the limit")
        texts.append(os.fsdecode(text))
    return texts


def _last(texts: list[str]) -> str | None:
    return texts[-1] if texts else None


def _glibc_version(file: elf.Elf, soname: str | None) -> int:
    """Any library may define glibc's version names, as libgcc_s does. Only glibc's own use its private interface."""
    if not _GLIBC_SONAME.fullmatch(soname or "") or b"GLIBC_PRIVATE\0" not in file.strings:
        return 0
    versions = re.findall(r"GLIBC_2\.(\d{1,3})\b", " ".join(file.version_definitions().values()))
    return max(map(int, versions), default=0)


def _is_musl(program: Program) -> bool:
    """By its content, since it has many names and may have no SONAME."""
    tags = program.elf.tags
    if elf.DT_NEEDED in tags or elf.DT_STRTAB not in tags:
        return False
    return b"__libc_start_main\0" in program.elf.strings and program.contains(b"musl libc (")


def read_header(real: str) -> Header:
    with mapped(real) as data:
        program = Program(data)
        file = program.elf
        soname = _last(_strings(file, elf.DT_SONAME))
        auditors = ":".join([*_strings(file, _DT_AUDIT), *_strings(file, _DT_DEPAUDIT)])
        return Header(
            file.abi,
            file.type,
            program.interpreter,
            soname,
            (*_strings(file, _DT_FILTER), *_strings(file, elf.DT_NEEDED)),
            _last(_strings(file, _DT_RPATH, _LONGEST_SEARCH_PATH)),
            _last(_strings(file, _DT_RUNPATH, _LONGEST_SEARCH_PATH)),
            _glibc_version(file, soname),
            _is_musl(program),
            bool(file.tags.get(_DT_FLAGS_1, 0) & _DF_1_NODEFLIB),
            tuple(_strings(file, _DT_AUXILIARY)),
            tuple(filter(None, auditors.split(":"))),
        )
