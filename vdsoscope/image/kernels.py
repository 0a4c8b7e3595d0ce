"""The vDSOs inside a kernel image. Each lies at a page boundary of the unpacked kernel."""

import re
import struct
from collections.abc import Iterator

from vdsoscope.image import compression, elf
from vdsoscope.image.elf import Buffer, Damaged, Elf, Truncated
from vdsoscope.image.vdso import MAX_IMAGE, NotVdso, Vdso

MAX_IMAGES = 16
_MAX_STREAMS = 64
_PAGE = 4096
SNIFFED = 0x10010  # bytes that `is_wrapped` looks at
_MARKS = (
    (0, b"MZ"), (0x202, b"HdrS"), (0x38, b"ARM\x64"), (0x38, b"RSC\x05"), (0x38, b"\xcd\x23\x82\x81"),
    (0x24, b"\x18\x28\x6f\x01"), (0x10008, b"S390EP"), (0, b"\x27\x05\x19\x56"),
)  # fmt: skip
_BTF_STARTS = {"<": b"\x9f\xeb\x01\0", ">": b"\xeb\x9f\x01\0"}  # magic, version and flags
_BTF_HEADER = 24
_MAX_BTF_HEADERS = 256


def is_wrapped(data: Buffer) -> bool:
    """Whether it starts as a bzImage, Image, zImage, uImage, s390 or EFI kernel does."""
    return any(data[at : at + len(mark)] == mark for at, mark in _MARKS)


def _btf(data: Buffer, endian: str) -> bytes:
    """The kernel's own type information. A BPF program built into it has some too, so the largest is taken."""
    order = "<" if endian == "little" else ">"
    last = min(len(data), compression.MAX_UNPACKED)
    best, at = range(0), -1
    for _ in range(_MAX_BTF_HEADERS):
        at = data.find(_BTF_STARTS[order], at + 1, last)
        if not 0 <= at <= last - _BTF_HEADER:
            break
        header, types, types_size, names, names_size = struct.unpack(f"{order}5I", data[at + 4 : at + _BTF_HEADER])
        start = at + header + names
        end = start + names_size
        if not (_BTF_HEADER <= header < 256 and types == 0 < types_size <= names and start < end <= last):
            continue
        if data[start] == data[end - 1] == 0:  # the first name is empty, and the last is ended
            best = max(best, range(at, end), key=len)
    return data[best.start : best.stop]


def _embedded(data: Buffer, origin: str) -> list[Vdso]:
    found = []
    for at in range(_PAGE, min(len(data), compression.MAX_UNPACKED), _PAGE):
        if data[at : at + 4] != elf.MAGIC or b"linux-" not in data[at : at + 2 * _PAGE]:
            continue
        try:
            file = Elf(data[at : at + MAX_IMAGE])
            sections_end = file.header.e_shoff + file.header.e_shnum * file.header.e_shentsize
            end = max([sections_end, *(s.offset + s.filesz for s in file.loads)])
            found.append(Vdso(file.data[:end], origin))
        except NotVdso:
            continue
        except Damaged as error:
            raise Damaged(f"the vDSO at offset {at:#x} of the kernel is damaged: {error}") from None
        if len(found) > MAX_IMAGES:
            raise Damaged(f"it holds more than {MAX_IMAGES} vDSOs, which is the limit")
    btf = _btf(data, found[0].elf.endian) if found else b""
    for vdso in found:
        vdso.kernel_btf = btf
    return found


def _stated_payload(data: Buffer) -> int | None:
    if data[0x202:0x206] == b"HdrS":
        start = 512 * ((data[0x1F1] or 4) + 1) + int.from_bytes(data[0x248:0x24C], "little")
        size = int.from_bytes(data[0x24C:0x250], "little")
    elif data[4:8] == b"zimg":
        start, size = (int.from_bytes(data[at : at + 4], "little") for at in (8, 12))
    else:
        return None
    if start + size > len(data):
        raise Truncated("the packed kernel", start + size - len(data))
    return start


def _streams(data: Buffer) -> Iterator[int]:
    """A self-extracting kernel does not say where its payload is. Its own code holds the magic numbers too."""
    pattern = re.compile(
        b"|".join(re.escape(magic) for magic, name in compression.MAGICS.items() if name != "lzma")
        + rb"|\x5d\0\0..\xff{8}",
        re.S,
    )
    for _, match in zip(range(_MAX_STREAMS), pattern.finditer(data, 0, compression.MAX_UNPACKED), strict=False):
        yield match.start()


def kernel_vdsos(data: Buffer, origin: str, may_be_packed: bool = True) -> list[Vdso]:
    if (start := _stated_payload(data)) is not None:
        if not compression.format_at(data, start):
            raise Damaged("its kernel is packed in a format that vdsoscope does not know")
        return _embedded(compression.gather(compression.pieces(data, start), compression.MAX_UNPACKED), origin)
    found, room, failure = _embedded(data, origin), compression.MAX_UNPACKED, None
    for start in _streams(data) if may_be_packed and not found else ():
        parts = []
        try:
            for part in compression.pieces(data, start):
                parts.append(part)
                if (room := room - len(part)) < 0:
                    break
        except Damaged as error:
            failure = error if sum(map(len, parts)) > _PAGE or "lzo" in str(error) else failure
            continue
        if room < 0:
            raise compression.TooLarge(compression.MAX_UNPACKED)
        if found := _embedded(b"".join(parts), origin):
            break
    if failure and not found:
        raise failure
    return found
