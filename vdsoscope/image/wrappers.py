"""The boot formats whose headers say where the kernel is: bzImage, EFI zboot, uImage and unified kernel images."""

import struct
from typing import NamedTuple

from vdsoscope.image import compression
from vdsoscope.image.elf import Buffer, Damaged, Truncated

UIMAGE = b"\x27\x05\x19\x56"
_UIMAGE_HEADER = struct.Struct(">12xI14xBB32x")  # size, type and compression
_UIMAGE_MULTI = 4  # a type: the sizes of several files, a zero, and the files, of which the kernel is the first
_UIMAGE_MOST_FILES = 64
_PE_HEADER = struct.Struct("<4s2xH12xH2x")  # signature, number of sections, size of the optional header
_PE_SECTION = struct.Struct("<8sI4xII16x")  # name, size in memory, size in the file, offset


class _Payload(NamedTuple):
    start: int
    size: int
    packed: bool


def _word(data: Buffer, at: int) -> int:
    return int.from_bytes(data[at : at + 4], "little")


def _uimage(data: Buffer) -> _Payload:
    start = _UIMAGE_HEADER.size
    if len(data) < start:
        raise Truncated("the uImage header", start - len(data))
    size, kind, packing = _UIMAGE_HEADER.unpack(data[:start])
    if kind == _UIMAGE_MULTI:
        size = int.from_bytes(data[start : start + 4], "big")
        last = next((at for at in range(start, start + 4 * _UIMAGE_MOST_FILES, 4) if not _word(data, at)), None)
        if last is None:
            raise Damaged(f"its uImage header lists more than {_UIMAGE_MOST_FILES} files, which is the limit")
        start = last + 4
    return _Payload(start, size, bool(packing))


def _linux_section(data: Buffer) -> _Payload | None:
    """A unified kernel image is an EFI program with the kernel in a section, often after a large initrd."""
    at = _word(data, 0x3C)
    if at + _PE_HEADER.size > len(data):
        return None
    signature, count, optional = _PE_HEADER.unpack(data[at : at + _PE_HEADER.size])
    at += _PE_HEADER.size + optional
    table = data[at : at + count * _PE_SECTION.size]
    if signature != b"PE\0\0" or len(table) != count * _PE_SECTION.size:
        return None
    for name, in_memory, in_file, offset in _PE_SECTION.iter_unpack(table):
        if name == b".linux\0\0":
            return _Payload(offset, min(in_memory or in_file, in_file), packed=False)
    return None


def _payload(data: Buffer) -> _Payload | None:
    if data[:4] == UIMAGE:
        return _uimage(data)
    if data[0x202:0x206] == b"HdrS":
        return _Payload(512 * ((data[0x1F1] or 4) + 1) + _word(data, 0x248), _word(data, 0x24C), packed=True)
    if data[4:8] == b"zimg":
        return _Payload(_word(data, 8), _word(data, 12), packed=True)
    return _linux_section(data) if data[:2] == b"MZ" else None


def unwrap(data: Buffer) -> bytes | None:
    """What is inside, unpacked. None if `data` is in none of these formats."""
    if (payload := _payload(data)) is None:
        return None
    start, size, packed = payload
    if start + size > len(data):
        raise Truncated("the compressed kernel" if packed else "the kernel", start + size - len(data))
    if compression.format_at(data, start):
        return compression.gather(compression.pieces(data, start), compression.MAX_UNPACKED)
    if packed:
        raise Damaged("its kernel is compressed in a format that vdsoscope does not know")
    if size > compression.MAX_UNPACKED:
        raise compression.TooLarge(compression.MAX_UNPACKED)
    return data[start : start + size]
