"""Find the calls to an address without disassembling: nearby calls to it share the top of their distance."""

import functools
import re
import struct
import weakref
from collections.abc import Iterator

from vdsoscope.arch.base import signed
from vdsoscope.image.elf import ET_EXEC, Buffer
from vdsoscope.programs.program import Program, Span

_DT_PLTGOT = 3
_LANDING_PADS = (b"\xf3\x0f\x1e\xfa", b"\xf3\x0f\x1e\xfb", b"\x5f\x24\x03\xd5")
# What comes before the distance: a call, a jump or a conditional jump; or either of the first two through memory.
_DIRECT, _THROUGH_MEMORY = rb"(?<=[\xe8\xe9\x80-\x8f]....)", rb"(?<=\xff[\x15\x25]....)"

# The same for an x86-64 lea or mov, whose ModRM byte says that the operand is relative to rip.
_RIP_RELATIVE = rb"[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]"
_LEA_OR_LOAD = rb"(?<=[\x8d\x8b\x63\x03]" + _RIP_RELATIVE + rb"....)"
_PAGE = 4096
_REFERENCES = weakref.WeakKeyDictionary[
    Program, dict[int, list[tuple[int, int, int]]]
]()  # by the page that they lead to
_ADRP_TO_USE = 8  # instructions; a compiler may put others between the two


@functools.cache
def _pattern(upper_half: int, before: bytes) -> re.Pattern[bytes]:
    low, high = (re.escape(bytes([byte])) for byte in upper_half.to_bytes(2, "little"))
    return re.compile(
        low + b"(?=" + high + b")" + before.replace(b"....", b"...") if low == high else low + high + before, re.S
    )


def _upper_halves(data: Buffer, half: int, before: bytes, start: int, end: int) -> Iterator[int]:
    """Where these two bytes end a field that follows `before`.

    A pattern takes longer to compile than to run, so all searches share one for each half, but for the commonest.
    """
    if half in (0, 0xFFFF):
        return (found.start() for found in _pattern(half, before).finditer(data, start, end))
    follows = re.compile(before, re.S).match
    return (at for found in _pattern(half, b"").finditer(data, start, end) if follows(data, (at := found.start()) + 2))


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
                for found in _upper_halves(data, half, before, first, max(end, 0)):
                    offset = found - 2
                    target = offset + origin + scale * field(data, offset)[0]
                    if low <= target <= high and (offset - shift) % scale == 0 and abs(upper) <= 1 << bits - 17:
                        yield offset - shift, offset, target % top


def _references(program: Program, target: int, before: bytes) -> list[int]:
    """The fields in x86-64 code that lead to `target`, and follow `_THROUGH_MEMORY` or `_LEA_OR_LOAD`.

    A search reads all the code, and what is asked about lies close together. So each serves a whole page of targets.
    """
    pages, page = _REFERENCES.setdefault(program, {}), target - target % _PAGE
    if page not in pages:
        either = b"(?:" + _THROUGH_MEMORY + b"|" + _LEA_OR_LOAD + b")"
        pages[page] = list(_fields(program, program.code, range(page, page + _PAGE), either))
    follows = re.compile(before, re.S).match
    return [address for address, at, to in pages[page] if to == target and follows(program.data, at + 4)]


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


def _page_of_adrp(program: Program, address: int) -> tuple[int, int] | None:
    """The register and the page number, if there is an adrp at this address."""
    word = int.from_bytes(program.bytes_at(address, 4), "little")
    if word & 0x9F000000 != 0x90000000:
        return None
    return word & 31, (address >> 12) + signed(word >> 3 & 0x1FFFFC | word >> 29 & 3, 21)


def _after_adrp(program: Program, target: int, opcode: int, scale: int) -> Iterator[int]:
    """aarch64 instructions with this opcode that add the low bits of `target` to its page."""
    wanted = opcode | (target & 0xFFF) // scale << 10
    for upper_half in program.find((wanted >> 16).to_bytes(2, "little"), program.code):
        address = upper_half - 2
        word = int.from_bytes(program.bytes_at(address, 4), "little") if address % 4 == 0 else 0
        if word >> 10 != wanted >> 10:
            continue
        pages = (_page_of_adrp(program, address - 4 * back) for back in range(1, _ADRP_TO_USE + 1))
        if (word >> 5 & 31, target >> 12) in pages:
            yield address


def offset_table(program: Program) -> int:
    """The address from which position-independent i386 code counts. 0 if it has none."""
    section = program.elf.section(".got.plt")
    return program.elf.tags.get(_DT_PLTGOT) or (section.address if section else 0)


