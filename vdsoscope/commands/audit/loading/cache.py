"""ld.so.cache, after glibc's elf/dl-cache.c."""

import os
import struct

from vdsoscope.commands.audit.loading.hwcaps import Capabilities
from vdsoscope.image.elf import MAX_NAME

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("<20sI24x")
_ENTRY = struct.Struct("<iIIIQ")
_FLAGS = {"x86_64": (0x303,), "aarch64": (0xA03,), "i386": (1, 3)}
_IN_GLIBC_HWCAPS = 1 << 62
_LEVEL_SHIFT, _LEVEL_MASK = 32, 0x3FF  # the x86-64 level that the library says it needs; 0 is the baseline


def _text(data: bytes, at: int) -> str:
    return os.fsdecode(data[at : at + MAX_NAME].partition(b"\0")[0])


def _rank(path: str, bits: int, cpu: Capabilities) -> int | None:
    """The lowest is taken, and None never. ldconfig sets an entry's bits from the names of its folders."""
    folders = path.split("/")[:-1]
    if bits & _IN_GLIBC_HWCAPS:
        if folders and folders[-1] in cpu.levels and (bits >> _LEVEL_SHIFT & _LEVEL_MASK) <= len(cpu.levels):
            return cpu.levels.index(folders[-1])
        return None
    if bits and not set(folders[-bits.bit_count() :]) <= set(cpu.legacy):
        return None
    return len(cpu.levels)


def read_cache(data: bytes, abi: str, cpu: Capabilities) -> dict[str, str]:
    """The one path that the loader takes for each name. Like the loader, it takes a damaged cache for none."""
    if (start := data.find(_MAGIC)) > 0:
        # A table in the older format comes first. In such a file the loader does not find the levels' names.
        data, cpu = data[start:], cpu._replace(levels=())
    if len(data) < _HEADER.size:
        return {}
    magic, count = _HEADER.unpack_from(data)
    end = _HEADER.size + count * _ENTRY.size
    if magic != _MAGIC or end > len(data):
        return {}
    best: dict[str, tuple[int, str]] = {}
    for flags, name_at, path_at, _, bits in _ENTRY.iter_unpack(data[_HEADER.size : end]):
        if flags not in _FLAGS[abi]:
            continue
        name, path = _text(data, name_at), _text(data, path_at)
        rank = _rank(path, bits, cpu)
        if rank is not None and (name not in best or rank < best[name][0]):
            best[name] = rank, path
    return {name: path for name, (_, path) in best.items()}
