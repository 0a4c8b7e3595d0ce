"""The vDSO images in a file, whose kind is told by its content."""

import contextlib
import mmap
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from vdsoscope.errors import InputError
from vdsoscope.image import elf
from vdsoscope.image.elf import Buffer, Damaged, Elf, PastLimit, Truncated
from vdsoscope.image.vdso import MAX_IMAGE, SONAMES, NotVdso, Vdso, vdso_soname
from vdsoscope.opening import input_name, open_input
from vdsoscope.shortages import cannot_read

_WHAT_WORKS = "Give a vDSO dump, a core file or a kernel image."
MINIDUMP = b"MDMP\x93\xa7"


def minidump_error(name: str) -> InputError:
    return InputError(
        f"{name} is a minidump (from Breakpad or Crashpad), which vdsoscope cannot read",
        "Run minidump_stackwalk on it, and give the output to 'vdsoscope where'.",
    )


class _Unknown(Exception):
    """It is nothing that could hold a vDSO."""


def _whole(parts: Iterator[bytes]) -> bytes:
    """A stream's content, unless its start shows that reading on is of no use."""
    from vdsoscope.image import compression, kernels

    start = b""
    while len(start) < kernels.SNIFFED and (part := next(parts, None)) is not None:
        start += part
    if not (start.startswith(elf.MAGIC) or kernels.is_wrapped(start) or compression.format_at(start, 0)):
        return start
    limit = compression.MAX_UNPACKED
    with contextlib.suppress(Damaged):
        limit = MAX_IMAGE if vdso_soname(Elf(start)) else limit
    return compression.gather(parts, limit, start)


def _in_elf(data: Buffer, origin: str) -> list[Vdso]:
    file = Elf(data)
    if file.type == elf.ET_CORE:
        from vdsoscope.image.cores import core_vdso

        return [core_vdso(file, origin)]
    try:
        vdso_soname(file)
    except NotVdso:
        from vdsoscope.image.kernels import kernel_vdsos

        if (
            any(name.encode() in data[:4096] for name in SONAMES)
            and len(data) <= MAX_IMAGE
            and elf.DT_NEEDED not in file.tags
            and file.type == elf.ET_DYN
        ):
            raise Damaged("it has a vDSO's name, but its tables are garbled") from None
        if file.type == elf.ET_REL or file.segments_of(elf.PT_INTERP) or elf.DT_NEEDED in file.tags:
            raise
        linked_high = any(load.address >> file.bits - 1 for load in file.loads)
        if (missing := max((load.offset + load.filesz for load in file.loads), default=0) - len(data)) > 0:
            raise Truncated("the loaded part", missing) from None
        if found := kernel_vdsos(data, origin, may_be_packed=linked_high):
            return found
        raise
    if len(data) > MAX_IMAGE:
        raise Damaged(f"it is {len(data):,} bytes long, and the limit for a dump is {MAX_IMAGE:,}")
    return [Vdso(data[:], origin)]


def images_of(data: Buffer, origin: str, depth: int = 0) -> list[Vdso]:
    if data[:4] == elf.MAGIC:
        return _in_elf(data, origin)
    from vdsoscope.image import compression, kernels

    if compression.format_at(data, 0) and depth < 2:
        return images_of(_whole(compression.pieces(data)), origin, depth + 1)
    if data[: len(MINIDUMP)] == MINIDUMP:
        raise minidump_error(origin)
    if 0 < len(data) <= MAX_IMAGE and not any(data[:]):
        raise _Unknown("is blank, and not an ELF file: it starts with nothing but zeros")
    if not kernels.is_wrapped(data):
        raise _Unknown("is not an ELF file or a kernel image" if data[:1] else "is empty")
    if found := kernels.kernel_vdsos(data, origin):
        return found
    raise _Unknown(
        "is a Windows or EFI program, or a kernel, with no vDSO inside" if data[:2] == b"MZ" else "holds no vDSO"
    )


def _content(file: BinaryIO, stack: contextlib.ExitStack) -> Buffer:
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode) and status.st_size > MAX_IMAGE and not file.tell():
        return stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    if stat.S_ISREG(status.st_mode) and 0 < status.st_size <= MAX_IMAGE:
        return file.read(MAX_IMAGE)
    if file.isatty():
        raise _Unknown("is a terminal")
    return _whole(iter(lambda: file.read(1 << 17), b""))


def images_in(path: str) -> list[Vdso]:
    name = input_name(path)
    try:
        with open_input(path) as file, contextlib.ExitStack() as stack:
            return images_of(_content(file, stack), name)
    except OSError as error:
        raise cannot_read(name, error) from None
    except _Unknown as error:
        raise InputError(f"{name} {error}", _WHAT_WORKS) from None
    except NotVdso as error:
        remedy = f"To see which of its calls strace would miss, run 'vdsoscope audit {path}'."
        raise InputError(f"{name} is {error}, not a vDSO", remedy) from None
    except Damaged as error:
        remedy = "Unpack it to a file first." if isinstance(error, PastLimit) else "Try copying or dumping it again."
        raise InputError(f"cannot get a vDSO from {name}: {error}", remedy) from None
