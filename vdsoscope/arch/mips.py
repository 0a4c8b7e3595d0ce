"""MIPS before release 6: o32, n32 and n64. The instruction after a branch runs before it is taken."""

from vdsoscope.arch import capstone
from vdsoscope.arch.base import BRANCH, CALL, JUMP, NEXT, RAW, RETURN, STOP, Arch, Insn, displaced, immediate, signed
from vdsoscope.arch.state import ADDRESS, State, Value, add, known, number, offset

_NAMES = ["$zero", "$at", "$v0", "$v1", *(f"$a{n}" for n in range(4)), *(f"$t{n}" for n in range(8))]
_NAMES += [*(f"$s{n}" for n in range(8)), "$t8", "$t9", "$k0", "$k1", "$gp", "$sp", "$fp", "$ra"]
_HARDWARE = {0: "reads the CPU number", 2: "reads the cycle counter"}
_NO_RESULT = ("mult", "multu", "dmult", "dmultu", "madd", "maddu", "msub", "msubu", "mthi", "mtlo", "teq", "tne")
_MOST_INLINE_DATA = 8


class Mips(Arch):
    stack_pointer = "$sp"
    number_register = "$v0"

    def decode(self, code: bytes, pc: int) -> Insn:
        _, name, operands = capstone.decode("mips", code[:4], pc)
        word = int.from_bytes(code[:4], "little")
        is_rdhwr = word & 0xFFE007FF == 0x7C00003B
        if is_rdhwr:
            name, operands = "rdhwr", f"{_NAMES[word >> 16 & 31]}, ${word >> 11 & 31}"
        insn = Insn(pc, code[:4], name, operands)
        if name in ("break", "sdbbp"):
            insn.flow = STOP
        elif name[:1] in ("b", "j") and insn.ops and name not in ("baddu", "bitswap"):
            insn.delayed, insn.target = True, immediate(insn.ops[-1])
            insn.flow = {"b": JUMP, "j": JUMP, "jr": RETURN if operands == "$ra" else JUMP}.get(name, BRANCH)
            if "al" in name:  # a bal that steps over a constant, to learn its address, never comes back
                insn.flow = JUMP if self.literal(insn) else CALL
        insn.entry = name == "syscall"
        insn.counter = _HARDWARE.get(word >> 11 & 31) if is_rdhwr else None
        return insn

    def literal(self, insn: Insn) -> tuple[int, int] | None:
        size = (insn.target or 0) - insn.pc - 8
        return (insn.pc + 8, size) if insn.mnemonic == "bal" and 0 < size <= _MOST_INLINE_DATA else None

    def indirect_target(self, insn: Insn, state: State) -> Value:
        return state.get(insn.ops[-1])

    def step(self, insn: Insn, state: State) -> None:
        name, ops = insn.mnemonic, insn.ops
        state.set("$zero", number(0))
        if insn.entry:
            state.forget("$v0", "$v1", "$a3")
        elif insn.delayed and "al" in name:
            state.set("$ra", known(ADDRESS, insn.pc + 8))
        elif name == RAW:
            word = int.from_bytes(insn.raw, "little")
            state.forget(_NAMES[word >> 16 & 31], _NAMES[word >> 11 & 31])
        elif len(ops) == 2 and (place := displaced(ops[1])):
            size = {"lw": 4, "sw": 4, "ld": 8, "sd": 8}.get(name)
            self.transfer(state, ops[0], offset(state.get(place[1]), place[0]), name[0] == "s", size)
            state.forget(*ops[:1] * name.startswith("sc"))
        elif ops and insn.flow == NEXT and name not in _NO_RESULT:
            state.set(ops[0], _result(name, ops, state))


def _result(name: str, ops: list[str], state: State) -> Value:
    constant = immediate(ops[-1])
    if name == "move" or (name == "sll" and constant == 0):
        return state.get(ops[1])
    if name in ("addu", "daddu"):
        return add(state.get(ops[1]), state.get(ops[2]))
    if constant is not None and (name in ("addiu", "daddiu") or (name == "ori" and ops[1] == "$zero")):
        return offset(state.get(ops[1]), constant)
    return number(signed(constant, 16) << 16) if name == "lui" and constant is not None else None
