"""The quick way to a constant in x86 code that no table lists: it is nearly always set just before its use.

Bun has no unwind tables, and 2,000 raw syscalls. To follow the control flow around each takes hundreds of instructions.
"""

import re
import struct

from vdsoscope.arch.x86 import register_named
from vdsoscope.programs.program import Program, Span

Row = tuple[int, int, str, str]  # an instruction's address, size, mnemonic and operands

LONGEST_LINE = 16  # instructions
PAGE = 4096
_SHORT_REACH = 130
_DISTANCE = struct.Struct("<i")
_SHORT_JUMP = re.compile(rb"[\x70-\x7f\xe0-\xe3\xeb]")
# Two patterns, because one that starts with a literal byte is searched for many times faster.
_NEAR_DISTANCE = rb"(?=..(?:\0\0|\xff\xff))"
_NEAR_JUMPS = (re.compile(rb"\xe9" + _NEAR_DISTANCE, re.S), re.compile(rb"\x0f[\x80-\x8f]" + _NEAR_DISTANCE, re.S))


def line_that_sets(register: str, rows: list[Row]) -> list[Row]:
    """The end of `rows`, from where `register` is given a value that depends on nothing earlier. Empty if nowhere."""
    for at in reversed(range(max(len(rows) - LONGEST_LINE, 0), len(rows))):
        _, _, mnemonic, operands = rows[at]
        destination, _, source = operands.partition(", ")
        named = register_named(destination)
        if not named or named[0] != register:
            continue
        if mnemonic == "pop":  # of what was pushed, which is the shortest way to load a small number
            pushes = [n for n in range(at) if rows[n][2] == "push"]
            return rows[pushes[-1] :] if pushes else []
        if mnemonic == "mov" and (copied := register_named(source)):
            register = copied[0]
        elif mnemonic in ("mov", "xor"):
            return rows[at:]
    return []


def _window(program: Program, span: Span, start: int, end: int) -> tuple[int, bytes]:
    start, end = max(start, span.address), min(end, span.address + span.size)
    return start, program.bytes_at(start, end - start) if start < end else b""


def short_jumps_to(program: Program, span: Span, targets: list[int]) -> list[int]:
    """The addresses of the bytes that look like one. Many lie inside other instructions."""
    start, code = _window(program, span, targets[0] - _SHORT_REACH, targets[-1] + _SHORT_REACH)
    distances = memoryview(code).cast("b")
    opcodes = map(re.Match.start, _SHORT_JUMP.finditer(code[:-1]))
    return [start + at for at in opcodes if start + at + 2 + distances[at + 1] in targets]


def near_targets(program: Program, span: Span, page: int) -> frozenset[int]:
    """Where the bytes of this page that look like a jump with a 32-bit distance lead."""
    start, code = _window(program, span, page * PAGE, (page + 1) * PAGE + 5)  # the last may reach into the next page
    fields = (found.end() for pattern in _NEAR_JUMPS for found in pattern.finditer(code))
    return frozenset(start + at + 4 + _DISTANCE.unpack_from(code, at)[0] for at in fields)