def uses_of(program: Program, target: int) -> Iterator[int]:
    """Code that computes this address, or loads the word there. It is found by its bytes alone."""
    if program.elf.abi == "aarch64":
        yield from _after_adrp(program, target, 0x91000000, 1)  # add
        yield from _after_adrp(program, target, 0xF9400000, 8)  # ldr
        return
    if program.elf.abi == "x86_64":
        yield from _references(program, target, _LEA_OR_LOAD)
    elif table := offset_table(program):
        from_table = (target - table) % 2**32
        for at in program.find(from_table.to_bytes(4, "little"), program.code):
            opcode = program.bytes_at(at - 2, 2)
            if opcode[:1] in (b"\x8d", b"\x8b") and opcode[-1] >> 6 == 2:  # lea or mov, with a 32-bit displacement
                yield at
    if program.elf.type == ET_EXEC and not program.go and target < 2**32:  # Go takes such an address from its data
        yield from program.find(target.to_bytes(4, "little"), program.code)


def is_address_taken(program: Program, function: int) -> bool:
    """Whether code, data, a relocation or an export has the address, so that more than its direct calls reach it."""
    word = program.elf.word
    go_records = range(0)  # up to Go 1.17, they have the address of every function
    if program.go:
        go_records = range(program.go.functions_offset, program.go.functions[-1].record + word)
    for address in program.find(function.to_bytes(word, "little"), program.loaded):
        if address % word == 0 and program.elf.offset_of(address, "a pointer") not in go_records:
            return True
    return next(uses_of(program, function), None) is not None


def _through(program: Program, spans: list[Span], slot: int) -> Iterator[int]:
    """Calls and jumps through a slot of the global offset table."""
    if program.elf.abi == "x86_64" and spans is program.code:
        yield from (address - 2 for address in _references(program, slot, _THROUGH_MEMORY))
    elif program.elf.abi == "x86_64":
        yield from (address - 2 for address, _, _ in _fields(program, spans, range(slot, slot + 1), _THROUGH_MEMORY))
    elif program.elf.abi == "i386":
        from_table = slot - offset_table(program)
        for value, forms in ((slot, (0x15, 0x25)), (from_table, (*range(0x90, 0x98), *range(0xA0, 0xA8)))):
            for address in program.find((value % 2**32).to_bytes(4, "little"), spans):
                before = program.bytes_at(address - 2, 2)
                yield from [address - 2] * (before[:1] == b"\xff" and before[-1] in forms)
    else:  # a stub's adrp x16, then ldr x17
        for address in program.find((0xF9400211 | (slot & 0xFF8) << 7).to_bytes(4, "little"), spans):
            if _page_of_adrp(program, address - 4) == (16, slot >> 12):
                yield address - 4


def calls_through(program: Program, slot: int) -> list[int]:
    """For a slot of a static program's global offset table. aarch64 loads a slot first, and so has none."""
    return sorted(_through(program, program.code, slot))


def loads_of_slot(program: Program, slot: int) -> list[int]:
    """The code that loads a slot of the global offset table. A pointer elsewhere in data stands for itself."""
    tables = [section for section in program.elf.sections if section.name.startswith(".got")]
    if program.elf.sections and not any(0 <= slot - table.address < table.size for table in tables):
        return [slot]
    return list(uses_of(program, slot))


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

    def pointers_to(self, name: str) -> list[int]:
        """Where the function's address is stored or loaded, for a call that `calls_to` cannot see."""
        program, found = self.program, list[int]()
        for slot in program.imports.get(name, ()):
            jump = next(_through(program, self.tables, slot), None)
            if jump is None or self._shares_its_slot(jump):
                found += [use for use in loads_of_slot(program, slot) if program.span_at(use) not in self.tables]
            if jump is not None and program.elf.type == ET_EXEC and is_address_taken(program, self._stub(jump)):
                found.append(jump)  # in such a program, the stub stands for the function
        return found

    def _shares_its_slot(self, jump: int) -> bool:
        """The linker puts a stub in .plt.got when other code uses the same slot without a stub."""
        section = self.program.elf.section(".plt.got")
        return section is not None and 0 <= jump - section.address < section.size

    def calls_to(self, name: str) -> list[int]:
        program, found = self.program, set[int]()
        for slot in program.imports.get(name, ())[:4]:
            if (jump := next(_through(program, self.tables, slot), None)) is not None:
                found.update(self._calls_of_stubs.get(self._stub(jump), ()))
                if self._shares_its_slot(jump):
                    found.update(call for call in _through(program, program.code, slot) if call != jump)
            elif direct := sorted(_through(program, program.code, slot)):
                # Without section headers, a stub is known only by its being called.
                calls = [] if self.tables else calls_to(program, self._stub(direct[0]))
                found.update(calls, direct[bool(calls) :])
        return sorted(found)
