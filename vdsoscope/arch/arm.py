"""32-bit arm. An odd pc means Thumb code."""

import re

from vdsoscope.arch import capstone
from vdsoscope.arch.base import BRANCH, CALL, JUMP, MAY_RETURN, RAW, RETURN, STOP, Arch, Insn, immediate
from vdsoscope.arch.state import ADDRESS, NUMBER, State, Value, add, known, number, offset

_CONDITIONS = "eq|ne|hs|lo|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"
_REGISTERS = {*(f"r{n}" for n in range(9)), "sb", "sl", "fp", "ip", "sp", "lr"}
_READ_ONLY = ("cmp", "cmn", "tst", "teq", "pld", "mcr", "mcrr", "cbz", "cbnz", "bx", "blx")
_TWO_RESULTS = ("umull", "smull", "umlal", "smlal", "umaal", "ldrd", "ldrexd", "mrrc", "mrc", "vmov")
_COUNTERS = {"#0": "physical counter", "#1": "virtual counter", "#8": "physical counter", "#9": "virtual counter"}


def _name(insn: Insn) -> str:
    name = insn.mnemonic.removesuffix(".w")
    return name[:-2] if insn.conditional else name


def _pc_value(insn: Insn, aligned: bool) -> int:
    return insn.address + 4 & (~3 if aligned else ~0) if insn.pc & 1 else insn.address + 8


