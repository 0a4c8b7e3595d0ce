"""Unpack gzip, xz, zstd and the other formats that kernels come in, up to a limit."""

import sys
import zlib
from collections.abc import Iterator
from typing import Any

from vdsoscope import progress
from vdsoscope.image.elf import Buffer, Damaged

MAX_UNPACKED = 256 << 20  # a distribution's kernel is about 60 MiB
MAGICS = {
    b"\x1f\x8b\x08": "gzip", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"\x02\x21\x4c\x18": "lz4",
    b"BZh91AY&SY": "bzip2", b"\x5d\0\0": "lzma", b"\x89LZO\0": "lzo",
}  # fmt: skip
_STEP = 1 << 18
_LZ4_BLOCK = 8 << 20


class TooLarge(Damaged):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it comes to more than {limit >> 20} MiB, which is the limit")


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
    if name == "lzo":
        raise Damaged("it is packed with lzo, which vdsoscope cannot unpack; use the kernel's vmlinux")
    import lzma

    return lzma.LZMADecompressor(memlimit=2 * MAX_UNPACKED), lzma.LZMAError


def _lz4_pieces(data: Buffer, at: int) -> Iterator[bytes]:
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
        if len(piece) < _LZ4_BLOCK:
            return
        at += 4 + size


def pieces(data: Buffer, start: int = 0) -> Iterator[bytes]:
    """The stream at `start`, and any of its format that follow it, a little at a time."""
    name = format_at(data, start)
    if name == "lz4":
        yield from _lz4_pieces(data, start + 4)
        return
    at = start
    for _ in range(1 << 16):
        if not name or format_at(data, at) != name:
            return
        unpacker, failure = _decompressor(name)
        while not unpacker.eof:
            fed = getattr(unpacker, "unconsumed_tail", b"")
            if not fed and getattr(unpacker, "needs_input", True):
                fed = data[at : at + _STEP]
                at += len(fed)
                progress.report(f"Unpacking {name}", at - start, len(data) - start)
            try:
                piece = unpacker.decompress(fed, 4 * _STEP)
            except failure:
                raise Damaged(f"its {name} stream is damaged") from None
            if not (piece or fed or unpacker.eof) and at >= len(data):
                raise Damaged(f"its {name} stream is cut short")
            yield piece
        at -= len(unpacker.unused_data)


def gather(parts: Iterator[bytes], limit: int, start: bytes = b"") -> bytes:
    found, size = [start], len(start)
    for part in parts:
        found.append(part)
        if (size := size + len(part)) > limit:
            raise TooLarge(limit)
    return b"".join(found)
