"""What a dynamic loader reads of an ELF file."""

import os
import re
from typing import NamedTuple

from vdsoscope.image import elf
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import Program, mapped

_DT_RPATH, _DT_RUNPATH, _DT_FLAGS_1, _DT_FILTER = 15, 29, 0x6FFFFFFB, 0x7FFFFFFF
_DF_1_NODEFLIB = 0x800
_LONGEST_SEARCH_PATH = 128 << 10


class Header(NamedTuple):
    abi: str | None
    type: int
    interpreter: str | None
    soname: str | None
    needed: tuple[str, ...]
    rpath: str | None
    runpath: str | None
    glibc: int  # the newest 2.N that it defines; 0 unless it is part of glibc
    shuns_default_folders: bool = False  # linked with -z nodefaultlib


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


def read_header(real: str) -> Header:
    with mapped(real) as data:
        program = Program(data)
        file = program.elf
        versions = re.findall(r"GLIBC_2\.(\d{1,3})\b", " ".join(file.version_definitions().values()))
        return Header(
            file.abi,
            file.type,
            program.interpreter,
            _last(_strings(file, elf.DT_SONAME)),
            (*_strings(file, _DT_FILTER), *_strings(file, elf.DT_NEEDED)),
            _last(_strings(file, _DT_RPATH, _LONGEST_SEARCH_PATH)),
            _last(_strings(file, _DT_RUNPATH, _LONGEST_SEARCH_PATH)),
            max(map(int, versions), default=0),
            bool(file.tags.get(_DT_FLAGS_1, 0) & _DF_1_NODEFLIB),
        )
