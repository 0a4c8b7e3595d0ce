"""s390x and s390. The first two bits of an instruction give its length."""

import re

from vdsoscope.arch import capstone
from vdsoscope.arch.base import (
    BRANCH,
    CALL,
    JUMP,
    MAY_RETURN,
    RAW,
    RETURN,
    STOP,
    AlternativeFormat,
    Arch,
    Insn,
    immediate,
    signed,
)
from vdsoscope.arch.state import ADDRESS, State, Value, add, known, number, offset

_COUNTERS = {b"\xb2\x05": "stck", b"\xb2\x78": "stcke", b"\xb2\x7c": "stckf"}
_COMPARE_AND_JUMP = (0x44, 0x45, 0x64, 0x65, 0x76, 0x77, 0x7C, 0x7D, 0x7E, 0x7F)
_COMPARE_AND_BRANCH = (0xE4, 0xE5, 0xF6, 0xF7, 0xFC, 0xFD, 0xFE, 0xFF)
_MEMORY = re.compile(r"(-?\w+)?\((?:(%r\d+|\w+), )?(%r\d+)\)")
_LOADS_RELATIVE = re.compile(r"l(g|gf|lgf|lgh|gh|lh|h)?rl")
_PAIRS = re.compile(r"(ml?|mg|dl?|dsg)g?f?r?k?|s[lr]d[al]|flogr|lpq|mvcle?|clcle?|cdsg?")


class S390(Arch):
    stack_pointer = "%r15"
    number_register = "%r1"
    link_register = "%r14"
    alignment = 2
    alternatives = tuple(
        AlternativeFormat(".altinstructions", fields, names)
        for fields, names in (
            ("iiIB", "site code feature size"),
            ("iiHBB", "site code feature size code_size"),
            ("iiHB", "site code feature size"),
        )
    )

    def decode(self, code: bytes, pc: int) -> Insn:
        raw = code[: (2, 4, 4, 6)[code[0] >> 6]]
        size, name, operands = capstone.decode("s390", raw, pc)
        insn = Insn(pc, raw, name if size == len(raw) else "", operands)
        first, high, low = raw[0], raw[1] >> 4, raw[1] & 15
        relative = pc + 2 * signed(int.from_bytes(raw[2:4]), 16)
        by_mask = {0: insn.flow, 15: JUMP}.get(high, BRANCH)
        if (first, low) in ((0xA7, 4), (0xA7, 5), (0xA7, 6), (0xA7, 7), (0xC0, 4), (0xC0, 5), (0xCC, 6)):
            insn.flow = {4: by_mask, 5: CALL}.get(low, BRANCH)
            if high or low != 4:
                insn.target = pc + 2 * signed(int.from_bytes(raw[2:]), 8 * max(len(raw) - 2, 1))
        elif first in (0x84, 0x85) or (first == 0xEC and raw[-1] in _COMPARE_AND_JUMP):
            insn.flow, insn.target = BRANCH, relative
        elif first == 0x07 and low:
            insn.flow = {JUMP: RETURN, BRANCH: MAY_RETURN}.get(by_mask, by_mask) if low == 14 else by_mask
        elif first == 0x47 or (first == 0xEC and raw[-1] in _COMPARE_AND_BRANCH):
            insn.flow = by_mask if first == 0x47 else BRANCH
        elif first == 0x4D or (first == 0x0D and low):
            insn.flow = CALL
        elif not first:
            insn.flow = STOP
        insn.entry = first == 0x0A
        insn.counter = "reads the time-of-day clock" if raw[:2] in _COUNTERS else None
        return insn

    def is_padding(self, insn: Insn) -> bool:
        return insn.raw in (b"\x07\x07", b"\x07\x00") or not any(insn.raw)

    def indirect_target(self, insn: Insn, state: State) -> Value:
        return state.get(f"%r{insn.raw[1] & 15}") if len(insn.raw) == 2 else None

    def syscall_number(self, insn: Insn, state: State) -> Value:
        return number(insn.raw[1]) if insn.raw[1] else state.get("%r1")

    def _where(self, insn: Insn, state: State) -> Value:
        last = insn.ops[-1]
        if (insn.mnemonic == "larl" or _LOADS_RELATIVE.fullmatch(insn.mnemonic)) and len(insn.raw) == 6:
            return known(ADDRESS, insn.pc + 2 * signed(int.from_bytes(insn.raw[2:]), 32))
        if not (found := _MEMORY.fullmatch(last)):
            return None
        base = (
            add(state.get(found[3]), state.get(found[2])) if (found[2] or "").startswith("%") else state.get(found[3])
        )
        return offset(base, immediate(found[1] or "0") or 0)

    def step(self, insn: Insn, state: State) -> None:
        name, ops = insn.mnemonic, insn.ops
        if insn.entry:
            state.forget("%r2")
        elif name == RAW:
            if insn.raw[0] != 0xE7 or insn.raw[-1] in (
                0x21,
                0x27,
            ):  # nearly all vector forms leave these registers alone
                state.forget(*(f"%r{n}" for n in range(14)))
        elif insn.flow == CALL or name == "basr":
            state.set(ops[0], known(ADDRESS, insn.after))
        elif (
            ops
            and ops[0].startswith("%r")
            and (insn.target is None or name.startswith("br"))
            and insn.flow not in (JUMP, RETURN, MAY_RETURN)
        ):
            self._write(insn, state)

    def _write(self, insn: Insn, state: State) -> None:
        name, ops, where = insn.mnemonic, insn.ops, self._where(insn, state)
        first = int(ops[0][2:])
        if name in ("stmg", "lmg", "stm", "lm", "stmy", "lmy"):
            size = 8 if name.endswith("g") else 4
            for n in range((int(ops[1][2:]) - first) % 16 + 1):
                self.transfer(state, f"%r{(first + n) % 16}", offset(where, size * n), name[0] == "s", size)
        elif name in ("la", "lay", "larl"):
            state.touch("address", where)
            state.set(ops[0], where)
        elif name.startswith("st") or name in ("lg", "l"):
            self.transfer(state, ops[0], where, name[0] == "s", {"stg": 8, "lg": 8}.get(name))
        else:
            if not name.startswith(("sl", "sr", "rll")):  # a shift's count looks like an address
                state.touch("read", where)
            if name.startswith("cs") or not name.startswith(("c", "tm")):
                state.set(ops[0], _result(name, ops, state))
            if _PAIRS.fullmatch(name):
                state.forget(f"%r{first + 1}")


def _result(name: str, ops: list[str], state: State) -> Value:
    constant = immediate(ops[-1])
    if name in ("lgr", "lr", "lgfr", "llgfr", "ltgr"):
        return state.get(ops[1])
    if name in ("agr", "agrk"):
        return add(state.get(ops[-2]), state.get(ops[-1]))
    if name == "ag":
        return add(state.get(ops[0]), None)
    if constant is not None and name in ("lghi", "lhi", "lgfi", "llill", "llilf"):
        return number(constant)
    return offset(state.get(ops[-2]), constant) if constant is not None and name in ("aghi", "aghik", "agfi") else None
