"""Source lines and inlined functions, from DWARF, by the symbolic library."""

import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
import time
import weakref
from typing import Any, NamedTuple

from vdsoscope.image.elf import PT_LOAD, Damaged
from vdsoscope.importing import own_import_path
from vdsoscope.programs.common_names import CommonNames
from vdsoscope.programs.debug_files import Dwarf, common_link
from vdsoscope.programs.program import Program
from vdsoscope.programs.roots import OpenFile

LONGEST_READ = 120  # seconds, for one file
NO_LIBRARY = "the symbolic package is not installed (it has wheels for glibc 2.28 and later)"
_CHILD = os.path.join(os.path.dirname(__file__), "lines_child.py")
_TABLE_SPAN = 1 << 32  # symbolic's addresses count from the first segment, in 32 bits


class SourceFrame(NamedTuple):
    function: str | None  # mangled
    file: str | None
    line: int | None


class Lines:
    """A child starts to read the whole file at once. What goes wrong is no error: `problem` then says it."""

    def __init__(self, dwarf: Dwarf) -> None:
        self.problem: str | None = None
        self._dwarf = dwarf
        self._child: subprocess.Popen[bytes] | None = None
        self._table: Any = None
        self._deadline = time.monotonic() + LONGEST_READ
        try:
            self._start()
        except (OSError, Damaged) as error:
            self.problem = str(error)

    def _start(self) -> None:
        if not importlib.util.find_spec("symbolic"):
            raise Damaged(NO_LIBRARY)
        file = self._dwarf.file
        if self._has_changed():
            raise Damaged("the file was overwritten")
        self._program = file.program if isinstance(file, OpenFile) else Program(file, is_whole=False)
        self._base = next((s.address for s in self._program.elf.segments if s.type == PT_LOAD), 0)
        self._common_name = common_link(self._program.elf)[0]
        with contextlib.ExitStack() as cleanup:
            if isinstance(file, OpenFile):
                source = file.descriptor
            else:
                copy = cleanup.enter_context(open(os.memfd_create("dwarf"), "wb"))
                copy.write(file)
                copy.flush()
                source = copy.fileno()
            self._output = os.memfd_create("lines")
            self._close_output = weakref.finalize(self, os.close, self._output)
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", _CHILD, str(source), *own_import_path()],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=subprocess.DEVNULL,
                pass_fds=[source],
                start_new_session=True,  # Ctrl-C ends a trace, whose report still needs this
            )
        self._end_child = weakref.finalize(self, _end, self._child)

    def _has_changed(self) -> bool:
        return any(isinstance(file, OpenFile) and file.has_changed for file in self._dwarf)

    def is_ready(self, patience: float = 0) -> bool:
        """Whether the child has ended, after waiting for so many seconds at most."""
        if self._child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(patience)
        return not self._child or self._child.returncode is not None

    @property
    def is_quick(self) -> bool:
        """Whether `frames` would return at once: its first use loads the library, and dwz's names are slow."""
        return not self._child and not (self._table and self._common_name)

    def collect(self) -> None:
        """Wait for the child, and take its table."""
        if not self._child:
            return
        is_in_time = self.is_ready(max(self._deadline - time.monotonic(), 0))
        self._end_child()
        self._child = None
        try:
            if not is_in_time:
                raise Damaged(f"reading it took more than {LONGEST_READ} s")
            if self._has_changed():
                raise Damaged("the file was overwritten")
            self._table = _open_table(self._output)
        except Damaged as error:
            self.problem = str(error)
        finally:
            self._close_output()

    @functools.cached_property
    def _common_names(self) -> CommonNames:
        if not self._dwarf.common:
            raise Damaged(f"dwz moved a part of it to {self._common_name}, which was not found")
        return CommonNames(self._program, self._dwarf.common.program)

    def _completed(self, address: int, frames: list[SourceFrame]) -> list[SourceFrame]:
        """With what symbolic leaves out because it lies in dwz's common file."""
        if all(frame.function and os.path.isabs(frame.file or "/") for frame in frames) or self._has_changed():
            return frames
        try:
            folder, names = self._common_names.at(address)
        except (OSError, Damaged) as error:
            self.problem = str(error)
            return frames
        if len(names) != len(frames):
            names = [None] * len(frames)
        return [
            SourceFrame(function or name, file and os.path.join(folder, file), line)
            for (function, file, line), name in zip(frames, names, strict=True)
        ]

    @functools.cached_property
    def _is_split(self) -> bool:
        """A unit that was split off leaves an index of its names and a table of addresses, but no functions."""
        elf = self._program.elf
        return (
            not self._has_changed()
            and any(section.name.endswith(("debug_gnu_pubnames", "debug_cu_index")) for section in elf.sections)
            and any(section.name.endswith("debug_addr") for section in elf.sections)
        )

    def frames(self, address: int) -> list[SourceFrame]:
        """Innermost first, each function with its own line. Empty where the file says nothing of that address."""
        self.collect()
        if not self._table or not 0 <= address - self._base < _TABLE_SPAN:
            return []
        found = self._table.lookup(address - self._base)
        if not any(each.full_path for each in found):  # then it is only the nearest symbol
            if self._is_split:
                self.problem = "it is split into .dwo files (-gsplit-dwarf), which cannot be read"
            return []
        frames = [SourceFrame(each.symbol or None, each.full_path, each.line or None) for each in found]
        if self._common_name:
            frames = self._completed(address, frames)
        # An inlined function without a name is left out: the next frame has the line that calls it.
        frames = [*(frame for frame in frames[:-1] if frame.function), frames[-1]]
        return [frame._replace(file=frame.file and os.path.normpath(frame.file)) for frame in frames]


def _end(child: "subprocess.Popen[bytes]") -> None:
    with child:
        child.kill()


def _open_table(descriptor: int) -> Any:
    """The library's own output, which is safe to read here."""
    try:
        from symbolic.exceptions import SymbolicError
        from symbolic.symcache import SymCache
    except (ImportError, OSError) as error:
        raise Damaged(f"the symbolic package cannot be loaded: {error}") from error
    try:
        return SymCache.open(f"/proc/self/fd/{descriptor}")  # type: ignore[no-untyped-call]
    except SymbolicError as error:
        raise Damaged("it is damaged, or too large for this machine's memory") from error
