"""Copy bytes out of the kernel's memory with a small eBPF program.

The program is attached to nothing. It runs only when we ask, in our own thread, and goes when its descriptor is closed.
"""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterator

from vdsoscope.arch.base import syscall_numbers

MOST_BYTES = 32768  # of one read: the size of the longest seccomp filter

# Commands of bpf(2), types of maps and programs, and helper functions, from <linux/bpf.h>.
_MAP_CREATE, _MAP_LOOKUP_ELEM, _PROG_LOAD, _PROG_TEST_RUN = 0, 1, 5, 10
_MAP_TYPE_ARRAY, _PROG_TYPE_RAW_TRACEPOINT, _PSEUDO_MAP_VALUE = 2, 17, 2
_GET_CURRENT_TASK, _PROBE_READ_KERNEL = 35, 113
_LOAD, _LOAD_WIDE, _STORE, _MOVE, _ADD, _JUMP_IF_ABOVE, _CALL, _EXIT = 0x79, 0x18, 0x7B, 0xBF, 0x07, 0x25, 0x85, 0x95
_HELPERS_LICENCE = b"GPL"  # the kernel offers both helper functions only to a program that declares this
_POINTER = struct.Struct("=Q")
_VALUE_SIZE = _POINTER.size + MOST_BYTES  # the map's one value: the address of our task, then the bytes that were read
_TEST_RUN = struct.Struct("=Ii32xI4xQ")  # the program, its result, and the size and address of its arguments

_libc = ctypes.CDLL(None, use_errno=True)


def _instruction(code: int, to: int = 0, source: int = 0, offset: int = 0, constant: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | to, offset, constant)


def _program(map_descriptor: int) -> bytes:
    """Its arguments are an address and a size. It returns 0 or a negative errno."""
    return b"".join(
        [
            _instruction(_MOVE, to=6, source=1),  # r6 = the arguments
            _instruction(_LOAD_WIDE, to=7, source=_PSEUDO_MAP_VALUE, constant=map_descriptor),  # r7 = the map's value
            _instruction(0),  # the second half of the wide load
            _instruction(_CALL, constant=_GET_CURRENT_TASK),
            _instruction(_STORE, to=7, source=0),
            _instruction(_MOVE, to=1, source=7),
            _instruction(_ADD, to=1, constant=_POINTER.size),  # r1 = where to copy to
            _instruction(_LOAD, to=2, source=6, offset=_POINTER.size),  # r2 = the size
            _instruction(_LOAD, to=3, source=6),  # r3 = the address
            _instruction(_JUMP_IF_ABOVE, to=2, offset=1, constant=MOST_BYTES),  # the verifier needs this bound
            _instruction(_CALL, constant=_PROBE_READ_KERNEL),
            _instruction(_EXIT),
        ]
    )


def _bpf(command: int, attributes: bytes) -> tuple[int, bytes]:
    """The syscall's result, and the attributes as the kernel left them."""
    number = syscall_numbers("arm64" if os.uname().machine == "aarch64" else "x86_64")["bpf"]
    buffer = ctypes.create_string_buffer(attributes, len(attributes))
    result: int = _libc.syscall(ctypes.c_long(number), ctypes.c_long(command), buffer, ctypes.c_long(len(attributes)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result, buffer.raw


class KernelMemory:
    """A bad address raises OSError. It cannot fault the kernel."""

    def __init__(self, program_descriptor: int, map_descriptor: int) -> None:
        self._program = program_descriptor
        self._map = map_descriptor
        self._value = ctypes.create_string_buffer(_VALUE_SIZE)

    def _run(self, address: int, size: int) -> int:
        """Fetches the map's value afterwards. Returns the errno of the read, or 0."""
        arguments = (ctypes.c_uint64 * 2)(address, size)
        request = _TEST_RUN.pack(self._program, 0, ctypes.sizeof(arguments), ctypes.addressof(arguments))
        _, answer = _bpf(_PROG_TEST_RUN, request)
        key = ctypes.c_uint32(0)
        _bpf(_MAP_LOOKUP_ELEM, struct.pack("=I4xQQ", self._map, ctypes.addressof(key), ctypes.addressof(self._value)))
        return -int(_TEST_RUN.unpack(answer)[1])

    def read(self, address: int, size: int) -> bytes:
        if error := self._run(address, size):
            raise OSError(error, os.strerror(error))
        return ctypes.string_at(ctypes.addressof(self._value) + _POINTER.size, size)

    def pointer_at(self, address: int) -> int:
        return int(_POINTER.unpack(self.read(address, _POINTER.size))[0])

    def own_task(self) -> int:
        """The address of the calling thread's task_struct."""
        self._run(0, 0)  # the program stores the task even though this read fails
        return int(_POINTER.unpack_from(self._value)[0])


@contextlib.contextmanager
def kernel_memory() -> Iterator[KernelMemory]:
    """It needs root and Linux 5.10, and raises OSError where the kernel refuses."""
    with contextlib.ExitStack() as opened:
        key_size, entries = ctypes.sizeof(ctypes.c_uint32), 1
        map_descriptor, _ = _bpf(_MAP_CREATE, struct.pack("=4I", _MAP_TYPE_ARRAY, key_size, _VALUE_SIZE, entries))
        opened.callback(os.close, map_descriptor)
        code = _program(map_descriptor)
        buffers = [ctypes.create_string_buffer(each) for each in (code, _HELPERS_LICENCE)]
        length = len(code) // len(_instruction(_EXIT))
        request = struct.pack("=IIQQ", _PROG_TYPE_RAW_TRACEPOINT, length, *map(ctypes.addressof, buffers))
        program_descriptor, _ = _bpf(_PROG_LOAD, request)
        opened.callback(os.close, program_descriptor)
        yield KernelMemory(program_descriptor, map_descriptor)
