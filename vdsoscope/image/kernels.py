"""The vDSOs inside a kernel image. Each lies at a page boundary of the unpacked kernel."""

import re
import struct
from collections.abc import Iterator

from vdsoscope.image import compression, elf, wrappers
from vdsoscope.image.elf import Buffer, Damaged, Elf, PastLimit
from vdsoscope.image.vdso import MAX_IMAGE, PAGE, NotVdso, Vdso

MAX_IMAGES = 16
_MAX_STREAMS = 64
_MAX_WRAPPERS = 4  # a uImage may hold a zImage, and a UKI a bzImage
SNIFFED = 0x10010  # bytes that `is_wrapped` looks at
_MARKS = (
    (0, b"MZ"), (0x202, b"HdrS"), (0x38, b"ARM\x64"), (0x38, b"RSC\x05"), (0x38, b"\xcd\x23\x82\x81"),
    (0x24, b"\x18\x28\x6f\x01"), (0x10008, b"S390EP"), (0, wrappers.UIMAGE),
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
    for at in range(PAGE, min(len(data), compression.MAX_UNPACKED), PAGE):
        if data[at : at + 4] != elf.MAGIC or b"linux-" not in data[at : at + 2 * PAGE]:
            continue
        file = None
        try:
            file = Elf(data[at : at + MAX_IMAGE])
            sections_end = file.header.e_shoff + file.header.e_shnum * file.header.e_shentsize
            end = max([sections_end, *(s.offset + s.filesz for s in file.loads)])
            found.append(Vdso(file.data[:end], origin))
        except NotVdso:
            continue
        except Damaged as error:
            if file and not file.abi:
                continue  # what is sound for an unknown ABI is not known, and it must not hide the others
            raise Damaged(f"the vDSO at offset {at:#x} of the kernel is damaged: {error}") from None
        if len(found) > MAX_IMAGES:
            raise Damaged(f"it holds more than {MAX_IMAGES} vDSOs, which is the limit")
    btf = _btf(data, found[0].elf.endian) if found else b""
    for vdso in found:
        vdso.in_kernel, vdso.kernel_btf = True, btf
    # Those whose code can be read come first: an index that a script has picked stays good.
    return sorted(found, key=lambda vdso: not vdso.arch.decodes)


def _streams(data: Buffer) -> Iterator[int]:
    """A self-extracting kernel does not say where its payload is. Its own code holds the magic numbers too."""
    pattern = re.compile(
        b"|".join(re.escape(magic) for magic, name in compression.MAGICS.items() if name != "lzma")
        + rb"|\x5d\0\0..\xff{8}",
        re.S,
    )
    for count, match in enumerate(pattern.finditer(data, 0, compression.MAX_UNPACKED)):
        if count == _MAX_STREAMS:
            raise PastLimit(
                f"none was found in the first {_MAX_STREAMS} places that look compressed, which is the limit"
            )
        yield match.start()


def _self_extracted(data: Buffer, origin: str) -> list[Vdso]:
    room, members, failure = compression.MAX_UNPACKED, compression.Members(), None
    for start in _streams(data):
        parts = []
        try:
            for part in compression.pieces(data, start, members):
                parts.append(part)
                if (room := room - len(part)) < 0:
                    raise compression.TooLarge(compression.MAX_UNPACKED)
        except PastLimit:
            raise
        except Damaged as error:
            failure = error if sum(map(len, parts)) > PAGE or "lzo" in str(error) else failure
            continue
        if found := _embedded(b"".join(parts), origin):
            return found
    if failure:
        raise failure
    return []


def kernel_vdsos(data: Buffer, origin: str, may_be_packed: bool = True) -> list[Vdso]:
    for _ in range(_MAX_WRAPPERS + 1):
        if (inner := wrappers.unwrap(data)) is None:
            return _embedded(data, origin) or (_self_extracted(data, origin) if may_be_packed else [])
        data = inner
    raise PastLimit(f"its kernel is nested in more than {_MAX_WRAPPERS} boot headers, which is the limit")
