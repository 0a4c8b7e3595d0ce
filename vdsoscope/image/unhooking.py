"""The image that a traced or warped process had before it was patched.

The hook's mapping lists each patch with the bytes that it replaced. A core may be read on a machine that has no
helpers, so the two records are spelled out here, and a test holds them to native/protocol/config.h.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from vdsoscope.image.vdso import PAGE, Vdso

MAGIC = b"soscope2"
HOOK_SIZE = 1 << 16
LAYOUT = struct.Struct("<8s12xIIIIII")  # the start of struct hook_layout
PATCH = struct.Struct("<II8s8s")


class Unhooked(NamedTuple):
    image: Vdso
    thunks: range  # this and the next are addresses in the process
    hook: range


def _restored(data: bytes, hook: bytes) -> tuple[bytes, range] | None:
    """The bytes and the thunks' offsets. None unless `hook` is a hook, and `data` has every one of its patches."""
    at = hook.find(MAGIC, 0, PAGE)
    if not 0 <= at <= len(hook) - LAYOUT.size:
        return None
    _, patches, count, thunks_size, thunks_before, _, thunks = LAYOUT.unpack_from(hook, at)
    if not count or max(patches + count * PATCH.size, thunks_before + thunks_size) > len(hook):
        return None
    if thunks + thunks_size > len(data):
        return None
    restored = bytearray(data)
    restored[thunks : thunks + thunks_size] = hook[thunks_before : thunks_before + thunks_size]
    for offset, size, before, after in PATCH.iter_unpack(hook[patches : patches + count * PATCH.size]):
        if size > len(after) or data[offset : offset + size] != after[:size]:
            return None
        restored[offset : offset + size] = before[:size]
    return bytes(restored), range(thunks, thunks + thunks_size)


def unhooked(vdso: Vdso, mappings: Iterable[tuple[int, bytes]]) -> Unhooked | None:
    """`mappings` are the address and the content of each that may be the hook's. Raises Damaged."""
    base = vdso.placement.address if vdso.placement else 0
    for address, content in mappings:
        if found := _restored(vdso.data, content):
            data, thunks = found
            image = Vdso(data, vdso.origin, vdso.placement)
            return Unhooked(image, range(base + thunks.start, base + thunks.stop), range(address, address + HOOK_SIZE))
    return None
