"""ppc64, of either byte order. Branches are read from the encoding: capstone misreads some."""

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
    displaced,
    immediate,
    signed,
)  # fmt: skip
from vdsoscope.arch.state import ADDRESS, State, Value, add, known, number, offset

_GET_PC = 0x429F0005  # bcl 20,31 to the next instruction, which is no call
_COUNTERS = {
    268: ("mftb", "reads the time base"),
    269: ("mftbu", "reads the time base's upper half"),
    259: ("mfusprg3", "reads the CPU and node number"),
}
_NO_RESULT = ("st", "cmp", "mt", "dcb", "icb", "tw", "td")


class Ppc(Arch):
    stack_pointer = "r1"
    number_register = "r0"
    alternatives = (AlternativeFormat("__ftr_fixup", "QQqqqq", "feature _ site site_end code code_end"),)

    def decode(self, code: bytes, pc: int) -> Insn:
        _, name, operands = capstone.decode("ppc-big" if self.endian == "big" else "ppc-little", code[:4], pc)
        word = int.from_bytes(code[:4], self.endian)
        opcode, extended, first = word >> 26, word >> 1 & 0x3FF, word >> 21 & 31
        counter = (
            _COUNTERS.get(word >> 16 & 31 | word >> 6 & 0x3E0) if opcode == 31 and extended in (339, 371) else None
        )
        if word == _GET_PC:
            name, operands = "bcl", "20, 31, .+4"
        elif counter:
            name, operands = counter[0], f"r{first}"
        elif word & 0xFFFFF01F == 0x44000001:
            name, operands = "scv", str(word >> 5 & 127)
        insn = Insn(pc, code[:4], name, operands)
        always = opcode == 18 or first & 0x14 == 0x14
        if word != _GET_PC and (opcode in (16, 18) or (opcode == 19 and extended in (16, 528))):
            insn.flow = CALL if word & 1 else JUMP if always else BRANCH
            if opcode != 19:
                insn.target = signed(word & ~3, 26 if opcode == 18 else 16) + (0 if word & 2 else pc)
            elif extended == 16 and not word & 1:
                insn.flow = RETURN if always else MAY_RETURN
        elif name == "trap" or not word:
            insn.flow = STOP
        insn.entry = name in ("sc", "scv")
        insn.counter = counter[1] if counter else None
        return insn

    def indirect_target(self, insn: Insn, state: State) -> Value:
        return state.get("ctr" if "ctr" in insn.mnemonic else "lr")

    def is_callback(self, insn: Insn, state: State) -> bool:
        return self.indirect_target(insn, state) is None  # the signal trampoline calls the handler

    def step(self, insn: Insn, state: State) -> None:
        name, ops = insn.mnemonic, insn.ops
        if insn.entry:
            state.forget("r0", *(f"r{n}" for n in range(3, 13)))
        elif insn.flow == CALL or name == "bcl":
            state.set("lr", known(ADDRESS, insn.after))
        elif name == RAW:
            word = int.from_bytes(insn.raw, self.endian)
            state.forget(f"r{word >> 21 & 31}", f"r{word >> 16 & 31}")
        elif name in ("mtlr", "mtctr"):
            state.set(name[2:], state.get(ops[0]))
        elif name.startswith("bd"):
            state.forget("ctr")
        elif len(ops) == 2 and (place := displaced(ops[1])):
            where = offset(state.get(place[1]), place[0])
            self.transfer(state, ops[0], where, name.startswith("st"), {"ld": 8, "std": 8}.get(name.rstrip("u")))
            if name.endswith("u"):
                state.set(place[1], where)
        elif name.endswith("ux"):
            state.forget(*ops[:2])
        elif ops and not name.startswith(_NO_RESULT):
            state.set(ops[0], _result(name, ops, state))


def _result(name: str, ops: list[str], state: State) -> Value:
    constant = immediate(ops[-1])
    if name in ("mflr", "mfctr", "mr"):
        return state.get(ops[1] if name == "mr" else name[2:])
    if name == "add":
        return add(state.get(ops[1]), state.get(ops[2]))
    if constant is None:
        return None
    if name in ("li", "lis", "addi", "addis"):
        base = number(0) if name[0] == "l" or ops[1] in ("0", "r0") else state.get(ops[1])
        return offset(base, signed(constant, 16) << 16 * name.endswith("s"))
    return state.get(ops[1]) if name == "ori" and not constant else None
