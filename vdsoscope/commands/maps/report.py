"""The kernel's special mappings in a process, and its auxiliary vector."""

import ctypes
import mmap
import os
from dataclasses import dataclass

from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import try_mechanism
from vdsoscope.host.live import find_vdso
from vdsoscope.host.process import Process
from vdsoscope.host.vsyscall import vsyscall_mode
from vdsoscope.image.address_space import MapsLine
from vdsoscope.values import Address, decode_name

_AUXV_NAMES = {
    1: "IGNORE", 2: "EXECFD", 3: "PHDR", 4: "PHENT", 5: "PHNUM", 6: "PAGESZ", 7: "BASE", 8: "FLAGS", 9: "ENTRY",
    10: "NOTELF", 11: "UID", 12: "EUID", 13: "GID", 14: "EGID", 15: "PLATFORM", 16: "HWCAP", 17: "CLKTCK",
    23: "SECURE", 24: "BASE_PLATFORM", 25: "RANDOM", 26: "HWCAP2", 27: "RSEQ_FEATURE_SIZE", 28: "RSEQ_ALIGN",
    29: "HWCAP3", 30: "HWCAP4", 31: "EXECFN", 32: "SYSINFO", 33: "SYSINFO_EHDR", 51: "MINSIGSTKSZ",
}  # fmt: skip
_AUXV_ADDRESSES = {3, 7, 9, 15, 24, 25, 31, 32, 33}
_AUXV_BITS = {8, 16, 26, 29, 30}
_AUXV_STRINGS = {15, 24, 31}
_ORDINARY = ("[heap]", "[stack", "[anon", "[tstack")


@dataclass(frozen=True)
class MappedPage:
    """One page of a mapping, and whether reading it works."""

    address: Address
    readable: bool | None  # None: it cannot be told from outside the process


@dataclass(frozen=True)
class KernelMapping:
    """A mapping that the kernel put into a process, such as [vdso] or [vvar]."""

    name: str
    start: Address
    end: Address
    perms: str
    pages: tuple[MappedPage, ...]


@dataclass(frozen=True)
class AuxvEntry:
    """One entry of a process's auxiliary vector. `name` is None for an unknown type."""

    type: int
    name: str | None
    value: int  # an Address for pointers and bit masks
    text: str | None  # the string that it points to


@dataclass(frozen=True)
class Maps:
    """The kernel's mappings in a process, its auxiliary vector, and the vsyscall mode: "none", "xonly" or "emulate"."""

    pid: int
    mappings: tuple[KernelMapping, ...]
    auxv: tuple[AuxvEntry, ...]
    vsyscall: str


def read_own(address: int, size: int) -> bytes | None:
    """Up to a page of our own memory, copied by the kernel so that a bad page cannot fault."""
    reader, writer = os.pipe()
    try:
        copied = ctypes.CDLL(None).write(writer, ctypes.c_void_p(address), ctypes.c_size_t(size))
        return os.read(reader, size) if copied == size else None
    finally:
        os.close(reader)
        os.close(writer)


def _peek(process: Process, address: int, size: int) -> bytes | None:
    try:
        return process.read(address, size)
    except UnavailableError:
        return None  # Yama allows auxv and maps, but not memory


def _time_namespace(process: Process) -> str | None:
    try:
        return os.readlink(f"{process.folder}/ns/time")
    except OSError:
        return None


def _readable(process: Process, line: MapsLine, address: int) -> bool | None:
    if line.perms[0] != "r":
        return False
    if line.name == "[vsyscall]":  # one page for all processes, at an address that write(2) refuses
        return try_mechanism("vsyscall_read") is None
    if process.pid == os.getpid():
        return read_own(address, 1) is not None
    if _peek(process, address, 1):
        return True
    # The kernel refuses these to other processes, but within a time namespace all have the very same pages.
    ours = next((m for m in Process().maps() if (m.name, m.end - m.start) == (line.name, line.end - line.start)), None)
    is_shared = line.name.startswith("[vvar") and _time_namespace(process) == _time_namespace(Process())
    return read_own(ours.start + address - line.start, 1) is not None if ours and is_shared else None


def _auxv_entry(process: Process, kind: int, value: int) -> AuxvEntry:
    raw = _peek(process, value, 4096) if kind in _AUXV_STRINGS else None
    text = decode_name(raw.partition(b"\0")[0]) if raw else None
    name = _AUXV_NAMES.get(kind)
    wide = kind in _AUXV_ADDRESSES | _AUXV_BITS or name is None
    return AuxvEntry(kind, name and f"AT_{name}", Address(value) if wide else value, text)


def maps(*, pid: int | None = None) -> Maps:
    """The vDSO and its neighbours in a process (by default this one), with its auxiliary vector."""
    process = Process(pid)
    lines, auxv = process.maps(), process.auxv()
    vdso = find_vdso(auxv, lines)
    mappings = []
    for line in lines:
        if vdso and line.end == vdso.end and not line.name:
            line = vdso._replace(name="[vdso]")
        if line.name.startswith("[") and not line.name.startswith(_ORDINARY):
            addresses = range(line.start, line.end, mmap.PAGESIZE)
            pages = tuple(MappedPage(Address(at), _readable(process, line, at)) for at in addresses)
            mappings.append(KernelMapping(line.name, Address(line.start), Address(line.end), line.perms, pages))
    entries = tuple(_auxv_entry(process, kind, value) for kind, value in auxv)
    return Maps(process.pid, tuple(mappings), entries, vsyscall_mode())
