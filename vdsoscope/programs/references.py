"""Find the calls to an address without disassembling: nearby calls to it share the top of their distance."""

import functools
import re
import struct
from collections.abc import Iterator

from vdsoscope.arch.base import signed
from vdsoscope.programs.program import Program, Span

_DT_PLTGOT = 3
_LANDING_PADS = (b"\xf3\x0f\x1e\xfa", b"\xf3\x0f\x1e\xfb", b"\x5f\x24\x03\xd5")
# What comes before the distance: a call, a jump or a conditional jump; or either of the first two through memory.
_DIRECT, _THROUGH_MEMORY = rb"(?<=[\xe8\xe9\x80-\x8f]....)", rb"(?<=\xff[\x15\x25]....)"


@functools.lru_cache(4096)
def _pattern(upper_half: int, before: bytes) -> re.Pattern[bytes]:
    low, high = (re.escape(bytes([byte])) for byte in upper_half.to_bytes(2, "little"))
    return re.compile(
        low + b"(?=" + high + b")" + before.replace(b"....", b"...") if low == high else low + high + before, re.S
    )


def _fields(program: Program, spans: list[Span], targets: range, before: bytes = b"") -> Iterator[tuple[int, int, int]]:
    """The address, file offset and target of each field that holds the distance to one of `targets`."""
    data, is_arm = program.data, program.elf.abi == "aarch64"
    scale, bits, bias = (4, 26, 0) if is_arm else (1, 32, 4)
    block, field, top = scale << 16, struct.Struct("<H").unpack_from, 1 << program.elf.bits
    low = targets.start - top * (targets.start >> 63)  # the vsyscall page is reached by wrapping around
    high = low + len(targets) - 1
    for span in spans:
        shift = span.offset - span.address
        for upper in range((low - bias - span.address - span.size) // block, (high - bias - span.address) // block + 1):
            first = max(low - bias - (upper + 1) * block + 1, span.address) + shift + 2
            end = min(high - bias - upper * block + 4, span.address + span.size) + shift
            origin = bias + upper * block - shift
            for half in [upper & 0x3FF | 0x1400, upper & 0x3FF | 0x9400] if is_arm else [upper & 0xFFFF]:  # b and bl
                for found in _pattern(half, before).finditer(data, first, max(end, 0)):
                    offset = found.start() - 2
                    target = offset + origin + scale * field(data, offset)[0]
                    if low <= target <= high and (offset - shift) % scale == 0 and abs(upper) <= 1 << bits - 17:
                        yield offset - shift, offset, target % top


def calls_into(program: Program, targets: range) -> dict[int, list[int]]:
    """What looks like a direct call or jump. Other bytes do so by chance about once in a hundred gigabytes."""
    data, is_arm = program.data, program.elf.abi == "aarch64"
    found: dict[int, list[int]] = {}
    for address, at, target in _fields(program, program.code, targets, b"" if is_arm else _DIRECT):
        if is_arm or data[at - 1] >= 0xE8 or data[at - 2] == 0x0F:
            found.setdefault(target, []).append(address if is_arm else address - 1 - (data[at - 1] < 0xE8))
    return found


def calls_to(program: Program, target: int) -> list[int]:
    return sorted(calls_into(program, range(target, target + 1)).get(target, ()))


def _through(program: Program, spans: list[Span], slot: int) -> Iterator[int]:
    """Calls and jumps through a slot of the global offset table."""
    if program.elf.abi == "x86_64":
        yield from (address - 2 for address, _, _ in _fields(program, spans, range(slot, slot + 1), _THROUGH_MEMORY))
    elif program.elf.abi == "i386":
        from_table = slot - program.elf.tags.get(_DT_PLTGOT, 0)
        for value, forms in ((slot, (0x15, 0x25)), (from_table, (*range(0x90, 0x98), *range(0xA0, 0xA8)))):
            for address in program.find((value % 2**32).to_bytes(4, "little"), spans):
                before = program.bytes_at(address - 2, 2)
                yield from [address - 2] * (before[:1] == b"\xff" and before[-1] in forms)
    else:  # a stub's adrp x16, then ldr x17
        for address in program.find((0xF9400211 | (slot & 0xFF8) << 7).to_bytes(4, "little"), spans):
            word = int.from_bytes(program.bytes_at(address - 4, 4), "little")
            page = (address - 4 >> 12) + signed(word >> 3 & 0x1FFFFC | word >> 29 & 3, 21)
            yield from [address - 4] * (word & 0x9F00001F == 0x90000010 and page == slot >> 12)


class Imports:
    """Calls of imported functions: by way of their stubs in the PLT, or with -fno-plt, directly."""

    def __init__(self, program: Program) -> None:
        self.program = program
        sections = (section for section in program.elf.sections if section.name.startswith(".plt"))
        self.tables = sorted(filter(None, (program.span_at(section.address) for section in sections)))

    @functools.cached_property
    def _calls_of_stubs(self) -> dict[int, list[int]]:
        return calls_into(self.program, range(self.tables[0].address, self.tables[-1].address + self.tables[-1].size))

    def _stub(self, jump: int) -> int:
        jump -= self.program.bytes_at(jump - 1, 1) == b"\xf2"
        return jump - 4 * (self.program.bytes_at(jump - 4, 4) in _LANDING_PADS)

    def calls_to(self, name: str) -> list[int]:
        program, found = self.program, set[int]()
        for slot in program.imports.get(name, ())[:4]:
            if (jump := next(_through(program, self.tables, slot), None)) is not None:
                found.update(self._calls_of_stubs.get(self._stub(jump), ()))
            elif direct := sorted(_through(program, program.code, slot)):
                # Without section headers, a stub is known only by its being called.
                calls = [] if self.tables else calls_to(program, self._stub(direct[0]))
                found.update(calls, direct[bool(calls) :])
        return sorted(found)
