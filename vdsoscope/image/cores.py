"""The vDSO in a core file. Only the headers, the notes and the image itself are read."""

from vdsoscope.errors import InputError
from vdsoscope.image.address_space import AT_SYSINFO_EHDR, parse_auxv
from vdsoscope.image.elf import PT_LOAD, Damaged, Elf, Truncated
from vdsoscope.image.vdso import MAX_IMAGE, Placement, Vdso

_NT_AUXV = 6


class CoreVdso(Vdso):
    """An image that remembers its core. If that was mapped, the mapping has been closed since."""

    core: Elf


class CoreWithoutVdso(InputError):
    """Nothing is wrong with the core, so another copy of it would not help."""

    core: Elf


def _has_none(core: Elf, origin: str, reason: str, what: str = "no vDSO") -> CoreWithoutVdso:
    error = CoreWithoutVdso(f"the core file {origin} has {what}", reason)
    error.core = core
    return error


def _image(core: Elf, origin: str, data: bytes, base: int) -> CoreVdso:
    instead = "Use --file with a dump of that machine's vDSO, or with its kernel image."
    if not any(data):
        reason = f"The core file has only zeros at {base:#x}. {instead}"
        raise _has_none(core, origin, reason, "blank pages in place of its vDSO")
    try:
        vdso = CoreVdso(data, origin, Placement(base))
    except Truncated as error:
        reason = f"At {base:#x}, {error}. {instead}"
        raise _has_none(core, origin, reason, "only a part of its vDSO") from None
    except Damaged:
        reason = f"The memory at {base:#x} is not a valid vDSO, so the process may have replaced it. {instead}"
        raise _has_none(core, origin, reason, "something else in place of its vDSO") from None
    vdso.core = core
    return vdso


def core_vdso(core: Elf, origin: str) -> Vdso:
    raw = next((content for owner, kind, content in core.notes() if (owner, kind) == ("CORE", _NT_AUXV)), None)
    if raw is None:
        raise _has_none(core, origin, "It has no auxiliary vector, which records the address of the vDSO.")
    base = dict(parse_auxv(raw, core.layout("W").format)).get(AT_SYSINFO_EHDR)
    if not base:
        raise _has_none(
            core, origin, "The process was started without a vDSO, as happens with vdso=0 or under valgrind."
        )
    for segment in core.segments:
        if segment.type == PT_LOAD and 0 <= (skip := base - segment.address) < segment.filesz:
            data = core.read(segment.offset + skip, min(segment.filesz - skip, MAX_IMAGE), "the core file's vDSO")
            return _image(core, origin, data, base)
    reason = f"The process started with a vDSO at {base:#x}. It was later unmapped, moved, or left out of the core."
    raise _has_none(core, origin, reason)
