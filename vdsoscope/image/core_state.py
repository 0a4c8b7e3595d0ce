"""What a core file says of its process: memory, mapped files, and the thread that got the signal."""

import bisect
import functools
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.image.address_space import parse_auxv
from vdsoscope.image.elf import PF_W, PT_LOAD, Damaged, Elf, Segment
from vdsoscope.values import decode_name

# Linux's numbers on x86 and aarch64, whatever machine reads the core.
SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS = 4, 6, 7, 8, 11, 31
DUMPING_SIGNALS = {
    3: "SIGQUIT", SIGILL: "SIGILL", 5: "SIGTRAP", SIGABRT: "SIGABRT", SIGBUS: "SIGBUS", SIGFPE: "SIGFPE",
    SIGSEGV: "SIGSEGV", 24: "SIGXCPU", 25: "SIGXFSZ", SIGSYS: "SIGSYS",
}  # fmt: skip
SEGV_MAPERR, SEGV_ACCERR, SYS_SECCOMP, SI_KERNEL = 1, 2, 1, 0x80
SIGINFO_SIZE = 128

_NT_PRSTATUS, _NT_AUXV, _NT_SIGINFO, _NT_FILE = 1, 6, 0x53494749, 0x46494C45
_AT_ENTRY = 9
_SVC = bytes.fromhex("010000d4")
_PRSTATUS = "12xh2xWWi12x8W"  # the signal, the pending and the blocked ones, the thread, and times; registers follow
AARCH64_REGISTERS = (*(f"x{n}" for n in range(31)), "sp", "pc")
# In the note's order, and named as `arch` names them.
_REGISTERS = {
    "x86_64": "r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax pc cs flags sp",
    "i386": "bx cx dx si di bp ax ds es fs gs orig_ax pc cs flags sp",
    "aarch64": " ".join(AARCH64_REGISTERS),
}
CRASH_ABIS = tuple(_REGISTERS)


class Signal(NamedTuple):
    number: int
    code: int | None = None  # None: the core has no siginfo
    address: int | None = None  # of a fault, or after a refused syscall
    syscall: int | None = None
    sender: int | None = None

    @property
    def was_sent(self) -> bool:
        return self.code is not None and self.code <= 0


class Thread(NamedTuple):
    tid: int
    registers: dict[str, int]
    signal: Signal
    blocked: int  # a mask of signals; gdb leaves it empty


def parse_siginfo(file: Elf, raw: bytes) -> Signal:
    padding = "4x" if file.bits == 64 else ""
    number, code, address, syscall = file.layout(f"i4xi{padding}Wi").unpack_from(raw)
    if code <= 0:
        return Signal(number, code, sender=address & 0xFFFFFFFF)
    if code == SI_KERNEL:
        return Signal(number, code)
    return Signal(number, code, address, syscall if number == SIGSYS else None)


class CoreState:
    def __init__(self, file: Elf) -> None:
        self.file = file
        self.mappings = sorted((s for s in file.segments if s.type == PT_LOAD), key=lambda s: s.address)

    def mapping_at(self, address: int) -> Segment | None:
        """gdb leaves out some that it could read from their files."""
        n = bisect.bisect_right(self.mappings, address, key=lambda s: s.address) - 1
        return self.mappings[n] if n >= 0 and address - self.mappings[n].address < self.mappings[n].memsz else None

    def is_mapped(self, address: int) -> bool:
        return bool(self.mapping_at(address) or self.file_at(address))

    def is_unwritable(self, address: int) -> bool:
        """False where that is not known."""
        mapping = self.mapping_at(address)
        return not mapping.flags & PF_W if mapping else not self.file_at(address)

    def read(self, address: int, size: int) -> bytes:
        """As much of it as one mapping of the core has."""
        if not (mapping := self.mapping_at(address)):
            return b""
        skip = address - mapping.address
        return self.file.data[mapping.offset + skip : mapping.offset + min(skip + size, mapping.filesz)]

    def word(self, address: int) -> int | None:
        raw = self.read(address, self.file.word)
        return int.from_bytes(raw, self.file.endian) if len(raw) == self.file.word else None

    def _note(self, wanted: int) -> bytes:
        return next((raw for owner, kind, raw in self.file.notes() if (owner, kind) == ("CORE", wanted)), b"")

    @functools.cached_property
    def _files(self) -> list[tuple[int, int, int, bytes]]:
        raw, head, row = self._note(_NT_FILE), self.file.layout("WW"), self.file.layout("WWW")
        if len(raw) < head.size:
            return []
        count, page = head.unpack_from(raw)
        names_at = head.size + count * row.size
        if names_at > len(raw):
            return []
        rows = zip(row.iter_unpack(raw[head.size : names_at]), raw[names_at:].split(b"\0"), strict=False)
        return [(start, end, pages * page, name) for (start, end, pages), name in rows]

    @property
    def program(self) -> str | None:
        """The path that the process's executable had."""
        entry = dict(parse_auxv(self._note(_NT_AUXV), self.file.layout("W").format)).get(_AT_ENTRY, 0)
        return next((os.fsdecode(name) for start, end, _, name in self._files if start <= entry < end), None)

    def file_at(self, address: int) -> str | None:
        """The path, and the offset in that file."""
        for start, end, offset, name in self._files:
            if start <= address < end:
                return f"{decode_name(name)}+{address - start + offset:#x}"
        return None

    def _threads(self) -> Iterator[Thread]:
        names = _REGISTERS[self.file.abi or ""].split()
        head, body = self.file.layout(_PRSTATUS), self.file.layout("W" * len(names))
        for owner, kind, raw in self.file.notes():
            if (owner, kind) == ("CORE", _NT_PRSTATUS) and len(raw) >= head.size + body.size:
                number, _, blocked, tid, *_ = head.unpack_from(raw)
                registers = dict(zip(names, body.unpack_from(raw, head.size), strict=True))
                yield Thread(tid, registers, Signal(number), blocked)

    @property
    def is_kernels(self) -> bool:
        """Whether the kernel wrote it. gdb and .NET's createdump start with the process, and not with a thread."""
        return next((kind for _, kind, _ in self.file.notes()), None) == _NT_PRSTATUS

    def is_in_syscall(self, thread: Thread) -> bool:
        if "orig_ax" in thread.registers:
            return not thread.registers["orig_ax"] >> self.file.bits - 1
        return _SVC in (self.read(thread.registers["pc"] - back, len(_SVC)) for back in (0, len(_SVC)))

    def signalled_thread(self) -> Thread:
        """The kernel and gdb write it first, and createdump gives no other a signal. Only for CRASH_ABIS."""
        signalled = (thread for thread in self._threads() if thread.signal.number)
        if not (thread := next(itertools.chain(signalled, self._threads()), None)):
            raise Damaged("it does not record the registers of any thread")
        raw = self._note(_NT_SIGINFO)
        if len(raw) >= SIGINFO_SIZE and (signal := parse_siginfo(self.file, raw)).number == thread.signal.number:
            return thread._replace(signal=signal)
        return thread

    def threads(self) -> Iterator[Thread]:
        """With no signal, though the kernel repeats the fatal one for each."""
        return (thread._replace(signal=Signal(0)) for thread in self._threads())
