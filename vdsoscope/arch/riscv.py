"""riscv64. The low bits of an instruction give its length."""

from vdsoscope.arch import capstone
from vdsoscope.arch.base import (
    BRANCH,
    CALL,
    JUMP,
    RAW,
    RETURN,
    STOP,
    AlternativeFormat,
    Arch,
    Insn,
    displaced,
    immediate,
    signed,
)  # fmt: skip
from vdsoscope.arch.state import ADDRESS, State, Value, add, known, number, offset

_NAMES = [
    "zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", *(f"a{n}" for n in range(8)),
    *(f"s{n}" for n in range(2, 12)), "t3", "t4", "t5", "t6",
]  # fmt: skip
_LINKS = (1, 5)  # a jump through ra or t0 is a return
_COUNTERS = {0xC00: ("rdcycle", "reads the cycle counter"), 0xC01: ("rdtime", "reads the time counter")}


def _register_jump(insn: Insn) -> tuple[int, int, int] | None:
    """The link register, base register and displacement of a jalr."""
    word = int.from_bytes(insn.raw, "little")
    if len(insn.raw) == 4 and word & 0x707F == 0x67:
        return word >> 7 & 31, word >> 15 & 31, signed(word >> 20, 12)
    if len(insn.raw) == 2 and word & 0xE07F == 0x8002 and word >> 7 & 31:
        return word >> 12 & 1, word >> 7 & 31, 0
    return None


class RiscV(Arch):
    number_register = "a7"
    alignment = 2
    padding = ("nop", "c.nop")
    alternatives = (AlternativeFormat(".alternative", "iiHHI", "site code _ size feature"),)

    def decode(self, code: bytes, pc: int) -> Insn:
        raw = code[: 4 if code[0] & 3 == 3 else 2]
        _, mnemonic, operands = capstone.decode("riscv", raw, pc)
        word, name = int.from_bytes(raw, "little"), mnemonic.removeprefix("c.")
        counter = _COUNTERS.get(word >> 20) if word & 0xFF07F == 0x2073 else None
        head, _, last = operands.rpartition(" ")
        distance = immediate(last) if name in ("j", "jal") or name.startswith("b") else None
        if distance is not None:  # capstone prints it relative
            operands = f"{head} {pc + distance:#x}".strip()
        insn = Insn(pc, raw, counter[0] if counter else mnemonic, _NAMES[word >> 7 & 31] if counter else operands)
        if distance is not None:
            insn.flow, insn.target = {"j": JUMP, "jal": CALL}.get(name, BRANCH), pc + distance
        elif jump := _register_jump(insn):
            insn.flow = CALL if jump[0] else RETURN if jump[1] in _LINKS else JUMP
        elif name in ("unimp", "ebreak"):
            insn.flow = STOP
        insn.entry = name == "ecall"
        insn.counter = counter[1] if counter else None
        return insn

    def indirect_target(self, insn: Insn, state: State) -> Value:
        jump = _register_jump(insn)
        return offset(state.get(_NAMES[jump[1]]), jump[2]) if jump else None

    def step(self, insn: Insn, state: State) -> None:
        name, ops = insn.mnemonic.removeprefix("c."), insn.ops
        word = int.from_bytes(insn.raw, "little")
        state.set("zero", number(0))
        if insn.entry:
            state.forget("a0")
        elif insn.flow == CALL:
            state.set(_NAMES[word >> 7 & 31] if len(insn.raw) == 4 else "ra", known(ADDRESS, insn.after))
        elif name == RAW:
            state.forget(_NAMES[word >> 7 & 31], *[_NAMES[8 + (word >> n & 7)] for n in (2, 7) if len(insn.raw) == 2])
        elif len(ops) == 2 and (place := displaced(ops[1])):
            stores, size = name.lstrip("f")[0] == "s", 8 if name in ("ld", "sd", "ldsp", "sdsp") else None
            self.transfer(state, ops[0], offset(state.get(place[1]), place[0]), stores, size)
        elif ops and ops[0] in _NAMES and insn.flow not in (JUMP, BRANCH, RETURN):
            state.set(ops[0], _result(insn, name, state))


def _result(insn: Insn, name: str, state: State) -> Value:
    ops, constant = insn.ops, immediate(insn.ops[-1])
    if name == "mv":
        return state.get(ops[1])
    if name == "add":
        return add(state.get(ops[-2]), state.get(ops[-1]))
    if constant is None:
        return None
    if name in ("lui", "auipc"):
        return offset(number(0) if name == "lui" else known(ADDRESS, insn.pc), signed(constant, 20) << 12)
    if name in ("addi", "addiw", "addi16sp", "addi4spn"):
        return offset(state.get(ops[-2]), constant)
    return number(constant) if name == "li" else None
