"""The child that calls the native vDSO through ctypes. It runs isolated, so it imports no vdsoscope."""

import ctypes
import resource
import sys
from typing import Any

_ERRNO_MARK = 0x5A5A


def main(library: str, *functions: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    probe = ctypes.CDLL(library)
    watching = ctypes.c_byte.in_dll(probe, "watching")
    long = ctypes.c_long
    export = ctypes.CFUNCTYPE(long, long, long, long, long, long, use_errno=True)

    def call(address: int, arguments: Any, errno_changed: Any) -> int:
        function, values = export(address), arguments[:5]
        ctypes.set_errno(_ERRNO_MARK)
        watching.value = 1
        result: int = function(*values)
        watching.value = 0
        errno_changed[0] = ctypes.get_errno() != _ERRNO_MARK
        return result

    libc = ctypes.CDLL(None)
    addresses = (ctypes.c_void_p * len(functions)).in_dll(probe, "libc_functions")
    addresses[:] = [ctypes.cast(getattr(libc, name, None) or 0, ctypes.c_void_p).value for name in functions]
    getauxval = libc.getauxval
    getauxval.restype = ctypes.c_void_p
    caller = ctypes.CFUNCTYPE(long, ctypes.c_ulong, ctypes.POINTER(long), ctypes.POINTER(ctypes.c_uint32))
    probe.serve(ctypes.c_void_p(getauxval(33)), caller(call))


if __name__ == "__main__":
    main(*sys.argv[1:])
