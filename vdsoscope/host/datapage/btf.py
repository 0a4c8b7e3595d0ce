"""Look up one struct in the kernel's BTF, without walking its hundred thousand types."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

_MAGIC = struct.pack("=H", 0xEB9F)
_HEADER = struct.Struct("=4x5I")  # its own size, then where the types and the strings lie after it
_RECORD = struct.Struct("=III")  # of a type, and of each member that follows it
_STRUCT = 4
_LONGEST_NAME = 128


class Struct(NamedTuple):
    size: int
    members: dict[str, int]  # byte offsets; an anonymous member is ""


class Btf:
    """It takes megabytes, so it is searched in place."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.types = self.strings = range(0)
        if len(data) >= _HEADER.size and data.startswith(_MAGIC):
            header, types, types_size, strings, strings_size = _HEADER.unpack_from(data)
            self.types = range(len(data))[header + types :][:types_size]
            self.strings = range(len(data))[header + strings :][:strings_size]

    @classmethod
    def of_kernel(cls) -> "Btf":
        try:
            with open("/sys/kernel/btf/vmlinux", "rb") as file:
                return cls(file.read())
        except OSError:
            return cls(b"")

    def _bytes(self, places: range) -> bytes:
        return self.data[places.start : places.stop]

    def _occurrences(self, wanted: bytes, section: range) -> Iterator[int]:
        """As offsets into `section`."""
        pattern = re.compile(re.escape(wanted))  # amid so many zeros, bytes.find takes three times as long
        start = section.start
        while found := pattern.search(self.data, start, section.stop):
            yield found.start() - section.start
            start = found.start() + 1

    def _name(self, offset: int) -> str:
        return self._bytes(self.strings[offset:][:_LONGEST_NAME]).partition(b"\0")[0].decode("latin-1")

    def struct(self, name: str) -> Struct | None:
        """A type starts with its name's offset, so search for that, and check what follows."""
        before_name = next(self._occurrences(b"\0" + name.encode() + b"\0", self.strings), None)
        if before_name is None:
            return None
        for at in self._occurrences(struct.pack("=I", before_name + 1), self.types):
            if at % 4 or at + _RECORD.size > len(self.types):
                continue
            _, info, size = _RECORD.unpack_from(self.data, self.types[at])
            members = self._bytes(self.types[at + _RECORD.size :][: _RECORD.size * (info & 0xFFFF)])
            if info >> 16 & 0x7FFF == _STRUCT << 8 and members and len(members) % _RECORD.size == 0:
                records = _RECORD.iter_unpack(members)
                return Struct(size, {self._name(member): (bits & 0xFFFFFF) // 8 for member, _, bits in records})
        return None
