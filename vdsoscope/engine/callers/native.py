"""Machine code: one file's rules for unwinding, its wrappers, and the names of its frames."""

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from vdsoscope._native.protocol import StepFlag
from vdsoscope.calls import FUNCTIONS
from vdsoscope.engine.callers.loader_count import loader_count_address
from vdsoscope.engine.callers.sites import Finding, Skips
from vdsoscope.engine.callers.wrappers import is_inlined_wrapper, is_syscall_wrapper_name, is_wrapper_name
from vdsoscope.engine.frames import Caller
from vdsoscope.image.address_space import MapsLine
from vdsoscope.image.elf import Buffer, Damaged
from vdsoscope.programs.caching import cached_method
from vdsoscope.programs.debug_files import DebugFiles, Home
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.lines import Lines
from vdsoscope.programs.names import demangled
from vdsoscope.programs.program import Program
from vdsoscope.programs.roots import OpenFile
from vdsoscope.programs.static_libc import StaticLibc
from vdsoscope.programs.unwinding import UNWOUND_ABIS, Step, read_ahead, step_at
from vdsoscope.values import Address

Found = TypeVar("Found")

_THIN = 512  # bytes

_LIBC = re.compile(r"(libc|libpthread|librt)[-.][\d.]*so.*|ld-musl-.*")
_GREENLET = re.compile(r"_?greenlet\..*so")
_CLONE_SUFFIX = re.compile(r"\.(cold|part|isra|constprop|lto_priv|llvm)\b.*")
_LONGEST_WAIT_IN_LAUNCH = 2  # seconds for one file's lines; a thread is held for 5 at most
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".java")


@dataclass
class Patience:
    """How long debug information may be waited for. All files share it."""

    before_attach: float = 5  # seconds that are left
    is_attached: bool = False  # then calls go unattributed until an answer comes


def _shown(symbol: str | None) -> str | None:
    return demangled(_CLONE_SUFFIX.sub("", symbol)) if symbol else None


