"""x86_64, i386 and x32."""

import functools
import operator
import re

from vdsoscope.arch import capstone
from vdsoscope.arch.base import BRANCH, CALL, JUMP, RAW, RETURN, STOP, AlternativeFormat, Arch, Insn, immediate, signed
from vdsoscope.arch.state import ADDRESS, NUMBER, STACK, Known, State, Value, add, join, known, number, offset

COUNTERS = {
    "rdtsc": "reads the time-stamp counter",
    "rdtscp": "reads the time-stamp counter and the CPU number",
    "rdpid": "reads the CPU and node number",
    "lsl": "reads the CPU and node number from a segment limit",
}

# Each register name: the whole register's name, and the bytes that this name covers.
_REGISTERS: dict[str, tuple[str, int]] = {}
for _base in ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp"):
    _low = (_base[0] + "l", _base[0] + "h") if _base[1] == "x" else (_base + "l",)
    _REGISTERS |= {"r" + _base: (_base, 8), "e" + _base: (_base, 4), _base: (_base, 2)}
    _REGISTERS |= dict.fromkeys(_low, (_base, 1))
for _n in range(8, 16):
    _REGISTERS |= {f"r{_n}{s}": (f"r{_n}", size) for s, size in (("", 8), ("d", 4), ("w", 2), ("b", 1))}

_HIGH_BYTES = ("ah", "bh", "ch", "dh")
# Kinds of value, for a register of which only so many low bytes are known.
_LOW_PARTS = {1: "low byte", 2: "low word"}
_KNOWN_BYTES = {NUMBER: 8, **{kind: size for size, kind in _LOW_PARTS.items()}}
_BITWISE = {"or": operator.or_, "xor": operator.xor, "and": operator.and_}

_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32}
_TERM = re.compile(r"([+-]?)\s*([\w*]+)")
_READ_ONLY = ("cmp", "test", "bt", "nop", "jmp", "call", "mul", "div", "idiv")
_IMPLICIT = {
    **dict.fromkeys(("mul", "div", "idiv", "rdtsc", "rdpmc", "xgetbv", "rdpkru"), ("ax", "dx")),
    **dict.fromkeys(("cmpxchg8b", "cmpxchg16b"), ("ax", "dx")),
    **dict.fromkeys(("cdq", "cqo", "cwd"), ("dx",)),
    **dict.fromkeys(("cmpxchg", "int", "lahf", "cbw", "cwde", "xlatb", "xbegin"), ("ax",)),
    **dict.fromkeys(("cpuid", "enclu"), ("ax", "bx", "cx", "dx")),
    **dict.fromkeys(("loop", "loope", "loopne"), ("cx",)),
    **dict.fromkeys(("pushfq", "pushfd", "popfq", "popfd", "enter", "pushal"), ("sp",)),
    **{op + size: ("ax", "cx", "si", "di") for op in ("movs", "stos", "lods", "scas", "cmps") for size in "bwdq"},
    "rdtscp": ("ax", "cx", "dx"),
    "syscall": ("ax", "cx", "r11"),
}


def register_named(name: str) -> tuple[str, int] | None:
    """The whole register, and the bytes of it that `name` covers."""
    return _REGISTERS.get(name)


@functools.cache
def memory_terms(operand: str) -> tuple[tuple[str, ...], int]:
    """The registers (a scaled one as "reg*n") and the displacement of a memory operand."""
    registers, displacement = [], 0
    for sign, term in _TERM.findall(operand[operand.index("[") + 1 : operand.index("]")]):
        if (value := immediate(term)) is None:
            registers.append(term)
        else:
            displacement += -value if sign == "-" else value
    return tuple(registers), displacement


