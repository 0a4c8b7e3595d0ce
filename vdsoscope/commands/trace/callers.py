"""Answer the hook's questions about return addresses, and name the frames afterwards.

Each file is kept from the first question on, so a frame can be named after its process has ended.
"""

import contextlib
import functools
import json
import os
import re

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Base, Frame, StepFlag
from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.trace.results import NOT_UNWOUND, Caller
from vdsoscope.errors import VdsoscopeError
from vdsoscope.host.process import Process
from vdsoscope.image.address_space import MapsLine
from vdsoscope.image.elf import Buffer, Damaged
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.lines import Lines
from vdsoscope.programs.names import demangled
from vdsoscope.programs.program import Program, mapped
from vdsoscope.programs.static_libc import StaticLibc
from vdsoscope.programs.unwinding import FROM_CFA, FROM_FRAME, FROM_STACK, UNWOUND_ABIS, Step, read_ahead, step_at
from vdsoscope.values import Address, plain, printable

ENDINGS: dict[int, str] = {Frame.LOST: NOT_UNWOUND, Frame.TOO_DEEP: f"[deeper than {protocol.DEEPEST_STACK} frames]"}
_BASES = {FROM_STACK: Base.STACK_POINTER, FROM_FRAME: Base.FRAME_POINTER, FROM_CFA: Base.CFA}
_MOST_COPIED = 48 << 20
_THIN = 512  # bytes
_LONGEST_TEXT = protocol.LONGEST_FRAME_TEXT - 100  # with room for what goes around it

_WRAPPERS = re.compile(
    r"_*(GI_+|libc_|vsyscall_)?(clock_get(time|res)|gettimeofday|time|timespec_get(res)?|ftime|clock|(sched_)?getcpu"
    r"|getrandom(_vdso)?|cgt_init|cgt_time32_wrap)(64|32|_time64|_time32)?(_2)?"
    r"|std::(__1::)?chrono::.*::now\(\)"
    r"|<?std::(time::(Instant|SystemTime)|sys::.*time::.*)>?::(now|elapsed)"
    r"|time\.([nN]ow|Since|Until|runtimeNano|runtimeNow)|runtime\.((nanotime|walltime|vgetrandom)1?|time_runtime\w+)"
)


class _Object:
    def __init__(self, name: str, data: Buffer) -> None:
        self.name, self.program = name, Program(data)
        self.build_id = next((d for owner, kind, d in self.program.elf.notes() if (owner, kind) == ("GNU", 3)), b"")
        self.mark_at = (
            next(self.program.find(self.build_id, self.program.loaded), None) if len(self.build_id) >= 8 else None
        )

    @functools.cached_property
    def debug(self) -> Program:
        """Its separate debug file, by build id or beside it, or else itself."""
        digits, link = self.build_id.hex(), self.program.elf.section(".gnu_debuglink")
        name = os.fsdecode(self.program.data[link.offset : link.offset + link.size].partition(b"\0")[0]) if link else ""
        folder = os.path.dirname(self.name)
        paths = [
            f"/usr/lib/debug/.build-id/{digits[:2]}/{digits[2:]}.debug",
            f"{folder}/{name}",
            f"{folder}/.debug/{name}",
        ]
        for path in paths if digits and not self.program.elf.section(".debug_line") else ():
            with contextlib.suppress(OSError, ValueError, Damaged), mapped(path) as data:
                if data.find(self.build_id, 0, 4096) >= 0:
                    return Program(data, is_whole=False)
        return self.program

    @functools.cached_property
    def lines(self) -> Lines | None:
        with contextlib.suppress(Damaged):
            return Lines(self.debug) if self.debug.elf.section(".debug_line") else None
        return None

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
            name = self.program.name_at(address) or self.debug.name_at(address)
            return demangled(re.sub(r"\.(cold|part|isra|constprop)\b.*", "", name)) if name else None
        return None

    def is_wrapper(self, pc: int) -> bool:
        """Without a name, libc's wrapper is known by its place or its fallback syscall."""
        if name := self.symbol(pc - 1):
            return bool(_WRAPPERS.fullmatch(name))
        start, end = self.program.function_at(pc - 1) or (pc, pc)
        if end - start >= _THIN:
            return False
        return pc >= self.static_libc or any(syscall in FUNCTIONS for syscall in read_ahead(self.program, start)[1])

    def caller(self, address: int) -> Caller:
        if self.program.has_shrunk:
            return Caller(None, self.name, Address(address))
        place, go = None, self.program.go
        with contextlib.suppress(Damaged):
            function = go.function_at(address) if go else None
            place = (
                go.place(function, address) if go and function else self.lines.place(address) if self.lines else None
            )
        return Caller(self.symbol(address), self.name, Address(address), *(place or ()))


def _for_the_hook(frame: int, step: Step | None, is_wrapper: bool = False) -> protocol.Step:
    answer = protocol.Step(frame=frame, flags=StepFlag.IS_WRAPPER * is_wrapper)
    places = [step.cfa, step.returns_to or step.cfa, step.frame or step.cfa] if step else []
    if not step or any(abs(offset) >= 1 << 31 for _, offset in places):
        answer.flags |= StepFlag.IS_UNKNOWN
        return answer
    answer.cfa, answer.return_address, answer.frame_pointer = (
        protocol.Place(offset=offset, base=_BASES[base]) for base, offset in places
    )
    answer.flags |= StepFlag.IS_OUTERMOST * (not step.returns_to) | StepFlag.FRAME_POINTER_IS_SAVED * bool(step.frame)
    answer.flags |= StepFlag.CFA_IS_STORED * step.cfa_is_stored | StepFlag.IS_SIGNAL_FRAME * step.is_signal
    return answer


