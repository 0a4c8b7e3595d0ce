"""The effects of x86 instructions."""

from vdsoscope.arch.base import BRANCH, NEXT, Insn, immediate
from vdsoscope.arch.state import State, offset
from vdsoscope.arch.x86 import X86, memory_terms, register_named
from vdsoscope.listing.meaning.effects import FLAGS, Effect, Memory, Operand, Operation, Transfer

ARGUMENT_REGISTERS = ("di", "si", "dx", "cx", "r8")

_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16}
_OPERATIONS = {
    "cmp": Operation.COMPARE,
    **dict.fromkeys(("test", "and", "bt"), Operation.AND),
    **dict.fromkeys(("sub", "sbb"), Operation.SUBTRACT),
    **dict.fromkeys(("mul", "imul", "mulx", "div", "idiv"), Operation.MULTIPLY),
    **dict.fromkeys(("shl", "shlx", "shld"), Operation.SHIFT_LEFT),
    **dict.fromkeys(("shr", "shrx", "shrd", "sar", "sarx"), Operation.SHIFT_RIGHT),
    "pause": Operation.PAUSE,
    **dict.fromkeys(("lfence", "mfence"), Operation.BARRIER),
}
_ONLY_SET_FLAGS = ("cmp", "test", "bt")
_LEAVE_FLAGS = ("not", "bswap", "shlx", "shrx", "sarx", "rorx")
_IGNORE_TARGET = ("shlx", "shrx", "sarx", "rorx", "andn", "rdpid", "lsl")


def _register(name: str) -> str:
    whole = register_named(name)
    return whole[0] if whole else name


def _operand(arch: X86, insn: Insn, text: str, state: State) -> Operand:
    if "[" in text:
        terms, displacement = memory_terms(text)
        registers = tuple(_register(term.partition("*")[0]) for term in terms)
        size = _SIZES.get(text.partition(" ")[0], arch.word)
        return Memory(arch.address_of(insn, text, state), size, registers, displacement)
    constant = immediate(text)
    return _register(text) if constant is None else constant


def _stack(arch: X86, state: State, is_push: bool) -> Memory:
    size = 8 if arch.long_mode else 4
    return Memory(offset(state.get("sp"), -size * is_push), size, (), 0)


def _arithmetic(name: str, ops: tuple[Operand, ...], is_vector: bool) -> Transfer:
    first, flags = ops[0], () if is_vector or name in _LEAVE_FLAGS else (FLAGS,)
    if name == "lea" and isinstance(ops[1], Memory):
        return Transfer((first,), (*ops[1].registers, ops[1].displacement))
    if name.startswith("set"):
        return Transfer((first,), (FLAGS,))
    if name in _ONLY_SET_FLAGS:
        return Transfer((FLAGS,), ops)
    if name in ("xor", "sub") and first == ops[1]:
        return Transfer((first, FLAGS), (0,))
    if name == "mulx":
        return Transfer(ops[:2], ("dx", ops[2]))
    if _OPERATIONS.get(name) is Operation.MULTIPLY and len(ops) == 1:
        return Transfer(("ax", "dx", FLAGS), ("ax", first))
    if name in _IGNORE_TARGET or (name == "imul" and len(ops) == 3):
        return Transfer((first, *flags), ops[1:])
    return Transfer((first, *flags), (*ops, *[FLAGS] * (name in ("adc", "sbb"))))


def effect_of(arch: X86, insn: Insn, state: State) -> Effect:
    name = insn.mnemonic.rpartition(" ")[2]
    operation = _OPERATIONS.get(name, Operation.OTHER)
    if insn.flow == BRANCH:
        return Effect(operation, (Transfer((), (FLAGS,)),), {"je": True, "jne": False}.get(name))
    if insn.entry or name.startswith("rdtsc"):
        return Effect(operation, (Transfer(("ax",) if insn.entry else ("ax", "dx"), ()),))
    if insn.flow != NEXT or not insn.ops or name in ("nop", ".byte"):
        return Effect(operation)
    ops = tuple(_operand(arch, insn, text, state) for text in insn.ops)
    is_vector = "xmm" in insn.operands.replace("xmmword", "")
    if name == "push":
        return Effect(Operation.COPY, (Transfer((_stack(arch, state, True),), ops),))
    if name == "pop":
        return Effect(Operation.COPY, (Transfer(ops, (_stack(arch, state, False),)),))
    if name == "xchg":
        return Effect(Operation.COPY, (Transfer(ops[:1], ops[1:]), Transfer(ops[1:], ops[:1])))
    if name.startswith(("mov", "cmov")):
        return Effect(Operation.COPY, (Transfer(ops[:1], ops if name[0] == "c" else ops[1:]),), is_vector=is_vector)
    if name in ("test", "and") and insn.ops[0][1:] == "h" and isinstance(ops[1], int):
        ops = ops[0], ops[1] << 8  # ah and its like are the second byte
    return Effect(operation, (_arithmetic(name, ops, is_vector),), is_vector=is_vector)
