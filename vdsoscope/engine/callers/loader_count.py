"""Where glibc's loader counts the objects that it has loaded: the number that dl_iterate_phdr gives as dlpi_adds.

It is the one sign of a replaced library that lies in memory which never goes away.
"""

from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import Program

_RECURSIVE = 1
# The size of a pthread_mutex_t, and the offset of its kind.
_MUTEXES = {"x86_64": (40, 16), "i386": (24, 12), "aarch64": (48, 16)}
_LARGEST_STATE = 1 << 16


def loader_count_address(loader: Program) -> int | None:
    """As linked. In _rtld_global the count follows the loader's two or three locks, which start out as recursive."""
    try:
        state = loader.symbol_named("_rtld_global")
    except Damaged:
        return None
    if state is None or loader.elf.abi not in _MUTEXES:
        return None
    size, kind_at = _MUTEXES[loader.elf.abi]
    lock = _RECURSIVE.to_bytes(4, "little").rjust(kind_at + 4, b"\0").ljust(size, b"\0")
    content = loader.bytes_at(state.start, min(state.size, _LARGEST_STATE))
    at = content.find(2 * lock)
    if at < 0 or at % loader.elf.word:
        return None
    while content.startswith(lock, at):
        at += size
    return state.start + at if content[at : at + 8] == bytes(8) else None
