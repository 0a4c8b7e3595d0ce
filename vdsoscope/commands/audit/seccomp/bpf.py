"""Classic BPF as seccomp runs it: the kernel's checks, and a run in which some inputs are unknown."""

import heapq
import operator
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp.filters import ACTION_MASK, ALLOW, COMPUTED, KILL_THREAD, Abi, Outcomes, may_allow

MOST_INSTRUCTIONS = 4096
_LAYOUT = struct.Struct("<HBBI")
_WORD = 0xFFFFFFFF
_SIGN = 0x80000000
_SCRATCH_WORDS = 16
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT, _DATA_SIZE = 0, 4, 16, 64  # in struct seccomp_data

_LD_ABS, _LD_LEN, _LDX_LEN, _LD_IMM, _LDX_IMM = 0x20, 0x80, 0x81, 0x00, 0x01
_LD_MEM, _LDX_MEM, _ST, _STX, _TAX, _TXA = 0x60, 0x61, 0x02, 0x03, 0x07, 0x87
_RET_K, _RET_A, _JA, _NEG, _DIV, _LSH, _RSH = 0x06, 0x16, 0x05, 0x84, 0x34, 0x64, 0x74
_WITH_X = 0x08  # in an operation or a test: the operand is X, not the constant
_OPERATIONS: dict[int, Callable[[int, int], int]] = {
    0x04: operator.add,
    0x14: operator.sub,
    0x24: operator.mul,
    _DIV: operator.floordiv,
    0x44: operator.or_,
    0x54: operator.and_,
    _LSH: lambda value, count: value << count % 32,
    _RSH: lambda value, count: value >> count % 32,
    0xA4: operator.xor,
}
_TESTS: dict[int, Callable[[int, int], object]] = {
    0x15: operator.eq,
    0x25: operator.gt,
    0x35: operator.ge,
    0x45: operator.and_,
}
_CODES = {
    *(_LD_ABS, _LD_LEN, _LDX_LEN, _LD_IMM, _LDX_IMM, _LD_MEM, _LDX_MEM, _ST, _STX, _TAX, _TXA),
    *(_RET_K, _RET_A, _JA, _NEG),
    *(code | operand for code in (*_OPERATIONS, *_TESTS) for operand in (0, _WITH_X)),
}

# The scratch words, then A and X. None is a value that we do not know.
_State = list[int | None]
_A, _X = _SCRATCH_WORDS, _SCRATCH_WORDS + 1


class BadProgram(Exception):
    """The kernel would refuse it. The text says why."""


class Instruction(NamedTuple):
    code: int
    if_true: int
    if_false: int
    constant: int

    def skips(self) -> tuple[int, ...]:
        """How many instructions a jump can pass over; empty if it is no jump."""
        if self.code == _JA:
            return (self.constant,)
        if self.code & ~_WITH_X in _TESTS:
            return self.if_true, self.if_false
        return ()


Program = tuple[Instruction, ...]


def _fault(instruction: Instruction, following: int) -> str | None:
    code, constant = instruction.code, instruction.constant
    if code not in _CODES:
        return f"has the opcode {code:#x}, which seccomp does not allow"
    if any(skip >= following for skip in instruction.skips()):
        return "jumps past the end"
    if code == _LD_ABS and (constant >= _DATA_SIZE or constant % 4):
        return "loads from an invalid offset in seccomp_data"
    if code in (_LD_MEM, _LDX_MEM, _ST, _STX) and constant >= _SCRATCH_WORDS:
        return "uses a scratch word that does not exist"
    if code == _DIV and constant == 0:
        return "divides by zero"
    if code in (_LSH, _RSH) and constant >= 32:
        return "shifts by more than 31 bits"
    return None


def _check_scratch_is_written_first(program: Program) -> None:
    every = (1 << _SCRATCH_WORDS) - 1
    on_arrival, written = [every] * len(program), 0
    for at, instruction in enumerate(program):
        written &= on_arrival[at]
        if instruction.code in (_ST, _STX):
            written |= 1 << instruction.constant
        elif instruction.code in (_LD_MEM, _LDX_MEM) and not written >> instruction.constant & 1:
            raise BadProgram(f"instruction {at} reads a scratch word that may not have been written")
        elif skips := instruction.skips():
            for skip in skips:
                on_arrival[at + 1 + skip] &= written
            written = every


def parse(raw: bytes) -> Program:
    """An array of struct sock_filter."""
    if not raw or len(raw) % _LAYOUT.size:
        raise BadProgram(f"its size, {len(raw):,} bytes, is not a whole number of 8-byte instructions")
    if len(raw) > MOST_INSTRUCTIONS * _LAYOUT.size:
        raise BadProgram(f"it has more than {MOST_INSTRUCTIONS:,} instructions, which is the kernel's limit")
    program = tuple(map(Instruction._make, _LAYOUT.iter_unpack(raw)))
    for at, instruction in enumerate(program):
        if fault := _fault(instruction, len(program) - at - 1):
            raise BadProgram(f"instruction {at} {fault}")
    if program[-1].code not in (_RET_K, _RET_A):
        raise BadProgram("it does not end with a return")
    _check_scratch_is_written_first(program)
    return program


