"""Answer the hook's questions about return addresses, and name the frames afterwards.

Each file is kept from the first question on, so a frame can be named after its process has ended.
"""

import contextlib
import functools
import json
import os
import re
from collections.abc import Sequence

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Base, Frame, StepFlag
from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.trace.loader_count import loader_count_address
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
_AT_PHDR, _AT_BASE = 3, 7
_ELF_CLASS_32, _ELF_CLASS_64 = b"\x7fELF\x01", b"\x7fELF\x02"
_CODE_CHECKED = 4  # bytes
_MOST_COPIED = 48 << 20
_THIN = 512  # bytes
_LONGEST_TEXT = protocol.LONGEST_FRAME_TEXT - 100  # with room for what goes around it

_LIBC = re.compile(r"(libc|libpthread|librt)[-.][\d.]*so.*|ld-musl-.*")
_SYSCALL_WRAPPERS = re.compile(r"_*(syscall|kernel_vsyscall)\w*|(\S*/)?(syscall|unix)\.\S+")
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
        self.is_prepared = False
        self.build_id = next((d for owner, kind, d in self.program.elf.notes() if (owner, kind) == ("GNU", 3)), b"")

    @functools.cached_property
    def is_libc(self) -> bool:
        return self.name == "[vdso]" or bool(_LIBC.fullmatch(os.path.basename(self.name)))

    @functools.cached_property
    def loader_count(self) -> int | None:
        return loader_count_address(self.program)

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

    def flags_at(self, pc: int, for_syscalls: bool) -> int:
        is_go = bool(self.program.go and self.program.go.function_at(pc - 1))
        is_system = for_syscalls and bool(
            self.is_libc
            or _SYSCALL_WRAPPERS.fullmatch(self.symbol(pc - 1) or "")
            or (not is_go and pc >= self.static_libc)
        )
        return StepFlag.IS_WRAPPER * self.is_wrapper(pc) | StepFlag.IS_GO * is_go | StepFlag.IS_SYSTEM * is_system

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


def _for_the_hook(frame: int, step: Step | None, flags: int = 0) -> protocol.Step:
    answer = protocol.Step(frame=frame, flags=flags)
    places = [step.cfa, step.returns_to or step.cfa, step.frame or step.cfa] if step else []
    if not step or any(abs(offset) >= 1 << 31 for _, offset in places):
        answer.flags |= StepFlag.IS_UNKNOWN
        return answer
    answer.cfa, answer.return_address, answer.frame_pointer = (
        protocol.Place(offset=offset, base=_BASES[base]) for base, offset in places
    )
    answer.flags |= StepFlag.IS_OUTERMOST * (not step.returns_to) | StepFlag.FRAME_POINTER_IS_SAVED * bool(step.frame)
    answer.flags |= StepFlag.CFA_IS_STORED * step.cfa_is_stored | StepFlag.IS_SIGNAL_FRAME * step.is_signal
    answer.flags |= StepFlag.RETURNS_BY_LINK * step.returns_by_link
    return answer


class Callers:
    """Nothing here reads a process's memory, which Yama may allow to its tracer alone."""

    def __init__(self, vdso_images: Sequence[bytes] = (), for_syscalls: bool = False) -> None:
        """`vdso_images` may grow, as the tracer meets them."""
        self._vdso_images, self._for_syscalls = vdso_images, for_syscalls
        self._objects: dict[tuple[str, int, int], _Object | None] = {}
        self._numbers: dict[tuple[_Object | str | None, int], int] = {}
        self._frames: list[tuple[_Object | str | None, int]] = []
        self._steps: dict[int, tuple[Step | None, int]] = {}
        self._room = _MOST_COPIED
        self.caller = functools.cache(self._caller)

    def _object(self, process: Process, line: MapsLine) -> _Object | None:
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
                        self._objects[key] = _Object(line.name, data[:] if is_small else data)
                elif line.name == "[vdso]":
                    self._objects[key] = _Object(line.name, self._vdso_at(line))
        return self._objects[key]

    def _vdso_at(self, line: MapsLine) -> bytes:
        """A kernel has one image an ABI, and a 64-bit one lies above 4 GiB."""
        wanted = _ELF_CLASS_64 if line.start >> 32 else _ELF_CLASS_32
        return next((image for image in self._vdso_images if image.startswith(wanted)), b"")

    def _loader_count(self, process: Process, maps: list[MapsLine], line: MapsLine) -> int:
        """Where to look whether the code at `line` may have been replaced; 0 if it stays, or nothing tells."""
        auxv = dict(process.auxv())
        program, loader = (
            next((each for each in maps if each.start <= auxv.get(key, 0) < each.end), None)
            for key in (_AT_PHDR, _AT_BASE)
        )
        if not loader or line.name in (loader.name, program and program.name):
            return 0
        found = self._object(process, loader)
        if not found or found.loader_count is None:
            return 0
        address = loader.start + found.loader_count - found.program.elf.loads[0].address
        is_there = any(each.start <= address < each.end and each.perms[:2] == "rw" for each in maps)
        return address if is_there else 0

    def _step_in(self, holder: _Object | None, line: MapsLine, pc: int) -> protocol.Step:
        offset = pc - line.start + line.offset
        loads = holder.program.elf.loads if holder else ()
        linked = next((s.address + offset - s.offset for s in loads if 0 < offset - s.offset <= s.filesz), None)
        if not holder or linked is None:
            frame = self._number(line.name, offset - 1) if line.inode else self._number(None, pc - 1)
            return _for_the_hook(frame, None)
        frame = self._number(holder, linked - 1)
        if frame not in self._steps:
            self._steps[frame] = None, 0
            with contextlib.suppress(Damaged):  # tables that cannot be read end the stack, and it says so
                self._steps[frame] = None, holder.flags_at(linked, self._for_syscalls)
                self._steps[frame] = step_at(holder.program, linked), self._steps[frame][1]
        return _for_the_hook(frame, *self._steps[frame])

    def prepare(self, pid: int) -> None:
        """Read a running process's tables before it is hooked, so that it never waits long for an answer."""
        with contextlib.suppress(VdsoscopeError, OSError):
            process = Process(pid)
            for line in (line for line in process.maps() if "x" in line.perms and line.inode):
                with contextlib.suppress(VdsoscopeError, OSError, Damaged):
                    if (found := self._object(process, line)) and found.program.code and not found.is_prepared:
                        found.is_prepared = True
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
            holder = self._object(process, line)
            count_address = 0 if holder and holder.is_libc else self._loader_count(process, maps, line)
        except (VdsoscopeError, OSError, StopIteration):
            return _for_the_hook(Frame.LOST, None)
        answer = self._step_in(holder, line, pc)
        answer.loader_count_address = count_address
        if "r" in line.perms and pc - line.start >= _CODE_CHECKED and line.inode:
            answer.flags |= StepFlag.HAS_CODE  # which the tracer fills in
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
