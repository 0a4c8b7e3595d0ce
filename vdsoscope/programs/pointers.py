"""Pointers in a program's data, as linked. In a position-independent program only a relocation may have the value."""

import functools
import itertools
from collections.abc import Iterator

from vdsoscope.image.elf import PF_W, Damaged, Elf

_DT_RELA, _DT_RELASZ = 7, 8
_RELATIVE = {"x86_64": 8, "aarch64": 1027}  # i386's relocations leave the value in place
_MOST_MATCHES = 256


def _occurrences(data: bytes, needle: bytes) -> Iterator[int]:
    at = -1
    for _ in range(_MOST_MATCHES):
        if (at := data.find(needle, at + 1)) < 0:
            return
        yield at


class Pointers:
    """They are searched for as bytes, which is far quicker than unpacking every relocation."""

    def __init__(self, file: Elf) -> None:
        self._file, self._word = file, file.layout("W")
        self._relative = self._word.pack(_RELATIVE.get(file.abi or "", 0))

    @functools.cached_property
    def _relocations(self) -> bytes:
        """Three words each: the place, the kind and the value."""
        file, what = self._file, "the relocations"
        if file.abi not in _RELATIVE or not file.tags.get(_DT_RELASZ):
            return b""
        return file.read(file.tag_offset(_DT_RELA, what), file.tags[_DT_RELASZ], what)

    def _pack(self, value: int) -> bytes:
        return self._word.pack(value % (1 << self._file.bits))

    def at(self, address: int) -> int:
        """0 where nothing is loaded."""
        size = self._word.size
        for found in _occurrences(self._relocations, self._pack(address) + self._relative):
            if found % (3 * size) == 0:
                return int.from_bytes(self._relocations[found + 2 * size : found + 3 * size], self._file.endian)
        try:
            return int.from_bytes(self._file.at(address, size, "a pointer"), self._file.endian)
        except Damaged:
            return 0

    def to(self, target: int) -> Iterator[int]:
        """The addresses of writable words that hold it."""
        size = self._word.size
        for found in _occurrences(self._relocations, self._relative + self._pack(target)):
            if found % (3 * size) == size:
                yield int.from_bytes(self._relocations[found - size : found], self._file.endian)
        for segment in itertools.islice((s for s in self._file.loads if s.flags & PF_W), 8):
            data = self._file.data[segment.offset : segment.offset + segment.filesz]
            yield from (segment.address + found for found in _occurrences(data, self._pack(target)))
