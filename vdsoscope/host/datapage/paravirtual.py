"""The pages through which KVM, Xen and Hyper-V say how to turn the TSC into their own clock."""

import mmap
import struct

from vdsoscope.image.vdso import Vdso

PVCLOCK_FIELDS = {
    0: "version",
    8: "tsc_timestamp",
    16: "system_time",
    24: "tsc_to_system_mul",
    28: "tsc_shift",
    29: "flags",
}
HVCLOCK_FIELDS = {0: "tsc_sequence", 8: "tsc_scale", 16: "tsc_offset"}


def clock_pages(vdso: Vdso) -> dict[str, int]:
    """By clock mode. Before 6.13 they were pages 1 and 2 of [vvar]."""
    starts = {region.name: region.start for region in vdso.regions}
    if vdso.abi == "aarch64" or "[vvar]" not in starts:
        return {}
    first = starts.get("[vvar_vclock]", starts["[vvar]"] + mmap.PAGESIZE)
    return {"pvclock": first, "hvclock": first + mmap.PAGESIZE}


def is_stable(pvclock: bytes) -> bool:
    """The vDSO reads a pvclock only while the hypervisor sets this bit."""
    return bool(pvclock[29] & 1)


def cycles(mode: str, page: bytes, tsc: int) -> int:
    if mode == "hvclock":
        scale, offset = struct.unpack_from("Qq", page, 8)
        return int((tsc * scale >> 64) + offset)
    stamp, system_time, multiplier, shift = struct.unpack_from("QQIb", page, 8)
    delta = (tsc - stamp) % 2**64
    return int(system_time + ((delta << shift if shift >= 0 else delta >> -shift) * multiplier >> 32))
