"""The one adapter to capstone.

It calls the C library that the capstone package ships. The package's Python layer takes longer
to import than a whole `disasm` run, and all that is needed here is each instruction's text.
"""

import ctypes
import functools
import importlib.util
import os

ARM, ARM64, MIPS, X86, PPC, SYSZ, RISCV = 0, 1, 2, 3, 4, 6, 15
MODE_32, MODE_64, MODE_THUMB, MODE_BIG_ENDIAN = 1 << 2, 1 << 3, 1 << 4, 1 << 31
_OPT_SYNTAX, _SYNTAX_ATT = 1, 2


class _Insn(ctypes.Structure):
    _fields_ = (
        ("id", ctypes.c_uint),
        ("address", ctypes.c_uint64),
        ("size", ctypes.c_uint16),
        ("bytes", ctypes.c_ubyte * 24),
        ("mnemonic", ctypes.c_char * 32),
        ("op_str", ctypes.c_char * 160),
        ("detail", ctypes.c_void_p),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    spec = importlib.util.find_spec("capstone")
    bundled = os.path.join(os.path.dirname(spec.origin or "") if spec else "", "lib", "libcapstone.so")
    # A distribution's package links to the system's copy instead.
    library = ctypes.CDLL(bundled if spec and os.path.exists(bundled) else "libcapstone.so.5")
    size, pointer = ctypes.c_size_t, ctypes.c_void_p
    library.cs_open.argtypes = (ctypes.c_uint, ctypes.c_uint, pointer)
    library.cs_option.argtypes = (size, ctypes.c_int, size)
    library.cs_disasm.argtypes = (size, ctypes.c_char_p, size, ctypes.c_uint64, size, pointer)
    library.cs_disasm.restype = size
    library.cs_free.argtypes = (pointer, size)
    return library


@functools.cache
def _handle(family: int, mode: int, att: bool) -> int:
    handle = ctypes.c_size_t()
    if error := _library().cs_open(family, mode, ctypes.byref(handle)):
        raise RuntimeError(f"capstone cannot decode architecture {family} (error {error})")
    if att:
        _library().cs_option(handle, _OPT_SYNTAX, _SYNTAX_ATT)
    return handle.value


def decode(family: int, mode: int, code: bytes, address: int, att: bool = False, skip: int = 0) -> tuple[int, str, str]:
    """Size, mnemonic and operands of the instruction after the first `skip`; size 0 if capstone does not know it."""
    library = _library()
    found = ctypes.POINTER(_Insn)()
    count = library.cs_disasm(_handle(family, mode, att), code, len(code), address, skip + 1, ctypes.byref(found))
    result = 0, "", ""
    if count > skip:
        insn = found[skip]
        result = insn.size, insn.mnemonic.decode("latin-1"), insn.op_str.decode("latin-1").strip()
    if count:
        library.cs_free(found, count)
    return result


def boundaries(family: int, mode: int, code: bytes) -> list[int]:
    """The offset of each instruction, up to the first that capstone does not know."""
    library = _library()
    found = ctypes.POINTER(_Insn)()
    if not (count := library.cs_disasm(_handle(family, mode, False), code, len(code), 0, 0, ctypes.byref(found))):
        return []
    words = memoryview(ctypes.string_at(found, count * ctypes.sizeof(_Insn))).cast("Q")
    library.cs_free(found, count)
    return words[_Insn.address.offset // 8 :: ctypes.sizeof(_Insn) // 8].tolist()
