"""Names for the addresses that a live vDSO reads."""

import mmap

from vdsoscope.host.datapage import paravirtual
from vdsoscope.host.datapage.decode import find_reader, generator_offset
from vdsoscope.host.datapage.sampler import Sampler
from vdsoscope.host.live import machine_vdso
from vdsoscope.image.vdso import Vdso


def field_names(vdso: Vdso) -> dict[int, str] | None:
    """By offset from `vdso`, which is of either width. None if no layout validates."""
    with Sampler(machine_vdso()) as sampler:
        reader = find_reader(sampler)
    first = next((region.start for region in vdso.regions if region.name == "[vvar]"), None)
    if not reader or first is None:
        return None
    in_page = reader.layout.names()
    hypervisor = paravirtual.clock_pages(vdso)
    # In a time namespace the real data moves to the first page that the hypervisor's clocks do not take.
    moved = first + mmap.PAGESIZE * (3 if first + mmap.PAGESIZE in hypervisor.values() else 1)
    names = {page + at: name for page in (first, moved) for at, name in in_page.items()}
    for mode, page in hypervisor.items():
        known = paravirtual.PVCLOCK_FIELDS if mode == "pvclock" else paravirtual.HVCLOCK_FIELDS
        names |= {page + at: f"{mode}.{name}" for at, name in known.items()}
    if (at := generator_offset(vdso)) is not None:
        names |= {at: "rng.generation", at + 8: "rng.is_ready"}
    if vdso.arch.word == 4:
        names = {at + 4: f"{name}, upper half" for at, name in names.items()} | names
    return names
