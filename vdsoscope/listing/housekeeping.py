"""Recognise the instructions that only keep the calling convention, which a short listing folds."""

import re

from vdsoscope.arch.base import Insn

PUSH, POP, CLEAR, FRAME = "push", "pop", "clear", "frame"

_RESULT = r"(?![re]ax|[wx]0\b)"  # clearing the result's register returns 0, which is real work
_PATTERNS = {
    PUSH: re.compile(r"push \w+|stp x\d+, x\d+, \[sp.*|str x(19|2\d|30), \[sp.*"),
    POP: re.compile(r"pop \w+|ldp x\d+, x\d+, \[sp.*|ldr x(19|2\d|30), \[sp.*"),
    CLEAR: re.compile(rf"xor {_RESULT}(\w+), \1|mov {_RESULT}[wx]\d+, (#0|[wx]zr)"),
    FRAME: re.compile(r"(add|sub|and|lea|mov) [re]?sp, .*|mov ([re]bp|x29), [re]?sp|leave|endbr..|bti.*|(pac|aut)iasp"),
}


def housekeeping(insn: Insn) -> str | None:
    """PUSH, POP, CLEAR or FRAME for such an instruction of x86 or aarch64."""
    text = insn.text
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(text)), None)
