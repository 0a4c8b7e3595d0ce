"""aarch64."""

from vdsoscope.arch import capstone
from vdsoscope.arch.base import BRANCH, CALL, JUMP, RAW, RETURN, STOP, AlternativeFormat, Arch, Insn, immediate
from vdsoscope.arch.state import ADDRESS, NUMBER, State, Value, add, join, known, number, offset

# By encoding, without the destination register: capstone has no name for some of them.
COUNTERS = {
    0xD53BE040: ("cntvct_el0", "reads the virtual counter"),
    0xD53BE0C0: ("cntvctss_el0", "reads the virtual counter, in order"),
    0xD53BE020: ("cntpct_el0", "reads the physical counter"),
    0xD53BE0A0: ("cntpctss_el0", "reads the physical counter, in order"),
}
_READ_ONLY = ("cmp", "cmn", "tst", "ccmp", "ccmn", "msr", "prfm", "dc", "ic")
_SWAPS = ("swp", "cas", "ldadd", "ldclr", "ldeor", "ldset", "ldsm", "ldum")


def _register(operand: str) -> str:
    return "x" + operand[1:] if operand[:1] == "w" and operand[1:].isdigit() else operand


def _value(operand: str, state: State) -> Value:
    if operand in ("xzr", "wzr"):
        return number(0)
    constant = immediate(operand)
    return state.get(_register(operand)) if constant is None else number(constant)


def _shifted(ops: list[str], state: State) -> Value:
    """An operand and the shift or extension that may follow it."""
    value = _value(ops[0], state)
    if len(ops) == 1:
        return value
    bits = immediate(ops[1].removeprefix("lsl "))
    if bits is None or value is None or value.kind != NUMBER or value.only is None:
        return None
    return number(value.only << bits)


class AArch64(Arch):
    number_register = "x8"
    preserved = ("sp", *(f"x{n}" for n in range(19, 30)))
    alternatives = (AlternativeFormat(".altinstructions", "iiHBB", "site code feature size code_size"),)

    def decode(self, code: bytes, pc: int) -> Insn:
        _, name, operands = capstone.decode("a64", code[:4], pc)
        word = int.from_bytes(code[:4], "little")
        if counter := COUNTERS.get(word & ~31):
            name, operands = "mrs", f"x{word & 31}, {counter[0]}".replace("x31", "xzr")
        insn = Insn(pc, code[:4], name, operands)
        if name in ("b", "bl", "cbz", "cbnz", "tbz", "tbnz") or name.startswith(("b.", "bc.")):
            insn.flow = {"b": JUMP, "bl": CALL}.get(name, BRANCH)
            insn.target = immediate(insn.ops[-1])
        elif name.startswith("ret"):
            insn.flow = RETURN
        elif name in ("brk", "udf", "hlt"):
            insn.flow = STOP
        elif name == "br" or name.startswith(("bra", "blr")):
            insn.flow = CALL if name.startswith("blr") else JUMP
        insn.entry = name == "svc"
        insn.counter = counter[1] if counter else None
        return insn

    def counter_name(self, insn: Insn) -> str:
        return insn.ops[1]

    def literal(self, insn: Insn) -> tuple[int, int] | None:
        if insn.mnemonic == "ldr" and len(insn.ops) == 2 and (address := immediate(insn.ops[1])) is not None:
            return address, {"w": 4, "s": 4, "q": 16}.get(insn.ops[0][0], 8)
        return None

    def step(self, insn: Insn, state: State) -> None:
        name, ops = insn.mnemonic, insn.ops
        if insn.entry:
            state.forget("x0")
        elif insn.flow == CALL:
            state.set("x30", known(ADDRESS, insn.after))
        elif name == RAW:
            state.forget(f"x{insn.raw[0] & 31}")
        elif literal := self.literal(insn):
            self.transfer(state, _register(ops[0]), known(ADDRESS, literal[0]), False, literal[1])
        elif any(op[0] == "[" for op in ops):
            _transfer(name, ops, state)
        elif ops and insn.target is None and insn.flow != RETURN and name not in _READ_ONLY:
            value = _result(name, ops, state)
            if name == "adr":
                state.touch("address", value)
            state.set(_register(ops[0]), value)


def accessed_address(operand: str, state: State) -> Value:
    """Of one in square brackets."""
    base, *index = operand.strip("[]!").split(", ")
    return add(state.get(base), _shifted(index, state)) if index else state.get(base)


def _transfer(name: str, ops: list[str], state: State) -> None:
    at = next(i for i, op in enumerate(ops) if op[0] == "[")
    base, where = ops[at].strip("[]!").partition(", ")[0], accessed_address(ops[at], state)
    size = {"w": 4, "s": 4, "q": 16, "{": 64}.get(ops[0][0], 8)
    whole = name in ("ldr", "ldur", "ldp", "str", "stur", "stp")
    for i, register in enumerate(ops[:at]):
        slot = offset(where, i * size)
        if name.startswith(("st", *_SWAPS)):
            state.store(slot, _value(register, state) if whole else None, size)
            if "x" in name or not name.startswith("st"):  # a status or an old value comes back
                state.forget(_register(register))
        else:
            loaded = state.load(slot)
            state.set(_register(register), loaded if whole else None)
    state.touch("write" if name.startswith("st") else "read", where)
    if ops[at].endswith("!"):
        state.set(base, where)
    elif at + 1 < len(ops):
        state.set(base, add(state.get(base), _value(ops[at + 1], state)))


def _result(name: str, ops: list[str], state: State) -> Value:
    if name in ("adr", "adrp") and (address := immediate(ops[1])) is not None:
        return known(ADDRESS, address)
    if name in ("mov", "movz", "sxtw", "uxtw"):
        return _shifted(ops[1:], state)
    if name == "movk" and (old := _value(ops[0], state)) and old.kind == NUMBER and old.only is not None:
        shift = immediate(ops[-1].removeprefix("lsl ")) or 0 if len(ops) > 2 else 0
        return number(old.only & ~(0xFFFF << shift) | (immediate(ops[1]) or 0) << shift)
    if name == "add":
        return add(_value(ops[1], state), _shifted(ops[2:], state))
    if name == "sub" and (by := _shifted(ops[2:], state)) and by.kind == NUMBER and by.only is not None:
        return offset(_value(ops[1], state), -by.only)
    if name == "orr" and ops[1] in ("wzr", "xzr"):
        return _shifted(ops[2:], state)
    if name == "csel":
        return join(_value(ops[1], state), _value(ops[2], state))
    if name in ("madd", "umaddl", "smaddl"):
        return add(_value(ops[3], state), None)
    return None
