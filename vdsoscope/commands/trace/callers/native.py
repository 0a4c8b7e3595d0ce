"""Machine code: one file's rules for unwinding, its wrappers, and the names of its frames."""

import contextlib
import functools
import os
import re
from dataclasses import dataclass

from vdsoscope._native.protocol import StepFlag
from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.trace.callers.loader_count import loader_count_address
from vdsoscope.commands.trace.callers.sites import Finding, Skips
from vdsoscope.commands.trace.results import Caller
from vdsoscope.image.address_space import MapsLine
from vdsoscope.image.elf import Buffer, Damaged
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.lines import Lines
from vdsoscope.programs.names import demangled
from vdsoscope.programs.program import Program, mapped
from vdsoscope.programs.static_libc import StaticLibc
from vdsoscope.programs.unwinding import UNWOUND_ABIS, read_ahead, step_at
from vdsoscope.values import Address

_THIN = 512  # bytes

_LIBC = re.compile(r"(libc|libpthread|librt)[-.][\d.]*so.*|ld-musl-.*")
_SYSCALL_WRAPPERS = re.compile(r"_*(syscall|kernel_vsyscall)\w*|(\S*/)?(syscall|unix)\.\S+")
_WRAPPERS = re.compile(
    r"_*(GI_+|libc_|vsyscall_)?(clock_get(time|res)|gettimeofday|time|timespec_get(res)?|ftime|clock|(sched_)?getcpu"
    r"|getrandom(_vdso)?|cgt_init|cgt_time32_wrap)(64|32|_time64|_time32)?(_2)?"
    r"|std::(__1::)?chrono::.*::now\(\)"
    r"|<?std::(time::(Instant|SystemTime)|sys::.*time::.*)>?::(now|elapsed)"
    r"|time\.([nN]ow|Since|Until|runtimeNano|runtimeNow)|runtime\.((nanotime|walltime|vgetrandom)1?|time_runtime\w+)"
)


class NativeObject:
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

    def linked(self, line: MapsLine, pc: int) -> int | None:
        """A return address within a mapping of this file, as the file was linked."""
        offset = pc - line.start + line.offset
        loads = self.program.elf.loads
        return next((s.address + offset - s.offset for s in loads if 0 < offset - s.offset <= s.filesz), None)

    def prepare(self) -> None:
        """Read its tables now, so that no thread waits long for the first answer."""
        if self.program.code and not self.is_prepared:
            self.is_prepared = True
            middle = max(self.program.code, key=lambda span: span.size)
            self.symbol(middle.address)
            step_at(self.program, middle.address + middle.size // 2)

    def finding(self, linked: int, skips: Skips, for_syscalls: bool) -> Finding:
        """For a return address, as linked."""
        site = NativeSite(self, linked - 1)
        flags, step = 0, None
        with contextlib.suppress(Damaged):  # tables that cannot be read end the stack, and it says so
            flags = self.flags_at(linked, for_syscalls)
            if skips and all(frame in skips for frame in site.frames()):
                flags |= StepFlag.IS_WRAPPER
            step = step_at(self.program, linked)
        return Finding(site, step, flags)


@dataclass(frozen=True)
class NativeSite:
    holder: NativeObject
    address: int  # within the call, as linked

    def frames(self) -> tuple[Caller, ...]:
        return (self.holder.caller(self.address),)

    def is_wrapper(self, frame: Caller) -> bool:
        return False