class X86(Arch):
    number_register = "ax"
    preserved = ("sp", "bp", "bx", "r12", "r13", "r14", "r15")
    alignment = 1
    padding = ("nop", "int3")
    alternatives = tuple(
        AlternativeFormat(".altinstructions", fields, "site code feature size code_size")
        for fields in ("iiIBB", "iiHBB", "iiHBBx")
    )

    @property
    def long_mode(self) -> bool:
        return self.abi != "i386"

    def _capstone(self, code: bytes, pc: int, att: bool = False) -> tuple[int, str, str]:
        return capstone.decode("x86-64" if self.long_mode else "x86-32", code, pc, att)

    def decode(self, code: bytes, pc: int) -> Insn:
        size, mnemonic, operands = self._capstone(code, pc)
        insn = Insn(pc, code[: size or _unknown_length(code, self.long_mode)], mnemonic, operands)
        name = insn.mnemonic.rpartition(" ")[2]  # without lock, rep, notrack or bnd
        if name[0] == "j" or name.startswith("loop") or name in ("call", "xbegin"):
            insn.flow = {"jmp": JUMP, "call": CALL}.get(name, BRANCH)
            insn.target = immediate(operands)
        elif name.startswith(("ret", "iret")):
            insn.flow = RETURN
        elif name in ("ud2", "ud1", "ud0", "int3", "hlt"):
            insn.flow = STOP
        insn.entry = name in ("syscall", "sysenter") or (name == "int" and operands == "0x80")
        insn.counter = COUNTERS.get(name)
        return insn

    def att_text(self, insn: Insn) -> str:
        size, mnemonic, operands = self._capstone(insn.raw, insn.pc, att=True)
        return f"{mnemonic} {operands}".strip() if size else insn.text

    def syscall_table(self, insn: Insn) -> str:
        return self.syscalls if insn.mnemonic == "syscall" else "i386"

    def is_padding(self, insn: Insn) -> bool:
        if self.long_mode:
            return super().is_padding(insn)
        # 32-bit assemblers pad with instructions that copy a register to itself.
        idle = re.fullmatch(r"(?:lea|mov|xchg) (\w+), (?:cs:)?\[?\1(?: \+ eiz)?\]?", insn.text)
        return super().is_padding(insn) or idle is not None

    def indirect_target(self, insn: Insn, state: State) -> Value:
        return self._read(insn, insn.operands, state)

    def is_callback(self, insn: Insn, state: State) -> bool:
        # A vDSO has no relocations, so a pointer not made from the pc came from outside.
        return insn.operands in _REGISTERS and self.indirect_target(insn, state) is None

    def address_of(self, insn: Insn, operand: str, state: State) -> Value:
        if "fs:" in operand or "gs:" in operand:
            return None
        registers, displacement = memory_terms(operand)
        if registers[:1] in (("rip",), ("eip",)):
            return known(ADDRESS, insn.after + displacement)
        terms = [state.get(_REGISTERS[register][0]) if register in _REGISTERS else None for register in registers]
        return offset(functools.reduce(add, terms), displacement) if terms else number(displacement)

    def _read(self, insn: Insn, operand: str, state: State) -> Value:
        if operand in _REGISTERS:
            name, size = _REGISTERS[operand]
            return state.get(name) if size >= 4 else _part(state.get(name), operand)
        if "[" in operand:
            size = {"dword": 4, "qword": 8}.get(operand[:5], 0)
            value = state.load(self.address_of(insn, operand, state), size)
            return value if size else None
        if (constant := immediate(operand)) is None:
            return None
        return number(constant - (1 << 32) if not self.long_mode and constant >= 1 << 31 else constant)

    def _write(self, insn: Insn, operand: str, state: State, value: Value) -> None:
        if operand in _REGISTERS:
            name, size = _REGISTERS[operand]
            state.set(name, value if size >= 4 else _with_part(state.get(name), operand, value))
        elif "[" in operand:
            size = _SIZES.get(operand.partition(" ")[0], 64)
            state.store(self.address_of(insn, operand, state), value, size)

    def _push(self, state: State, value: Value) -> None:
        slot = 8 if self.long_mode else 4
        state.set("sp", offset(state.get("sp"), -slot))
        state.store(state.get("sp"), value, slot)

    def _pop(self, state: State) -> Value:
        top = state.get("sp")
        value = state.load(top)
        state.store(top, None, 4)
        state.set("sp", offset(top, 8 if self.long_mode else 4))
        return value

    def step(self, insn: Insn, state: State) -> None:
        name, ops = insn.mnemonic.rpartition(" ")[2], insn.ops
        # The kernel resumes after the int 0x80 that follows a 32-bit fast entry, or restarts the call there.
        if name == "nop" or (name in ("syscall", "sysenter") and not self.long_mode):
            return
        if name == "lea":
            value = self.address_of(insn, ops[1], state)
            state.touch("address", value)
            self._write(insn, ops[0], state, value)
            return
        values = [self._read(insn, op, state) for op in ops]  # a store below overrides the "read" of its target
        if name == "push":
            self._push(state, values[0])
        elif name == "call":
            self._push(state, known(ADDRESS, insn.after))
        elif name == "pop":
            self._write(insn, ops[0], state, self._pop(state))
        elif insn.flow == RETURN:
            self._pop(state)
        elif name == "leave":
            state.set("sp", state.get("bp"))
            state.set("bp", self._pop(state))
        elif name in ("xchg", "xadd", "mulx"):
            self._write(insn, ops[0], state, values[1] if name == "xchg" else None)
            self._write(insn, ops[1], state, values[0] if name != "mulx" else None)
        elif name == "imul" and len(ops) == 1:
            state.forget("ax", "dx")
        elif name in (RAW, "popal"):
            state.cells = {"sp": top} if (top := state.get("sp")) and name == RAW else {}
        elif ops and name not in _READ_ONLY and insn.target is None:
            self._write(insn, ops[0], state, _result(name, ops, values))
        state.forget(*_IMPLICIT.get(name, ()))


