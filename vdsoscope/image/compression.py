"""Unpack gzip, xz, zstd and the other formats that kernels come in, up to a limit."""

import sys
import zlib
from collections.abc import Generator, Iterator
from typing import Any

from vdsoscope import progress
from vdsoscope.image.elf import Buffer, Damaged, PastLimit

MAX_UNPACKED = 256 << 20  # a distribution's kernel is about 60 MiB
MAX_MEMBERS = 8192  # bgzip, which makes the smallest, needs about 4,100 for MAX_UNPACKED
MAGICS = {
    b"\x1f\x8b\x08": "gzip", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"\x02\x21\x4c\x18": "lz4",
    b"\x04\x22\x4d\x18": "lz4 frame", b"\x5d\0\0": "lzma", b"\x89LZO\0": "lzo",
    # After the block size comes the mark of a block, or of the end.
    **{b"BZh%d%s" % (size, mark): "bzip2" for size in range(1, 10) for mark in (b"1AY&SY", b"\x17rE8P\x90")},
}  # fmt: skip
_FIRST_STEP, _STEP = 1 << 10, 1 << 18
_LZ4_BLOCK = 8 << 20


class TooLarge(PastLimit):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it holds more than {limit >> 20} MiB, which is the limit")


class Members:
    """Counts the members or frames of one file. Empty ones take time, and never reach the limit of size."""

    def __init__(self) -> None:
        self._count = 0

    def count(self, name: str) -> None:
        self._count += 1
        if self._count > MAX_MEMBERS:
            raise PastLimit(f"it has more than {MAX_MEMBERS:,} compressed members ({name}), which is the limit")


def format_at(data: Buffer, start: int) -> str | None:
    return next((name for magic, name in MAGICS.items() if data[start : start + len(magic)] == magic), None)


def _decompressor(name: str) -> tuple[Any, type[Exception]]:
    if name == "gzip":
        return zlib.decompressobj(31), zlib.error
    if name == "bzip2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    if name == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return zstd.ZstdDecompressor(), zstd.ZstdError
    if name == "lz4 frame":
        import lz4.frame

        return lz4.frame.LZ4FrameDecompressor(), RuntimeError
    if name == "lzo":
        raise Damaged("it is compressed with lzo, which vdsoscope cannot unpack; use the kernel's vmlinux")
    import lzma

    return lzma.LZMADecompressor(memlimit=2 * MAX_UNPACKED), lzma.LZMAError


def _lz4_pieces(data: Buffer, at: int) -> Generator[bytes, None, int]:
    """The legacy frame has no end mark: it ends with its first block that is not full."""
    import lz4.block

    while True:
        size = int.from_bytes(data[at : at + 4], "little")
        if not 0 < size <= min(len(data) - at - 4, 2 * _LZ4_BLOCK):
            raise Damaged("its lz4 stream is cut short")
        try:
            piece = lz4.block.decompress(data[at + 4 : at + 4 + size], uncompressed_size=_LZ4_BLOCK)
        except lz4.block.LZ4BlockError:
            raise Damaged("its lz4 stream is damaged") from None
        yield piece
        at += 4 + size
        if len(piece) < _LZ4_BLOCK:
            return at


def _member_pieces(data: Buffer, at: int, name: str) -> Generator[bytes, None, int]:
    """Returns where the member ends."""
    unpacker, failure = _decompressor(name)
    step = _FIRST_STEP  # what is fed past the member's end is copied for nothing
    while not unpacker.eof:
        fed = getattr(unpacker, "unconsumed_tail", b"")
        if not fed and getattr(unpacker, "needs_input", True):
            fed = data[at : at + step]
            at += len(fed)
            step = min(4 * step, _STEP)
            progress.report(f"Unpacking {name}", at, len(data))
        try:
            piece = unpacker.decompress(fed, 4 * _STEP)
        except failure:
            raise Damaged(f"its {name} stream is damaged") from None
        if not (piece or fed or unpacker.eof) and at >= len(data):
            raise Damaged(f"its {name} stream is cut short")
        yield piece
    return at - len(unpacker.unused_data or b"")


def pieces(data: Buffer, at: int = 0, members: Members | None = None) -> Iterator[bytes]:
    """The stream at `at`, and any of its format that follow it, a little at a time."""
    name, members = format_at(data, at), members or Members()
    while name and format_at(data, at) == name:
        members.count(name)
        at = yield from _lz4_pieces(data, at + 4) if name == "lz4" else _member_pieces(data, at, name)


def gather(parts: Iterator[bytes], limit: int, start: bytes = b"") -> bytes:
    found, size = [start], len(start)
    for part in parts:
        found.append(part)
        if (size := size + len(part)) > limit:
            raise TooLarge(limit)
    return b"".join(found)
