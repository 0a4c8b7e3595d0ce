"""The vDSO in a core file. Only the headers, the notes and the image itself are read."""

from vdsoscope.image.address_space import AT_SYSINFO_EHDR, parse_auxv
from vdsoscope.image.elf import PT_LOAD, Damaged, Elf
from vdsoscope.image.vdso import MAX_IMAGE, Placement, Vdso

_NT_AUXV = 6


def core_vdso(core: Elf, origin: str) -> Vdso:
    raw = next((content for owner, kind, content in core.notes() if (owner, kind) == ("CORE", _NT_AUXV)), None)
    if raw is None:
        raise Damaged("this core file has no auxiliary vector")
    base = dict(parse_auxv(raw, core.layout("W").format)).get(AT_SYSINFO_EHDR)
    if not base:
        raise Damaged("the process of this core file had no vDSO")
    for segment in core.segments:
        if segment.type == PT_LOAD and 0 <= (skip := base - segment.address) < segment.filesz:
            data = core.read(segment.offset + skip, min(segment.filesz - skip, MAX_IMAGE), "the core file's vDSO")
            return Vdso(data, origin, Placement(base))
    raise Damaged(f"the vDSO, at {base:#x}, was left out of this core file")