def _part(whole: Value, register: str) -> Value:
    """What `register`, of one or two bytes, holds of `whole`."""
    size, skipped = _REGISTERS[register][1], register in _HIGH_BYTES
    if whole is None or _KNOWN_BYTES.get(whole.kind, 0) < skipped + size:
        return None
    return Known(NUMBER, frozenset((each >> 8 * skipped) % 256**size for each in whole.choices))


def _with_part(whole: Value, register: str, part: Value) -> Value:
    """`whole` after a write to `register`, of one or two bytes, which leaves the rest as it was."""
    size, skipped = _REGISTERS[register][1], register in _HIGH_BYTES
    if part is None or part.kind != NUMBER:
        return None
    known_bytes = _KNOWN_BYTES.get(whole.kind, 0) if whole else 0
    if known_bytes < skipped:
        return None
    mask = 256**size - 1 << 8 * skipped
    placed = Known(NUMBER, frozenset(each << 8 * skipped & mask for each in part.choices))
    rest = frozenset(each & ~mask for each in whole.choices) if whole and known_bytes else frozenset((0,))
    return add(Known(_LOW_PARTS.get(max(known_bytes, skipped + size), NUMBER), rest), placed)


def _result(name: str, ops: list[str], values: list[Value]) -> Value:
    first, second = values[0], values[-1]
    constant = second.only if second and second.kind == NUMBER else None
    if name in ("mov", "movabs", "movsxd", "movzx"):
        return second
    if name == "movsx" and constant is not None and ops[1] in _REGISTERS:
        return number(signed(constant, 8 * _REGISTERS[ops[1]][1]))
    if name in ("xor", "sub") and ops[0] == ops[1]:
        return number(0)
    if name in _BITWISE and first and first.kind == NUMBER and constant is not None:
        return Known(NUMBER, frozenset(_BITWISE[name](each, constant) for each in first.choices))
    if name == "add":
        return add(first, second)
    if name == "sub" and constant is not None:
        return offset(first, -constant)
    if name in ("inc", "dec"):
        return offset(first, 1 if name == "inc" else -1)
    if name.startswith("cmov"):
        return join(first, second)
    if name == "and" and first and first.kind == STACK:
        return offset(first, -(1 << 20))  # a realigned frame: slots of its own, apart from the rest
    return None


def _unknown_length(code: bytes, long_mode: bool) -> int:
    """The length of an instruction that capstone lacks. New ones all have a ModRM byte."""
    at = len(code) - len(code.lstrip(b"\x66\x67\xf0\xf2\xf3\x2e\x3e\x26\x36\x64\x65"))
    code = code.ljust(at + 16, b"\0")
    at += long_mode and code[at] & 0xF0 == 0x40
    if code[at] == 0x0F:
        opcode_map = {0x38: 2, 0x3A: 3}.get(code[at + 1], 1)
        at += 2 if opcode_map == 1 else 3
    elif code[at] in (0xC4, 0xC5, 0x62) and (long_mode or code[at + 1] >= 0xC0):
        opcode_map = 1 if code[at] == 0xC5 else code[at + 1] & 7
        at += {0xC5: 3, 0xC4: 4, 0x62: 5}[code[at]]
    else:
        return 1
    mode, base = code[at] >> 6, code[at] & 7
    if mode != 3 and base == 4:
        at += 1
        base = code[at] & 7
    return at + 1 + (4 if mode == 2 or (mode == 0 and base == 5) else mode == 1) + (opcode_map == 3)
