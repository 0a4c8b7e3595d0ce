"""LoongArch. capstone 5 lacks it, so this decodes just what the analysis needs."""

from vdsoscope.arch.base import BRANCH, CALL, JUMP, RAW, RETURN, STOP, AlternativeFormat, Arch, Insn, immediate, signed
from vdsoscope.arch.state import ADDRESS, State, Value, add, known, number, offset

_NAMES = ["zero", "ra", "tp", "sp", *(f"a{n}" for n in range(8)), *(f"t{n}" for n in range(9)), "r21", "fp"]
_NAMES = [f"${name}" for name in (*_NAMES, *(f"s{n}" for n in range(9)))]
_COMPARES = dict(enumerate(("beq", "bne", "blt", "bge", "bltu", "bgeu"), 0x16))
_ZERO_TESTS = {0x10: "beqz", 0x11: "bnez", 0x12: "bcxxz"}
_WITH_12_BITS = {0xA: "addi.w", 0xB: "addi.d", 0xD: "andi", 0xE: "ori"}
_WITH_12_BITS |= dict(
    enumerate(("ld.b", "ld.h", "ld.w", "ld.d", "st.b", "st.h", "st.w", "st.d", "ld.bu", "ld.hu", "ld.wu"), 0xA0)
)
_WITH_14_BITS = dict(enumerate(("ldptr.w", "stptr.w", "ldptr.d", "stptr.d"), 0x24))
_WITH_20_BITS = {0xA: "lu12i.w", 0xC: "pcaddi", 0xD: "pcalau12i", 0xE: "pcaddu12i", 0xF: "pcaddu18i"}
_TIMERS = {0x18: "rdtimel.w", 0x19: "rdtimeh.w", 0x1A: "rdtime.d"}


def _spell(word: int, pc: int) -> tuple[str, str]:
    d, j, k, top = _NAMES[word & 31], _NAMES[word >> 5 & 31], _NAMES[word >> 10 & 31], word >> 26
    low = word >> 10 & 0xFFFF
    if top in _COMPARES:
        return _COMPARES[top], f"{j}, {d}, {pc + 4 * signed(low, 16):#x}"
    if top in _ZERO_TESTS:
        name, tested = (
            (("bceqz", "bcnez")[word >> 8 & 1], f"$fcc{word >> 5 & 7}") if top == 0x12 else (_ZERO_TESTS[top], j)
        )
        return name, f"{tested}, {pc + 4 * signed((word & 31) << 16 | low, 21):#x}"
    if top in (0x14, 0x15):
        return ("b", "bl")[top & 1], f"{pc + 4 * signed((word & 0x3FF) << 16 | low, 26):#x}"
    if top == 0x13:
        return "jirl", f"{d}, {j}, {4 * signed(low, 16)}"
    if word == 0x03400000:
        return "nop", ""
    if name := _WITH_12_BITS.get(word >> 22, ""):
        return name, f"{d}, {j}, {low & 0xFFF if name in ('andi', 'ori') else signed(low, 12)}"
    if word >> 24 in _WITH_14_BITS:
        return _WITH_14_BITS[word >> 24], f"{d}, {j}, {4 * signed(low, 14)}"
    if word >> 25 in _WITH_20_BITS:
        return _WITH_20_BITS[word >> 25], f"{d}, {signed(word >> 5, 20)}"
    if word >> 10 in _TIMERS:
        return _TIMERS[word >> 10], f"{d}, {j}"
    if word >> 15 in (0x21, 0x2A):
        return "add.d" if word >> 15 == 0x21 else "or", f"{d}, {j}, {k}"
    return {0x54: "break", 0x56: "syscall", 0x70E4: "dbar"}.get(word >> 15, ""), hex(word & 0x7FFF)


class LoongArch(Arch):
    stack_pointer = "$sp"
    number_register = "$a7"
    limits = (
        "capstone lacks LoongArch: branches, loads, stores, constants, syscalls and counter reads are decoded, "
        "and other instructions are shown as raw bytes."
    )
    alternatives = (AlternativeFormat(".altinstructions", "iiHBB", "site code feature size code_size"),)

    def decode(self, code: bytes, pc: int) -> Insn:
        word = int.from_bytes(code[:4], "little")
        insn = Insn(pc, code[:4], *_spell(word, pc))
        name = insn.mnemonic
        if name == "break" or not word:
            insn.flow = STOP
        elif name == "jirl":
            insn.flow = CALL if insn.ops[0] != "$zero" else RETURN if insn.ops[1] == "$ra" else JUMP
        elif name[0] == "b":
            insn.flow, insn.target = {"b": JUMP, "bl": CALL}.get(name, BRANCH), immediate(insn.ops[-1])
        insn.entry = name == "syscall"
        insn.counter = "reads the stable counter and the CPU number" if name.startswith("rdtime") else None
        return insn

    def indirect_target(self, insn: Insn, state: State) -> Value:
        return offset(state.get(insn.ops[1]), int(insn.ops[2]))

    def step(self, insn: Insn, state: State) -> None:
        name, ops = insn.mnemonic, insn.ops
        state.set("$zero", number(0))
        if insn.entry:
            state.forget("$a0")
        elif insn.flow == CALL:
            state.set("$ra" if name == "bl" else ops[0], known(ADDRESS, insn.after))
        elif name == RAW:
            state.forget(_NAMES[insn.raw[0] & 31])
        elif insn.counter:
            state.forget(*ops)
        elif name.startswith(("ld", "st")):
            where = offset(state.get(ops[1]), int(ops[2]))
            self.transfer(state, ops[0], where, name[0] == "s", 8 if name.endswith(".d") else None)
        elif len(ops) > 1 and insn.target is None:
            state.set(ops[0], _result(insn, state))


def _result(insn: Insn, state: State) -> Value:
    name, ops = insn.mnemonic, insn.ops
    if name == "add.d" or (name == "or" and ops[2] == "$zero"):
        return add(state.get(ops[1]), state.get(ops[2]))
    if name.startswith("addi") or (name == "ori" and ops[1] == "$zero"):
        return offset(state.get(ops[1]), int(ops[2]))
    if name.startswith("pca"):
        shift = {"pcaddi": 2, "pcaddu18i": 18}.get(name, 12)
        return known(ADDRESS, (insn.pc & ~0xFFF if name == "pcalau12i" else insn.pc) + (int(ops[1]) << shift))
    return number(int(ops[1]) << 12) if name == "lu12i.w" else None
