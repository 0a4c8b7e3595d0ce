"""What an architecture descriptor provides."""

import functools
import re
from typing import Literal, NamedTuple

import system_calls

from vdsoscope.arch.state import ADDRESS, NUMBER, State, Value

# How control leaves an instruction. A JUMP or CALL without a target is indirect.
NEXT, JUMP, BRANCH, CALL, RETURN, MAY_RETURN, STOP = "next", "jump", "branch", "call", "ret", "ret?", "stop"
RAW = ".byte"

_OPERAND = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,])+")


class AlternativeFormat(NamedTuple):
    """One way that a table of boot-time alternatives has been laid out."""

    section: str
    fields: str  # struct codes
    names: str  # site, code, size, code_size and feature, in the fields' order


class Insn:
    """One decoded instruction. On arm, `pc` and `target` are odd for Thumb code."""

    __slots__ = (
        "address",
        "conditional",
        "counter",
        "delayed",
        "entry",
        "flow",
        "mnemonic",
        "operands",
        "ops",
        "pc",
        "raw",
        "target",
    )

    def __init__(self, pc: int, raw: bytes, mnemonic: str, operands: str) -> None:
        self.pc = self.address = pc
        self.raw = raw
        self.mnemonic = mnemonic or RAW
        self.operands = operands if mnemonic else ", ".join(f"0x{byte:02x}" for byte in raw)
        self.ops: list[str] = [op.strip() for op in _OPERAND.findall(operands)]
        self.flow = NEXT
        self.target: int | None = None
        self.delayed = False  # the next instruction runs before the branch is taken
        self.conditional = False  # arm: it may do nothing
        self.entry = False  # it enters the kernel
        self.counter: str | None = None  # what it reads from the CPU

    @property
    def after(self) -> int:
        return self.pc + len(self.raw)

    @property
    def text(self) -> str:
        return f"{self.mnemonic} {self.operands}".strip()


@functools.lru_cache(maxsize=4096)
def immediate(text: str) -> int | None:
    try:
        return int(text.lstrip("#"), 0)
    except ValueError:
        return None


def displaced(operand: str) -> tuple[int, str] | None:
    """The two parts of "8(r1)"."""
    displacement, bracket, register = operand.rstrip(")").partition("(")
    return (immediate(displacement or "0") or 0, register) if bracket else None


def signed(value: int, bits: int) -> int:
    """The low `bits` of `value`, in two's complement."""
    return (value + (1 << bits - 1) & (1 << bits) - 1) - (1 << bits - 1)


@functools.cache
def syscall_numbers(table: str) -> dict[str, int]:
    numbers: dict[str, int] = system_calls.syscalls().load_arch_table(table)
    return numbers


@functools.cache
def syscall_names(table: str) -> dict[int, str]:
    return {nr: name for name, nr in syscall_numbers(table).items()}


class Arch:
    """Decoding and just enough semantics to follow syscall numbers and data-page addresses."""

    stack_pointer = "sp"
    number_register = ""  # holds the syscall number at a kernel entry
    link_register = ""  # holds the return address at entry, if code may return through another register
    preserved: tuple[str, ...] = ()  # by a callee; only for the ABIs whose programs are audited
    alignment = 4  # of instructions
    padding: tuple[str, ...] = ("nop",)
    alternatives: tuple[AlternativeFormat, ...] = ()
    decodes = True  # if not, `decode` refuses
    limits: str | None = None  # what this descriptor cannot do, for the user

    def __init__(self, abi: str, word: int, endian: Literal["little", "big"], syscalls: str) -> None:
        self.abi = abi
        self.word = word  # bytes in an address
        self.endian = endian
        self.syscalls = syscalls  # table name in the system-calls package
        self.mask = (1 << 8 * word) - 1

    def decode(self, code: bytes, pc: int) -> Insn:
        """The instruction that `code` starts with; raw bytes of the right length if unknown."""
        raise NotImplementedError

    def decode_run(self, code: bytes, pc: int) -> list[Insn]:
        """That instruction, and those after it whose meaning depends on it."""
        return [self.decode(code, pc)]

    @staticmethod
    def transfer(state: State, register: str, where: Value, stores: bool, size: int | None) -> None:
        """A load or a store. `size` is None unless it moves the whole register."""
        if stores:
            state.store(where, state.get(register) if size else None, size or 4)
        else:
            loaded = state.load(where, size or 0)
            state.set(register, loaded if size else None)

    def step(self, insn: Insn, state: State) -> None:
        """Apply `insn` to `state`. Whatever it may write and is not modelled must be forgotten."""
        raise NotImplementedError

    def indirect_target(self, insn: Insn, state: State) -> Value:
        return state.get(insn.ops[0]) if insn.ops else None

    def targets(self, insn: Insn, state: State) -> frozenset[int] | None:
        if insn.target is not None:
            return frozenset((insn.target,))
        value = self.indirect_target(insn, state) if insn.flow in (JUMP, BRANCH, CALL) else None
        return value.choices if value and value.kind == ADDRESS else None

    def is_callback(self, insn: Insn, state: State) -> bool:
        """Whether an indirect call surely goes through a pointer that the caller supplied."""
        return False

    def syscall_number(self, insn: Insn, state: State) -> Value:
        return state.get(self.number_register)

    def syscall_table(self, insn: Insn) -> str:
        return self.syscalls

    def syscalls_at(self, insn: Insn, value: Value) -> set[str] | None:
        if value is None or value.kind != NUMBER:
            return None
        names = syscall_names(self.syscall_table(insn))
        return {names.get(nr, f"syscall_{nr}") for nr in value.choices}

    def code_address(self, pc: int) -> int:
        return pc

    def literal(self, insn: Insn) -> tuple[int, int] | None:
        """Address and size of the constant that `insn` loads from among the code."""
        return None

    def counter_name(self, insn: Insn) -> str:
        return insn.mnemonic

    def att_text(self, insn: Insn) -> str:
        return insn.text

    def is_padding(self, insn: Insn) -> bool:
        return insn.mnemonic in self.padding or not any(insn.raw)