class NativeObject:
    def __init__(
        self,
        name: str,
        data: Buffer,
        homes: Sequence[Home] = (),
        file: OpenFile | None = None,
        patience: Patience | None = None,
    ) -> None:
        self.name, self.program = name, Program(data)
        self.is_prepared = False
        self.problem: str | None = None  # with its debug information, once a frame has lacked something for it
        self._debug = DebugFiles(self.program, homes, file)
        self.build_id = self._debug.build_id
        self._patience = patience or Patience()
        self._wait_in_launch = _LONGEST_WAIT_IN_LAUNCH
        self.frames = cached_method(self._frames)
        self.is_wrapper = cached_method(self._is_wrapper)
        self._found: dict[object, Any] = {}

    def once(self, find: Callable[[Program], Found]) -> Found:
        """What a slow search finds in the file. It is kept for as long as the file is."""
        if find not in self._found:
            self._found[find] = find(self.program)
        found: Found = self._found[find]
        return found

    @functools.cached_property
    def is_libc(self) -> bool:
        return self.name == "[vdso]" or bool(_LIBC.fullmatch(os.path.basename(self.name)))

    @functools.cached_property
    def loader_count(self) -> int | None:
        return loader_count_address(self.program)

    @functools.cached_property
    def _lines(self) -> Lines | None:
        """The first use starts the reading, and does not wait for it."""
        return Lines(self._debug.dwarf) if self._debug.dwarf else None

    @functools.cached_property
    def static_libc(self) -> int:
        """Where a libc that was linked in starts; past every address if there is none."""
        can_tell = self.program.is_static and self.program.elf.abi in UNWOUND_ABIS
        libc = StaticLibc(Decoder(self.program), []) if can_tell else None
        return libc.start if libc and libc.start and not libc.is_guess else 1 << 64

    def symbol(self, address: int) -> str | None:
        if self.program.has_shrunk:
            return None
        with contextlib.suppress(Damaged):
            return _shown(self.program.name_at(address) or self._debug.name_at(address))
        return None

    def _is_go(self, address: int) -> bool:
        return bool(self.program.go and self.program.go.function_at(address))

    def _is_wrapper(self, pc: int) -> bool:
        """Of the whole function. Without a name, libc's wrapper is known by its place or its fallback syscall."""
        if self.program.has_shrunk:
            return False
        if name := self.symbol(pc - 1):
            return is_wrapper_name(name)
        with contextlib.suppress(Damaged):
            start, end = self.program.function_at(pc - 1) or (pc, pc)
            return end - start < _THIN and (
                pc >= self.static_libc or any(syscall in FUNCTIONS for syscall in read_ahead(self.program, start)[1])
            )
        return False

    def _source_frames(self, address: int) -> Sequence[tuple[str | None, str | None, int | None]]:
        go = self.program.go
        if go and (function := go.function_at(address)):
            return go.frames(function, address)
        if not self._lines:
            if self._debug.mismatch:
                self.problem = f"{self._debug.mismatch} belongs to another build"
            return []
        frames = self._lines.frames(address)
        self.problem = self._lines.problem or self.problem
        return frames

    def _frames(self, address: int) -> tuple[Caller, ...]:
        """Innermost first. The last is the function that the others were inlined into."""
        found: Sequence[tuple[str | None, str | None, int | None]] = []
        try:
            found = [] if self.program.has_shrunk else self._source_frames(address)
        except Damaged as error:
            self.problem = str(error)
        *inlined, (function, file, line) = found or [(None, None, None)]
        at = Address(address)
        return (
            *(Caller(_shown(each[0]), self.name, at, each[1], each[2], inlined=True) for each in inlined),
            Caller(self.symbol(address) or _shown(function), self.name, at, file, line),
        )

    def linked(self, line: MapsLine, pc: int) -> int | None:
        """A return address within a mapping of this file, as the file was linked."""
        offset = pc - line.start + line.offset
        loads = self.program.elf.loads
        return next((s.address + offset - s.offset for s in loads if 0 < offset - s.offset <= s.filesz), None)

    def prepare(self, needs_lines: bool) -> None:
        """Read its tables now, so that the first answers come quickly."""
        self._patience.is_attached = True
        if not self.program.code or self.is_prepared:
            return
        self.is_prepared = True
        largest = max(self.program.code, key=lambda span: span.size)
        self.symbol(largest.address)
        self._debug.name_at(largest.address)
        start = time.monotonic()
        left = self._patience.before_attach
        if needs_lines and left > 0 and not self.program.go and self._lines and self._lines.is_ready(left):
            self._lines.collect()
        self._patience.before_attach -= time.monotonic() - start
        step_at(self.program, largest.address + largest.size // 2)
        if self.is_libc:
            read_ahead(self.program, largest.address)  # this loads the disassembler, which code without a name needs

    def _can_name_at_once(self, address: int) -> bool:
        if self._is_go(address):
            return True
        if self._patience.is_attached:
            return not self._debug.is_slow and (not self._lines or self._lines.is_quick)
        wait, self._wait_in_launch = self._wait_in_launch, 0
        return not self._lines or self._lines.is_ready(wait)

    def _skip_flags(self, site: "NativeSite", skips: Skips) -> int:
        if self._can_name_at_once(site.address):
            return StepFlag.IS_WRAPPER * all(site.is_wrapper(frame) or frame in skips for frame in site.frames())
        name = self.symbol(site.address)
        may_match_file = any(re.search("[./]", each) and not each.endswith(_SCRIPTS) for each in skips.patterns)
        return StepFlag.IS_UNDECIDED * (may_match_file or Caller(name, None, None) in skips)

    def _flags(self, site: "NativeSite", skips: Skips, for_syscalls: bool) -> int:
        """Nothing slow is read for an attached process, whose calls go unattributed meanwhile."""
        pc, is_go = site.address + 1, self._is_go(site.address)
        is_skipped_whole = Caller(None, self.name, None) in skips
        if self._patience.is_attached and self._debug.is_slow and not self.program.name_at(site.address):
            return StepFlag.IS_WRAPPER if is_skipped_whole else StepFlag.IS_UNDECIDED
        is_system = for_syscalls and bool(
            self.is_libc
            or is_syscall_wrapper_name(self.symbol(site.address) or "")
            or (not is_go and pc >= self.static_libc)
        )
        flags = StepFlag.IS_GO * is_go | StepFlag.IS_SYSTEM * is_system
        if is_skipped_whole or self.is_wrapper(pc):
            return flags | StepFlag.IS_WRAPPER
        return flags | self._skip_flags(site, skips) if skips else flags

    def _step(self, linked: int) -> Step | None:
        """Greenlets share their thread's stack. Beyond one's first frame lies what the others have left there."""
        step = step_at(self.program, linked)
        if step and _GREENLET.fullmatch(os.path.basename(self.name)):
            name = self.program.name_at(linked - 1)
            if not name:  # so it may be that frame
                return None
            if "g_initialstub" in name:
                return step._replace(returns_to=None)
        return step

    def finding(self, linked: int, skips: Skips, for_syscalls: bool) -> Finding:
        """For a return address, as linked."""
        site = NativeSite(self, linked - 1)
        flags, step = 0, None
        with contextlib.suppress(Damaged):  # tables that cannot be read end the stack, and it says so
            flags = self._flags(site, skips, for_syscalls)
            step = self._step(linked)
        return Finding(site, step, flags)


@dataclass(frozen=True)
class NativeSite:
    holder: NativeObject
    address: int  # within the call, as linked

    def frames(self) -> tuple[Caller, ...]:
        return self.holder.frames(self.address)

    @property
    def only_passes_on(self) -> bool:
        """Whether the whole function is a wrapper. That is known without its lines, which may be slow to read."""
        return self.holder.is_wrapper(self.address + 1)

    def is_wrapper(self, frame: Caller) -> bool:
        """What was inlined into a wrapper is a part of it."""
        frames = self.frames()
        return self.only_passes_on or any(map(is_inlined_wrapper, frames[frames.index(frame) : -1]))
