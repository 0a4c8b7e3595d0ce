"""The effects of aarch64 instructions."""

import re

from vdsoscope.arch.aarch64 import accessed_address
from vdsoscope.arch.base import BRANCH, NEXT, Insn, immediate
from vdsoscope.arch.state import State, offset
from vdsoscope.listing.meaning.effects import FLAGS, Effect, Memory, Operand, Operation, Transfer

ARGUMENT_REGISTERS = ("x0", "x1", "x2", "x3", "x4")

_OPERATIONS = {
    **dict.fromkeys(("mov", "sxtw", "uxtw", "csel", "fmov"), Operation.COPY),
    **dict.fromkeys(("cmp", "cmn", "ccmp", "ccmn"), Operation.COMPARE),
    **dict.fromkeys(("tst", "and", "ands"), Operation.AND),
    **dict.fromkeys(("sub", "subs"), Operation.SUBTRACT),
    **dict.fromkeys(("mul", "madd", "umull", "umulh", "umaddl", "udiv"), Operation.MULTIPLY),
    "lsl": Operation.SHIFT_LEFT,
    "lsr": Operation.SHIFT_RIGHT,
    "yield": Operation.PAUSE,
    **dict.fromkeys(("dmb", "isb"), Operation.BARRIER),
}
_SET_FLAGS_TOO = ("adds", "subs", "ands", "bics")
_REGISTER = re.compile(r"[wx](\d+)")
_VECTOR = re.compile(r"\{?[vq]\d")


def _operands(texts: list[str]) -> tuple[Operand, ...]:
    """Without shifts, extensions and conditions."""
    found: list[Operand] = []
    for text in texts:
        if register := _REGISTER.fullmatch(text):
            found.append(f"x{register[1]}")
        elif text[1:] == "zr":
            found.append(0)
        elif (constant := immediate(text)) is not None:
            found.append(constant)
        elif text == "sp" or _VECTOR.match(text):
            found.append(text.partition(".")[0])
    return tuple(found)


def _load_or_store(insn: Insn, state: State) -> tuple[Transfer, ...]:
    at = next(index for index, text in enumerate(insn.ops) if text[0] == "[")
    terms = _operands(insn.ops[at].strip("[]!").split(", "))
    registers = tuple(term for term in terms if isinstance(term, str))
    displacement = sum(term for term in terms if isinstance(term, int))
    size = {"b": 1, "h": 2, "w": 4}.get(insn.mnemonic[-1]) or {"w": 4, "q": 16, "{": 64}.get(insn.ops[0][0], 8)
    where, transfers = accessed_address(insn.ops[at], state), []
    for index, register in enumerate(_operands(insn.ops[:at])):
        memory = Memory(offset(where, index * size), size, registers, displacement + index * size)
        is_store = insn.mnemonic.startswith("st")
        transfers.append(Transfer((memory,), (register,)) if is_store else Transfer((register,), (memory,)))
    return tuple(transfers)


def _branch(name: str, ops: tuple[Operand, ...]) -> Effect:
    if name in ("cbz", "cbnz"):
        return Effect(Operation.COMPARE, (Transfer((), (ops[0], 0)),), name == "cbz")
    if name in ("tbz", "tbnz") and isinstance(ops[1], int):
        return Effect(Operation.AND, (Transfer((), (ops[0], 1 << ops[1])),), name == "tbz")
    return Effect(Operation.OTHER, (Transfer((), (FLAGS,)),), {"b.eq": True, "b.ne": False}.get(name))


def effect_of(insn: Insn, state: State) -> Effect:
    name, ops = insn.mnemonic, _operands(insn.ops)
    operation = _OPERATIONS.get(name, Operation.OTHER)
    is_vector = any(map(_VECTOR.match, insn.ops))
    if insn.flow == BRANCH:
        return _branch(name, ops)
    if insn.entry:
        return Effect(operation, (Transfer(("x0",), ()),))
    if insn.flow != NEXT or not ops or name == ".byte":
        return Effect(operation)
    if any(text[0] == "[" for text in insn.ops):
        return Effect(Operation.COPY, _load_or_store(insn, state), is_vector=is_vector)
    if name in ("ccmp", "ccmn"):
        transfer = Transfer((FLAGS,), (*ops[:2], FLAGS))
    elif name in ("cmp", "cmn", "tst"):
        transfer = Transfer((FLAGS,), ops)
    elif name.startswith("cset"):
        transfer = Transfer(ops[:1], (FLAGS,))
    elif name == "eor" and len(ops) == 3 and ops[1] == ops[2]:
        transfer = Transfer(ops[:1], (0,))
    else:
        transfer = Transfer((ops[0], *[FLAGS] * (name in _SET_FLAGS_TOO)), ops[1:])
    return Effect(operation, (transfer,), is_vector=is_vector)
