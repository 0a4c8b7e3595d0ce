"""Get the vDSO of this machine, or of a running process."""

import ctypes

from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import KILLED_BY_FILTER, NATIVE_ABI, check_live_abi, describe_exit, start_probe
from vdsoscope.host.process import Process, read_text
from vdsoscope.image.address_space import AT_SYSINFO_EHDR, MapsLine, parse_maps
from vdsoscope.image.elf import Damaged
from vdsoscope.image.vdso import MAX_IMAGE, Placement, Vdso


class NoVdso(UnavailableError):
    """The kernel, or whatever stands in for it, gives none."""


def own_auxv(kind: int) -> int:
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.restype = ctypes.c_ulong
    return int(getauxval(ctypes.c_ulong(kind)))


def boot_argument(name: str) -> str | None:
    """The last "name=value", or bare "name", on the kernel's command line."""
    words = (read_text("/proc/cmdline") or "").split(" -- ")[0].split()
    return next((word for word in reversed(words) if word.partition("=")[0] == name), None)


def _no_vdso(abi: str) -> NoVdso:
    switch = "vdso=0" if abi == NATIVE_ABI else "vdso32=0"
    if boot_argument(switch[:-2]) == switch:
        return NoVdso(f"there is no {abi} vDSO: the kernel was booted with {switch}", f"Boot without {switch}.")
    if abi != NATIVE_ABI:
        return NoVdso(f"the kernel gives {abi} programs no vDSO", "Set the sysctl abi.vsyscall32 to 1.")
    return NoVdso(
        "this process has no vDSO (no AT_SYSINFO_EHDR), as under valgrind or qemu-user",
        "Run vdsoscope directly on the machine, or read a dump with --file.",
    )


def _vdso(data: bytes, origin: str, base: int, maps: list[MapsLine]) -> Vdso:
    try:
        return Vdso(data, origin, Placement(base, tuple(maps)))
    except Damaged as error:
        raise UnavailableError(
            f"the vDSO of {origin} cannot be read: {error}",
            "Something has overwritten or replaced it; look at 'vdsoscope maps'.",
        ) from None


def machine_vdso(abi: str | None = None) -> Vdso:
    abi = check_live_abi(abi)
    # An emulator runs our helper natively, so the helper alone would answer for another machine.
    if abi == NATIVE_ABI and not own_auxv(AT_SYSINFO_EHDR):
        raise _no_vdso(abi)
    with start_probe(abi, "snapshot") as child:
        output = child.communicate()[0]
    if child.returncode and describe_exit(child.returncode) == KILLED_BY_FILTER:
        raise UnavailableError(
            f"a seccomp filter killed the {abi} helper (SIGSYS)", f"Allow {abi} syscalls in it, or run outside it."
        )
    if child.returncode:
        raise UnavailableError(
            f"the {abi} helper failed: {describe_exit(child.returncode)}",
            f"A sandbox may forbid {abi} programs here; try outside it.",
        )
    from vdsoscope._native.probe_protocol import SnapshotHeader

    header = SnapshotHeader.from_buffer_copy(output)
    if not header.vdso:
        raise _no_vdso(abi)
    body = output[ctypes.sizeof(header) :]
    vdso = _vdso(body[header.maps_size :], "this machine", header.vdso, parse_maps(body[: header.maps_size]))
    vdso.is_this_machines = True
    return vdso


def find_vdso(auxv: list[tuple[int, int]], maps: list[MapsLine]) -> MapsLine | None:
    """By auxv first. The name in maps is second: it finds one that was moved or hidden."""
    base = dict(auxv).get(AT_SYSINFO_EHDR)
    named = next((m for m in maps if m.name == "[vdso]"), None)
    pointed = next((m._replace(start=base) for m in maps if base and m.start <= base < m.end), None)
    return pointed if pointed and ("x" in pointed.perms or not named) else named


def process_vdso(pid: int) -> Vdso:
    process = Process(pid)
    maps = process.maps()
    mapping = find_vdso(process.auxv(), maps)
    data = mapping and process.read(mapping.start, min(mapping.end - mapping.start, MAX_IMAGE))
    if not mapping or not data:
        raise NoVdso(
            f"process {pid} has no vDSO",
            "It may have unmapped it, or run under valgrind, or the kernel was booted with vdso=0.",
        )
    return _vdso(data, f"process {pid}", mapping.start, maps)
