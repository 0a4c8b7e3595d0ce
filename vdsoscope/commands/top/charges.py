"""The sampler's spots, charged to exports. An image is analysed only once a sample has landed in it."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import LIVE_ABIS

if TYPE_CHECKING:
    from vdsoscope.commands.top.naming import Naming

Exports = tuple[str, ...]
_REMEMBERED_SPOTS = 1 << 14


class Charges(NamedTuple):
    vdso: Mapping[Exports, int]
    fallback: Mapping[Exports, int]
    is_in_doubt: bool  # kernel samples came from an image that we cannot read, so its fallbacks are unknown


@functools.cache
def _naming(image: int) -> "Naming | None":
    """None for x32 and for 32-bit Arm, which have no helper to fetch their image."""
    from vdsoscope.commands.top.naming import Naming
    from vdsoscope.host.live import machine_vdso

    try:
        return Naming(machine_vdso(LIVE_ABIS[image])) if image < len(LIVE_ABIS) else None
    except UnavailableError:
        return None


@functools.lru_cache(_REMEMBERED_SPOTS)
def _charge(raw: bytes) -> tuple[Exports | None, bool] | None:
    """Its exports, or None if the image is unknown, and whether it is a fallback. None if it is no hidden call."""
    from vdsoscope._native.sampler_protocol import NOT_IN_VDSO, Spot
    from vdsoscope.commands.top.naming import Sample

    spot = Spot.from_buffer_copy(raw)
    naming = _naming(spot.image)
    if naming is None:
        return None, spot.in_kernel
    stack = {int(spot.pointed_at[n]): int(spot.pointers[n]) for n in range(spot.pointer_count)}
    link = None if spot.link == NOT_IN_VDSO else spot.link
    return naming.charge(Sample(spot.pc, spot.in_kernel, link, stack, spot.stack_seen))


def charges_of(spots: Mapping[bytes, int]) -> Charges:
    vdso: dict[Exports, int] = {}
    fallback: dict[Exports, int] = {}
    is_in_doubt = False
    for raw, count in spots.items():
        if (charge := _charge(raw)) is None:
            continue
        exports, is_fallback = charge
        if exports is None and is_fallback:
            is_in_doubt = True
        else:
            counts = fallback if is_fallback else vdso
            counts[exports or ()] = counts.get(exports or (), 0) + count
    return Charges(vdso, fallback, is_in_doubt)