def _operand(instruction: Instruction, state: _State) -> int | None:
    return state[_X] if instruction.code & _WITH_X else instruction.constant


def _assignment(instruction: Instruction, state: _State, data: dict[int, int]) -> tuple[int, int | None]:
    """The place that an instruction writes, and the value."""
    code, constant, a = instruction.code, instruction.constant, state[_A]
    if code == _LD_ABS:
        return _A, data.get(constant)
    if code in (_LD_MEM, _LDX_MEM):
        return _A if code == _LD_MEM else _X, state[constant]
    if code == _NEG:
        return _A, None if a is None else -a & _WORD
    if operation := _OPERATIONS.get(code & ~_WITH_X):
        operand = _operand(instruction, state)
        return _A, None if a is None or operand is None else operation(a, operand) & _WORD
    return {
        _LD_LEN: (_A, _DATA_SIZE),
        _LDX_LEN: (_X, _DATA_SIZE),
        _LD_IMM: (_A, constant),
        _LDX_IMM: (_X, constant),
        _ST: (constant, a),
        _STX: (constant, state[_X]),
        _TAX: (_X, a),
        _TXA: (_A, state[_X]),
    }[code]


def _skips_taken(instruction: Instruction, state: _State) -> tuple[int, ...]:
    a, operand = state[_A], _operand(instruction, state)
    if instruction.code == _JA or a is None or operand is None:
        return instruction.skips()
    if _TESTS[instruction.code & ~_WITH_X](a, operand):
        return (instruction.if_true,)
    return (instruction.if_false,)


def _run(program: Program, data: dict[int, int]) -> set[int]:
    """Both ways of a test on an unknown. Jumps go forwards, so paths merge and no instruction runs twice."""
    returned: set[int] = set()
    states: dict[int, _State] = {0: [0] * (_SCRATCH_WORDS + 2)}
    waiting = [0]
    while waiting:
        at = heapq.heappop(waiting)
        instruction, state = program[at], states.pop(at)
        if instruction.code in (_RET_K, _RET_A):
            value = instruction.constant if instruction.code == _RET_K else state[_A]
            returned.add(COMPUTED if value is None else value)
            continue
        if instruction.code == _DIV | _WITH_X and not state[_X]:
            returned.add(KILL_THREAD)  # a division by zero returns 0
            if state[_X] == 0:
                continue
        if instruction.skips():
            targets = [at + 1 + skip for skip in _skips_taken(instruction, state)]
        else:
            place, value = _assignment(instruction, state, data)
            state, targets = [*state[:place], value, *state[place + 1 :]], [at + 1]
        for target in targets:
            if target not in states:
                states[target] = state
                heapq.heappush(waiting, target)
            elif states[target] != state:
                states[target] = [x if x == y else None for x, y in zip(states[target], state, strict=True)]
    return returned


def _rank(value: int) -> int:
    """The lowest wins: the kernel compares actions as signed numbers."""
    if value == COMPUTED:
        return (ALLOW ^ _SIGN) - 1  # it gives way to every certain denial
    return (value & ACTION_MASK) ^ _SIGN


class Stack:
    """Programs in the order of their installation. The harshest action wins, and among equals the newest."""

    def __init__(self, programs: Sequence[Program]) -> None:
        self.programs = programs

    def _outcomes(self, data: dict[int, int]) -> Outcomes:
        older = {ALLOW}
        for program in self.programs:
            newer = _run(program, data)
            mildest_older, mildest_newer = max(map(_rank, older)), max(map(_rank, newer))
            older = {value for value in older if _rank(value) < mildest_newer}
            older |= {value for value in newer if _rank(value) <= mildest_older}
        return frozenset(older)

    def outcomes(self, abi: Abi, syscall: str, first_argument: int | None = None) -> Outcomes:
        data = {_NUMBER_AT: abi.numbers[syscall], _ARCH_AT: abi.audit_arch}
        if first_argument is not None:
            data |= {_ARGUMENTS_AT: first_argument & _WORD, _ARGUMENTS_AT + 4: first_argument >> 32}
        return self._outcomes(data)

    def may_allow_any_syscall(self, abi: Abi) -> bool:
        if not any(map(may_allow, self._outcomes({_ARCH_AT: abi.audit_arch}))):
            return False
        # Only their numbers tell x32's syscalls from x86-64's.
        return any(may_allow(value) for syscall in abi.numbers for value in self.outcomes(abi, syscall))

    def checks_architecture(self) -> bool:
        return any(each.code == _LD_ABS and each.constant == _ARCH_AT for program in self.programs for each in program)
