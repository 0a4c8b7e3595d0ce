"""Names for the addresses that a vDSO reads, where the layout of the kernel's data is certain."""

import contextlib
import mmap
from collections.abc import Iterable

from vdsoscope.errors import VdsoscopeError
from vdsoscope.host.datapage import layouts, paravirtual
from vdsoscope.host.datapage.btf import Btf
from vdsoscope.host.datapage.decode import find_reader, generator_offset
from vdsoscope.host.datapage.sampler import Sampler
from vdsoscope.host.helpers import LIVE_ABIS, NATIVE_ABI
from vdsoscope.host.live import machine_vdso
from vdsoscope.image.layout import Layout
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.meaning.exports import Meanings
from vdsoscope.listing.meaning.topics import Topic


def field_names(vdso: Vdso) -> dict[int, str] | None:
    """By offset from `vdso`, which is this machine's, of either width. None if no layout validates."""
    names = _validated_names(vdso)
    at = generator_offset(vdso)
    return names if names is None or at is None else names | {at: "rng.generation", at + 8: "rng.is_ready"}


def _validated_names(vdso: Vdso) -> dict[int, str] | None:
    with Sampler(vdso if vdso.abi == NATIVE_ABI else machine_vdso()) as sampler:
        reader = find_reader(sampler)
    first = next((region.start for region in vdso.regions if region.name == "[vvar]"), None)
    if not reader or first is None:
        return None
    hypervisor = paravirtual.clock_pages(vdso)
    # In a time namespace the real data moves to the first page that the hypervisor's clocks do not take.
    moved = first + mmap.PAGESIZE * (3 if first + mmap.PAGESIZE in hypervisor.values() else 1)
    return _names(vdso, reader.layout, (first, moved), hypervisor)


def _names(vdso: Vdso, layout: layouts.Layout, pages: Iterable[int], hypervisor: dict[str, int]) -> dict[int, str]:
    names = {page + at: name for page in pages for at, name in layout.names().items()}
    for mode, page in hypervisor.items():
        known = paravirtual.PVCLOCK_FIELDS if mode == "pvclock" else paravirtual.HVCLOCK_FIELDS
        names |= {page + at: f"{mode}.{name}" for at, name in known.items()}
    if vdso.arch.word == 4:
        names = {at + 4: f"{name}, upper half" for at, name in names.items()} | names
    return names


def _page_of(offset: int) -> int:
    return offset - offset % layouts.PAGE


def _from_btf(layout: Layout) -> dict[int, str] | None:
    """BTF gives the structs, and the code says where they lie."""
    vdso, export = layout.vdso, layout.vdso.by_short_name.get("clock_gettime")
    meanings = Meanings(vdso, [("clock_gettime", layout.reach(export.address))] if export else [])
    counts = {offset % layouts.PAGE for offset in meanings.sequence_offsets}
    candidates = layouts.from_btf(Btf(vdso.kernel_btf))
    fitting = next((each for each in candidates if counts == {each.main, each.raw}), None)
    if fitting is None:
        return None
    hypervisor = {
        mode: _page_of(offset)
        for mode, topic in (("pvclock", Topic.PVCLOCK), ("hvclock", Topic.HVCLOCK))
        for meaning in meanings.by_pc.values()
        if meaning.topic is topic and meaning.loads
        for offset in meaning.loads[0][0].offsets
    }
    return _names(vdso, fitting, set(map(_page_of, meanings.sequence_offsets)), hypervisor)


def _from_running_kernel(vdso: Vdso) -> dict[int, str] | None:
    if vdso.abi not in LIVE_ABIS:
        return None
    with contextlib.suppress(VdsoscopeError, OSError):
        own = vdso if vdso.is_this_machines else machine_vdso(vdso.abi)
        if own.data == vdso.data or (own.build_id and own.build_id == vdso.build_id):
            return _validated_names(own)
    return None


def certain_fields(layout: Layout) -> dict[int, str]:
    """The clocks', by offset from the image. They come from its kernel's own BTF, or from the running kernel."""
    return (layout.vdso.kernel_btf and _from_btf(layout)) or _from_running_kernel(layout.vdso) or {}
