"""Look up one struct in the kernel's BTF, without walking its hundred thousand types."""

import struct
from typing import NamedTuple

_STRUCT = 4


class Struct(NamedTuple):
    size: int
    members: dict[str, int]  # byte offsets; an anonymous member is ""


class Btf:
    def __init__(self, data: bytes) -> None:
        self.types = self.strings = b""
        if len(data) >= 24 and struct.unpack_from("=H", data)[0] == 0xEB9F:
            header, types, types_size, strings, strings_size = struct.unpack_from("=5I", data, 4)
            self.types = data[header + types :][:types_size]
            self.strings = data[header + strings :][:strings_size]

    @classmethod
    def of_kernel(cls) -> "Btf":
        try:
            with open("/sys/kernel/btf/vmlinux", "rb") as file:
                return cls(file.read())
        except OSError:
            return cls(b"")

    def struct(self, name: str) -> Struct | None:
        """A type starts with its name's offset, so search for that, and check what follows."""
        name_at = self.strings.find(b"\0" + name.encode() + b"\0") + 1
        at = -1
        while name_at and 0 <= (at := self.types.find(struct.pack("=I", name_at), at + 1)) <= len(self.types) - 12:
            _, info, size = struct.unpack_from("=III", self.types, at)
            members = self.types[at + 12 : at + 12 + 12 * (info & 0xFFFF)]
            if at % 4 == 0 and info >> 16 & 0x7FFF == _STRUCT << 8 and members and len(members) % 12 == 0:
                found = {
                    self.strings[member : member + 128].partition(b"\0")[0].decode("latin-1"): (bits & 0xFFFFFF) // 8
                    for member, _, bits in struct.iter_unpack("=III", members)
                }
                return Struct(size, found)
        return None
