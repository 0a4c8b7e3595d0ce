"""What says where a process has an image: its list of mappings and its auxiliary vector."""

import functools
import os
import struct
from typing import NamedTuple

AT_SYSINFO_EHDR = 33


class MapsLine(NamedTuple):
    start: int
    end: int
    perms: str
    offset: int
    inode: int
    name: str


@functools.lru_cache(maxsize=1 << 13)  # a trace reads the same list again for many of its questions
def _parse_line(line: bytes) -> MapsLine:
    span, perms, offset, _, inode, *name = line.split(None, 5)
    start, end = (int(part, 16) for part in span.split(b"-"))
    return MapsLine(start, end, perms.decode(), int(offset, 16), int(inode), os.fsdecode(b"".join(name)))


def parse_maps(text: bytes) -> list[MapsLine]:
    return list(map(_parse_line, filter(None, text.split(b"\n"))))


def parse_auxv(raw: bytes, word: str) -> list[tuple[int, int]]:
    """`word` is a struct code with its byte order, such as "<Q"."""
    pair = struct.Struct(word + word[-1])
    entries = []
    for kind, value in pair.iter_unpack(raw[: len(raw) - len(raw) % pair.size]):
        if not kind:
            break
        entries.append((kind, value))
    return entries
