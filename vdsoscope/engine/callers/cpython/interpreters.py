"""The Python interpreters that a trace meets. The hook knows each loaded copy by its number."""

import contextlib
import os
import re
from dataclasses import dataclass

from vdsoscope._native.protocol import Activation, CodeMessage, CpythonLayout, StepFlag
from vdsoscope.engine.callers.cpython.builds import LAYOUTS, Build, Unreadable, recognise
from vdsoscope.engine.callers.cpython.evaluator import is_evaluator, is_plumbing
from vdsoscope.engine.callers.cpython.lines import line_of
from vdsoscope.engine.callers.native import NativeObject
from vdsoscope.engine.callers.objects import Objects
from vdsoscope.engine.callers.place import Place
from vdsoscope.engine.callers.sites import Finding, FixedSite, Skips
from vdsoscope.engine.frames import Caller
from vdsoscope.host.process import Process
from vdsoscope.image.address_space import MapsLine
from vdsoscope.image.elf import Damaged
from vdsoscope.values import decode_name

_LIKELY_NAME = re.compile(r"(lib)?(python|pypy)")
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}  # by the width of a character
_READABLE = f"default 64-bit builds of CPython 3.{min(LAYOUTS)} to 3.{max(LAYOUTS)}"


@dataclass(frozen=True)
class _Loaded:
    holder: NativeObject
    build: Build
    bias: int


def _text(data: bytes, width: int) -> str:
    """Python keeps a file name's bad bytes as surrogates. They are spelt out, as in any other name."""
    encoding = _ENCODINGS.get(width, "latin-1")
    try:
        return decode_name(data.decode(encoding, "surrogatepass").encode("utf-8", "surrogateescape"))
    except UnicodeError:
        return data.decode(encoding, "replace")


class Interpreters:
    def __init__(self, objects: Objects, skips: Skips, is_native: bool) -> None:
        self._objects, self._skips, self._is_native = objects, skips, is_native
        self._builds: dict[NativeObject, Build | Unreadable | None] = {}
        self._numbers: dict[_Loaded, int] = {}
        self._loaded: dict[int, _Loaded] = {}
        self._refusals: dict[str, str] = {}  # by file, of those that a walk has passed through
        self._ran_code: set[NativeObject] = set()
        self._named_code: set[NativeObject] = set()

    def _build(self, holder: NativeObject | None) -> Build | Unreadable | None:
        if holder is None or self._is_native:
            return None
        if holder not in self._builds:
            self._builds[holder] = None
            with contextlib.suppress(Damaged):
                self._builds[holder] = None if holder.program.has_shrunk else recognise(holder.program)
        return self._builds[holder]

    def _find_in(self, process: Process, maps: list[MapsLine]) -> _Loaded | None:
        """The process's interpreter, if it can be read. It is the program, or a library that says so by its name."""
        code = [line for line in maps if "x" in line.perms and line.inode]
        named = (line for line in code[1:] if _LIKELY_NAME.match(os.path.basename(line.name)))
        for line in (*code[:1], *named):
            holder = self._objects.at(process, line)
            build = self._build(holder)
            middle = (line.start + line.end) // 2
            if holder and isinstance(build, Build) and (linked := holder.linked(line, middle)) is not None:
                return _Loaded(holder, build, middle - linked)
        return None

    def _number(self, loaded: _Loaded) -> int:
        number = self._numbers.setdefault(loaded, len(self._numbers) + 1)
        self._loaded[number] = loaded
        return number

    def prepare(self, process: Process) -> int:
        """Return the number of the process's interpreter, or 0."""
        loaded = self._find_in(process, process.maps())
        return self._number(loaded) if loaded else 0

    def adjust(self, place: Place, finding: Finding) -> Finding:
        holder, linked = place.holder, place.linked
        build = self._build(holder)
        if holder and isinstance(build, Unreadable):
            self._refusals[holder.name] = build.what
        if holder and linked is not None and isinstance(build, Build):
            loaded = _Loaded(holder, build, place.pc - linked)
            flags = finding.flags | self._flags(loaded, linked - 1)
            # The evaluator stands for the Python frames that it runs, so --skip is held against those instead.
            # Without symbols, any function may be the evaluator.
            if flags & StepFlag.IS_WRAPPER and (not build.evaluator or is_evaluator(holder, build, linked - 1)):
                flags -= StepFlag.IS_WRAPPER
            return finding._replace(flags=flags, interpreter=self._number(loaded))
        if place.snapshot.once(_Loaded, lambda: self._find_in(place.process, place.maps)):
            return finding._replace(flags=finding.flags | StepFlag.MAY_SERVE_SCRIPT)
        return finding

    def _flags(self, loaded: _Loaded, address: int) -> int:
        holder, build = loaded.holder, loaded.build
        if address in build.evaluator:
            self._ran_code.add(holder)
        flags = StepFlag.MAY_SERVE_SCRIPT | StepFlag.IS_PLUMBING * is_plumbing(holder, address)
        if LAYOUTS[build.minor]["activation"] == Activation.BY_EVALUATOR and is_evaluator(holder, build, address):
            flags |= StepFlag.IS_EVALUATOR
        return flags

    def layout(self, number: int) -> CpythonLayout | None:
        """The program can overwrite the numbers."""
        loaded = self._loaded.get(number)
        return loaded.build.layout(loaded.bias) if loaded else None

    def finding(self, code: CodeMessage, texts: bytes) -> Finding | None:
        """For a place in a code object."""
        loaded = self._loaded.get(code.interpreter)
        if loaded is None:
            return None
        self._named_code.add(loaded.holder)
        lines_start = code.name_size + code.file_size
        name = _text(texts[: code.name_size], code.name_width)
        file = _text(texts[code.name_size : lines_start], code.file_width)
        line = line_of(loaded.build.minor, texts[lines_start:], code.first_line, code.instruction)
        frame = Caller(name or "<no name>", loaded.holder.name, None, file, line, language="python")
        # Since 3.13 a frame of the interpreter's own lies around a class's __init__, and tracebacks leave it out.
        if name == file == "__init__" and line is None:
            return Finding(FixedSite(frame), None, StepFlag.IS_WRAPPER | StepFlag.IS_PLUMBING)
        return Finding(FixedSite(frame), None, StepFlag.IS_WRAPPER * (frame in self._skips))

    def notes(self) -> list[str]:
        refused = [
            f"Python frames cannot be read in {name}, so its callers are native frames: it is {what}. "
            f"vdsoscope reads {_READABLE}."
            for name, what in sorted(self._refusals.items())
        ]
        unread = [
            f"No call led to a Python frame, though {name} was running code, so its callers are native frames. "
            "The calls may have come where those frames cannot be read, as in a signal handler or at shutdown, "
            "or the build may keep them elsewhere than its version does."
            for name in sorted({each.name for each in self._ran_code - self._named_code})
        ]
        return refused + unread
