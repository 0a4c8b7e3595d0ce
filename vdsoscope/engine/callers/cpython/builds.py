"""Tell from its file whether a program or a library is a Python interpreter, and where it keeps what a walk reads."""

import re
import struct
from dataclasses import dataclass

from vdsoscope._native.protocol import Activation, CpythonLayout
from vdsoscope.programs.program import Program

EVALUATOR = "_PyEval_EvalFrameDefault"

_OLD_FRAMES = {"state_thread_id": 176, "state_frame": 24, "frame_previous": 24, "frame_code": 32}
_OLD_CODE = {"code_first_line": 40, "code_file": 104, "code_name": 112, "code_lines": 120}
_OLD_STRINGS = {"ascii_header_size": 48, "unicode_header_size": 72}
_CODE = {"code_file": 112, "code_name": 128, "code_lines": 136}  # the name is the qualified one
_SINCE_3_12 = {
    **_CODE,
    "activation": Activation.BY_ENTRY_FRAME,
    "frame_code": 0,
    "frame_previous": 8,
    "frame_instruction": 56,
    "code_first_line": 68,
    "ascii_header_size": 40,
    "unicode_header_size": 56,
}
# By minor version, for 64-bit builds with the GIL. The tests hold them against each version's headers.
LAYOUTS = {
    9: {**_OLD_FRAMES, **_OLD_CODE, **_OLD_STRINGS, "activation": Activation.BY_EVALUATOR, "frame_instruction": 104},
    10: {
        **_OLD_FRAMES,
        **_OLD_CODE,
        **_OLD_STRINGS,
        "activation": Activation.BY_C_FRAME,
        "state_c_frame": 48,
        "c_frame_previous": 8,
        "frame_instruction": 96,
    },
    11: {
        **_CODE,
        **_OLD_STRINGS,
        "activation": Activation.BY_C_FRAME,
        "state_thread_id": 152,
        "state_c_frame": 56,
        "c_frame_frame": 8,
        "c_frame_previous": 16,
        "frame_code": 32,
        "frame_previous": 48,
        "frame_instruction": 56,
        "frame_is_entry": 68,
        "code_first_line": 72,
        "code_instructions": 184,
    },
    12: {**_SINCE_3_12, "state_thread_id": 136, "state_c_frame": 56, "frame_owner": 70, "code_instructions": 192},
    13: {**_SINCE_3_12, "state_thread_id": 152, "state_frame": 72, "frame_owner": 70, "code_instructions": 200},
    14: {**_SINCE_3_12, "state_thread_id": 152, "state_frame": 72, "frame_owner": 74, "code_instructions": 208},
}
_FINALIZING = {9: 16, 10: 16, 11: 24, 12: 24}  # within _PyRuntime. Later versions publish it

# Since 3.13 _PyRuntime starts with a cookie, the version, whether it is free-threaded, its size, and _finalizing.
_PUBLISHED = struct.Struct("<8sQQQQ")
_COOKIE = b"xdebugpy"
_RELEASE_LEVEL, _RELEASE_CANDIDATE = 0xF0, 0xC0
_CACHE_TAG = re.compile(rb"cpython-(\d)(\d\d?)\0")
_ONLY_IN_DEBUG_BUILDS = b"gettotalrefcount"


@dataclass(frozen=True)
class Build:
    minor: int
    finalizing: int | None  # as linked
    evaluator: range  # as linked; empty in a static program without symbols

    def layout(self, bias: int) -> CpythonLayout:
        finalizing = 0 if self.finalizing is None else self.finalizing + bias
        return CpythonLayout(finalizing=finalizing, **LAYOUTS[self.minor])


@dataclass(frozen=True)
class Unreadable:
    what: str  # follows "it is"


def _exports(program: Program, name: str) -> bool:
    """Most files are ruled out without sorting their symbols."""
    tables = filter(None, map(program.elf.section, (".dynstr", ".strtab")))
    needle = name.encode() + b"\0"
    is_mentioned = any(program.data.find(needle, each.offset, each.offset + each.size) >= 0 for each in tables)
    return is_mentioned and program.symbol_named(name) is not None


def _is_cpython(program: Program) -> bool:
    if program.elf.section(".PyRuntime") or _exports(program, "PyEval_EvalFrameEx"):
        return True
    return program.is_static and not program.go and program.contains(b"Fatal Python error: \0")


def _version(program: Program) -> tuple[int, int] | None:
    """From sys.implementation.cache_tag, which no build strips."""
    tags = (_CACHE_TAG.match(program.bytes_at(address, 16)) for address in program.find(b"cpython-", program.loaded))
    return next(((int(tag[1]), int(tag[2])) for tag in tags if tag), None)


def _runtime(program: Program) -> int | None:
    if section := program.elf.section(".PyRuntime"):
        return section.address
    symbol = program.symbol_named("_PyRuntime")
    return symbol.start if symbol else None


def _build_of(program: Program, minor: int) -> Build | Unreadable:
    runtime, symbol = _runtime(program), program.symbol_named(EVALUATOR)
    evaluator = range(symbol.start, symbol.start + symbol.size) if symbol else range(0)
    if not evaluator and LAYOUTS[minor]["activation"] == Activation.BY_EVALUATOR:
        return Unreadable(f"a static CPython 3.{minor} with no symbols at all")
    if minor in _FINALIZING:
        return Build(minor, None if runtime is None else runtime + _FINALIZING[minor], evaluator)
    head = program.bytes_at(runtime or 0, _PUBLISHED.size).ljust(_PUBLISHED.size, b"\0")
    cookie, version, is_free_threaded, _, finalizing = _PUBLISHED.unpack(head)
    if runtime is None or cookie != _COOKIE:
        return Unreadable(f"a CPython 3.{minor} that does not publish its layout")
    if is_free_threaded:
        return Unreadable(f"a free-threaded build of CPython 3.{minor}")
    if version & _RELEASE_LEVEL < _RELEASE_CANDIDATE:
        return Unreadable(f"an alpha or a beta of CPython 3.{minor}")
    return Build(minor, runtime + finalizing, evaluator)


def recognise(program: Program) -> Build | Unreadable | None:
    """None if it is no interpreter."""
    if _exports(program, "pypy_main_startup"):
        return Unreadable("PyPy")
    if not _is_cpython(program):
        return None
    version = _version(program)
    if version is None:
        return Unreadable("a CPython that does not tell its version, such as 2.7")
    name = f"CPython {version[0]}.{version[1]}"
    if version[0] != 3 or version[1] not in LAYOUTS:
        return Unreadable(name)
    if program.elf.bits != 64:
        return Unreadable(f"a 32-bit build of {name}")
    if program.contains(_ONLY_IN_DEBUG_BUILDS):
        return Unreadable(f"a debug build of {name}")
    return _build_of(program, version[1])