class Arm(Arch):
    number_register = "r7"
    link_register = "lr"
    alignment = 2

    def code_address(self, pc: int) -> int:
        return pc & ~1

    def decode(self, code: bytes, pc: int) -> Insn:
        return self.decode_run(code, pc)[0]

    def decode_run(self, code: bytes, pc: int) -> list[Insn]:
        """Thumb's IT makes the next few instructions conditional, so they are decoded with it."""
        run = [self._decode(code, pc, 0, 0)]
        for n in range(1, len(run[0].mnemonic) if re.fullmatch("it[te]*", run[0].mnemonic) else 1):
            if (at := run[-1].after - pc) + 2 <= len(code):
                run.append(self._decode(code, pc, n, at))
        return run

    def _decode(self, code: bytes, pc: int, skip: int, at: int) -> Insn:
        thumb = pc & 1
        size, mnemonic, operands = capstone.decode("thumb" if thumb else "arm", code, pc - thumb, skip=skip)
        insn = Insn(
            pc + at, code[at : at + (size or (4 if not thumb or code[at + 1] >= 0xE8 else 2))], mnemonic, operands
        )
        insn.address -= thumb
        is_branch = re.fullmatch(rf"b({_CONDITIONS})(\.w)?", mnemonic)
        insn.conditional = bool(size and (is_branch or skip or (not thumb and code[3] < 0xE0)))
        name, ops = _name(insn), insn.ops
        target = immediate(ops[-1]) if ops else None
        if name in ("b", "bl", "blx", "cbz", "cbnz"):
            insn.flow = CALL if name in ("bl", "blx") else JUMP if name == "b" else BRANCH
            insn.target = None if target is None else target | thumb ^ (name == "blx")
        elif operands == "lr" and name == "bx":
            insn.flow = RETURN
        elif name in ("bx", "tbb", "tbh") or (ops[:1] == ["pc"] and name not in (*_READ_ONLY, "str")):
            insn.flow = RETURN if ops[1:2] in (["lr"], ["[sp]"]) else JUMP
        elif operands.endswith("pc}") and name.startswith(("pop", "ldm")):
            insn.flow = RETURN
        elif name in ("udf", "trap", "bkpt"):
            insn.flow = STOP
        if insn.conditional:
            insn.flow = {JUMP: BRANCH, RETURN: MAY_RETURN}.get(insn.flow, insn.flow)
        insn.entry = name == "svc"
        if name == "mrrc" and (ops[0], ops[-1]) == ("p15", "c14") and ops[1] in _COUNTERS:
            insn.counter = f"reads the {_COUNTERS[ops[1]]}"
        return insn

    def counter_name(self, insn: Insn) -> str:
        return "cntvct" if "virtual" in (insn.counter or "") else "cntpct"

    def indirect_target(self, insn: Insn, state: State) -> Value:
        return state.get(insn.ops[0]) if len(insn.ops) == 1 else None

    def literal(self, insn: Insn) -> tuple[int, int] | None:
        found = re.search(r"\[pc(?:, (#[-\w]+))?\]$", insn.operands) if "ldr" in insn.mnemonic else None
        if not found:
            return None
        size = 8 if _name(insn) == "ldrd" or insn.operands[0] == "d" else 4
        return _pc_value(insn, aligned=True) + (immediate(found[1] or "0") or 0), size

    def _value(self, insn: Insn, ops: list[str], state: State, aligned: bool = False) -> Value:
        if len(ops) != 1:
            return None
        if ops[0] == "pc":
            return known(ADDRESS, _pc_value(insn, aligned))
        return state.get(ops[0]) if (constant := immediate(ops[0])) is None else number(constant)

    def step(self, insn: Insn, state: State) -> None:
        before = dict(state.cells)
        name, ops = _name(insn), insn.ops
        if insn.entry:
            state.forget("r0")
        elif insn.flow == CALL:
            state.set("lr", known(ADDRESS, insn.after))
        elif name == RAW:
            state.forget(*_REGISTERS - {"sp"})
        elif name in ("push", "pop") or name.startswith(("ldm", "stm", "vpush", "vpop")):
            _multiple(name, ops, state)
        elif any(op[0] == "[" for op in ops):
            self._transfer(insn, name, state)
        elif name.removesuffix("s") in _TWO_RESULTS:
            state.forget(*(ops[2:4] if name.startswith("mr") else ops[:2]))
        elif ops and ops[0] in _REGISTERS and name not in _READ_ONLY:
            state.set(ops[0], self._result(insn, name, state))
        if insn.conditional:
            state.merge(before)

    def _result(self, insn: Insn, name: str, state: State) -> Value:
        ops = insn.ops
        first, rest = (ops[:1], ops[1:]) if len(ops) == 2 else (ops[1:2], ops[2:])
        if name in ("mov", "movs", "movw"):
            return self._value(insn, ops[1:], state)
        if name == "adr":
            return add(known(ADDRESS, _pc_value(insn, aligned=True)), self._value(insn, rest, state))
        left, right = self._value(insn, first, state, aligned=True), self._value(insn, rest, state)
        if name in ("add", "adds", "addw"):
            return add(left, right)
        if name in ("sub", "subs", "subw") and right and right.kind == NUMBER and right.only is not None:
            return offset(left, -right.only)
        return None

    def _transfer(self, insn: Insn, name: str, state: State) -> None:
        ops = insn.ops
        at = next(i for i, op in enumerate(ops) if op[0] == "[")
        base, *index = ops[at].strip("[]!").split(", ")
        where = self._value(insn, [base], state, aligned=True)
        where = add(where, self._value(insn, index, state)) if index else where
        whole = name in ("ldr", "ldrd", "str", "strd")
        for i, register in enumerate(ops[:at]):
            if name.startswith(("st", "vst")):
                state.store(offset(where, 4 * i), state.get(register) if whole else None, 4 if name[0] == "s" else 32)
                state.forget(*ops[:1] * ("ex" in name))
            elif name not in _READ_ONLY:
                state.set(register, state.load(offset(where, 4 * i), 4) if whole else None)
        state.touch("write" if "st" in name else "read", where)
        if ops[at].endswith("!") or at + 1 < len(ops):
            state.set(base, add(where, self._value(insn, ops[at + 1 :], state)) if at + 1 < len(ops) else where)


def _multiple(name: str, ops: list[str], state: State) -> None:
    """Only the stack pointer is followed through these: a vDSO restores registers just before it returns."""
    registers = ops[-1].strip("{}^ ").split(", ")
    base = "sp" if len(ops) == 1 else ops[0].rstrip("!")
    size, top = 4 * len(registers), state.get(base)
    if name.startswith(("push", "stm")):
        state.store(offset(top, -size), None, size * (1 + (name != "push")) + 4 * (name != "push"))
    elif name[0] != "v":
        state.forget(*registers)
    if len(ops) == 1 or ops[0].endswith("!"):
        state.set(base, offset(top, {"push": -size, "pop": size}[name]) if name in ("push", "pop") else None)