class Callers:
    def __init__(self) -> None:
        self._objects: dict[tuple[str, int, int], _Object | None] = {}
        self._numbers: dict[tuple[_Object | str | None, int], int] = {}
        self._frames: list[tuple[_Object | str | None, int]] = []
        self._steps: dict[int, tuple[Step | None, bool]] = {}
        self._room = _MOST_COPIED
        self.caller = functools.cache(self._caller)

    def _object(self, process: Process, line: MapsLine) -> _Object | None:
        path = process.file_of(line) if line.inode else None
        key = line.name, line.inode, os.stat(path).st_mtime_ns if path else line.end - line.start + process.pid
        if key not in self._objects:
            self._objects[key] = None
            with contextlib.suppress(OSError, Damaged):
                if path:
                    with mapped(path) as data:
                        # A copy outlasts a rewrite of the file, as when a script builds and runs in turn.
                        is_small = len(data) <= min(_MOST_COPIED // 8, self._room)
                        self._room -= len(data) * is_small
                        self._objects[key] = _Object(line.name, data[:] if is_small else data)
                elif line.name == "[vdso]":
                    self._objects[key] = _Object(line.name, process.read(line.start, line.end - line.start) or b"")
        return self._objects[key]

    def prepare(self, pid: int) -> None:
        """Read a running process's tables before it is hooked, so that it never waits long for an answer."""
        with contextlib.suppress(VdsoscopeError, OSError):
            process = Process(pid)
            for line in (line for line in process.maps() if "x" in line.perms and line.inode):
                with contextlib.suppress(VdsoscopeError, OSError, Damaged):
                    if (found := self._object(process, line)) and found.program.code:
                        middle = max(found.program.code, key=lambda span: span.size)
                        found.symbol(middle.address)
                        step_at(found.program, middle.address + middle.size // 2)

    def _number(self, holder: _Object | str | None, address: int) -> int:
        if (holder, address) not in self._numbers:
            self._numbers[holder, address] = Frame.FIRST_REAL + len(self._frames)
            self._frames.append((holder, address))
        return self._numbers[holder, address]

    def step(self, pid: int, pc: int) -> protocol.Step:
        try:
            process = Process(pid)
            maps = process.maps()
            line = next(line for line in maps if line.start < pc <= line.end and "x" in line.perms)
            holder, offset = self._object(process, line), pc - line.start + line.offset
            code = process.read(pc - 8, 8) if "r" in line.perms and pc - line.start >= 8 and line.inode else None
        except (VdsoscopeError, OSError, StopIteration):
            return _for_the_hook(Frame.LOST, None)
        loads = holder.program.elf.loads if holder else ()
        linked = next((s.address + offset - s.offset for s in loads if 0 < offset - s.offset <= s.filesz), None)
        if not holder or linked is None:
            frame = self._number(line.name, offset - 1) if line.inode else self._number(None, pc - 1)
            return _for_the_hook(frame, None)
        frame = self._number(holder, linked - 1)
        if frame not in self._steps:
            self._steps[frame] = None, False
            with contextlib.suppress(Damaged):  # tables that cannot be read end the stack, and it says so
                self._steps[frame] = None, holder.is_wrapper(linked)
                self._steps[frame] = step_at(holder.program, linked), self._steps[frame][1]
        answer = _for_the_hook(frame, *self._steps[frame])
        mark_at = 0 if holder.mark_at is None else holder.mark_at + pc - linked
        # V8 maps a part of its own code a second time, with nothing around it.
        is_mapped = any(m.start <= mark_at <= m.end - 8 and m.inode == line.inode and "r" in m.perms for m in maps)
        mark = process.read(mark_at, 8) if is_mapped else None
        if code:
            answer.flags |= StepFlag.IS_CHECKED
            answer.code = int.from_bytes(code, "little")
        if mark:
            answer.mark_address, answer.mark = mark_at, int.from_bytes(mark, "little")
        return answer

    def _is_known(self, frame: int) -> bool:
        return 0 <= frame - Frame.FIRST_REAL < len(self._frames)

    def _caller(self, frame: int) -> Caller:
        if not self._is_known(frame):
            return Caller(None, None, None)
        holder, address = self._frames[frame - Frame.FIRST_REAL]
        return holder.caller(address) if isinstance(holder, _Object) else Caller(None, holder, Address(address))

    def label(self, frame: int) -> str:
        if not self._is_known(frame):
            return ENDINGS.get(frame, NOT_UNWOUND)
        holder, address = self._frames[frame - Frame.FIRST_REAL]
        if isinstance(holder, _Object):  # without the line, which is slow to find
            return str(Caller(holder.symbol(address), holder.name, Address(address)))
        return str(self.caller(frame))

    def text(self, frame: int, as_json: bool) -> bytes:
        """As the log shows it: an object, or a line in strace's manner."""
        caller = self.caller(frame)
        if as_json:
            texts = (
                json.dumps({k: v[:size] if isinstance(v, str) else v for k, v in plain(caller).items()})
                for size in (999, 300, 30)
            )
            return next(text for text in texts if len(text) <= _LONGEST_TEXT).encode()
        text = ENDINGS.get(frame, str(caller))
        if caller.object and caller.address is not None:
            text = (
                f"{caller.object}({caller.symbol or ''}) "
                f"[{caller.address:#x}]{f' {caller.file}:{caller.line}' * bool(caller.file)}"
            )
        return b"\n > " + printable(text).encode()[:_LONGEST_TEXT].decode(errors="ignore").encode()
