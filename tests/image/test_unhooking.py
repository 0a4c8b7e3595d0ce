"""The records that a core of a traced process is read by."""

import ctypes

from vdsoscope._native import protocol
from vdsoscope.image import unhooking


def test_the_records_are_the_protocols():
    names = ("patches", "patch_count", "thunks_size", "thunks_before", "thunks_after", "thunks")
    layout = protocol.HookLayout(magic=protocol.MAGIC, **{name: n for n, name in enumerate(names, 1)})
    assert unhooking.LAYOUT.unpack_from(bytes(layout)) == (unhooking.MAGIC, 1, 2, 3, 4, 5, 6)
    patch = protocol.Patch(offset=1, size=2, before=(3,) * 8, after=(4,) * 8)
    assert unhooking.PATCH.unpack(bytes(patch)) == (1, 2, b"\3" * 8, b"\4" * 8)
    assert unhooking.HOOK_SIZE == protocol.CODE_MAPPING_SIZE
    assert ctypes.sizeof(protocol.Config) < 4096
