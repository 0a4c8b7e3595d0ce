"""The vDSO in a core file. Only the headers, the notes and the image itself are read."""

from vdsoscope.errors import InputError
from vdsoscope.image.address_space import AT_SYSINFO_EHDR, parse_auxv
from vdsoscope.image.elf import PT_LOAD, Elf
from vdsoscope.image.vdso import MAX_IMAGE, Placement, Vdso

_NT_AUXV = 6


class CoreVdso(Vdso):
    """An image that remembers its core. If that was mapped, the mapping has been closed since."""

    core: Elf


class CoreWithoutVdso(InputError):
    """Nothing is wrong with the core, so another copy of it would not help."""

    core: Elf


def _has_none(core: Elf, origin: str, reason: str) -> CoreWithoutVdso:
    error = CoreWithoutVdso(f"the core file {origin} has no vDSO", reason)
    error.core = core
    return error


def core_vdso(core: Elf, origin: str) -> Vdso:
    raw = next((content for owner, kind, content in core.notes() if (owner, kind) == ("CORE", _NT_AUXV)), None)
    if raw is None:
        raise _has_none(core, origin, "It has no auxiliary vector, which would say where a process had one.")
    base = dict(parse_auxv(raw, core.layout("W").format)).get(AT_SYSINFO_EHDR)
    if not base:
        raise _has_none(core, origin, "Its process was given none, as with vdso=0 or under valgrind.")
    for segment in core.segments:
        if segment.type == PT_LOAD and 0 <= (skip := base - segment.address) < segment.filesz:
            data = core.read(segment.offset + skip, min(segment.filesz - skip, MAX_IMAGE), "the core file's vDSO")
            vdso = CoreVdso(data, origin, Placement(base))
            vdso.core = core
            return vdso
    raise _has_none(core, origin, f"Its process began with one at {base:#x}, which was unmapped, moved or left out.")
