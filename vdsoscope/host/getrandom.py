"""Set up the state that the vDSO's getrandom needs, in a child."""

import struct

from vdsoscope.host.caller import Caller, Pointer, Reply


def random_query(caller: Caller) -> Reply:
    return caller.run(caller.call("getrandom", 0, 0, 0, Pointer(0), -1))[0]


def random_state(caller: Caller, query: Reply) -> tuple[int, int]:
    """Map the state that getrandom has asked for. Its address, or -errno, and its size."""
    size, protection, flags = struct.unpack_from("=III", query.memory)
    mmap = "mmap" if caller.arch.word == 8 else "mmap2"
    return caller.run(caller.syscall(mmap, 0, size, protection, flags, -1, 0))[0].result, size
