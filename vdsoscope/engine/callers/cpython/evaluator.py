"""The interpreter's own machine code: which of it runs bytecode, and which only passes a call on."""

import re
import struct
from collections.abc import Iterator

from vdsoscope.engine.callers.cpython.builds import EVALUATOR, Build
from vdsoscope.engine.callers.native import NativeObject
from vdsoscope.programs.program import Program

_PLUMBING = re.compile(
    r"_?Py(Eval_(Eval\w*|Vector)|(Object|Function|Vectorcall|CFunction)_\w*([cC]all)\w*|_\w*Call\w*_StackRef\w*)"
    r"|_?(object|method|cfunction|function)_\w*call\w*|call_(function|method|unbound\w*|attribute)|do_call_core"
    r"|vectorcall_\w+|slot_\w+|type_call|_TAIL_CALL_\w+|gen_send_ex2?|run_(eval_code_obj|mod)"
)
_X86_JUMP = re.compile(rb"(?=\xe9(....))", re.DOTALL)
_X86_JUMP_SIZE = 5
_ARM_BRANCH, _ARM_OFFSET_BITS = 0b000101, 26


def _jump_targets(program: Program, start: int, end: int) -> Iterator[int]:
    """All of them, and some that are none."""
    code = program.bytes_at(start, end - start)
    if program.elf.abi == "x86_64":
        for jump in _X86_JUMP.finditer(code):
            yield start + jump.start() + _X86_JUMP_SIZE + int.from_bytes(jump[1], "little", signed=True)
        return
    sign = 1 << _ARM_OFFSET_BITS - 1
    for index, (instruction,) in enumerate(struct.iter_unpack("<I", code[: len(code) & ~3])):
        if instruction >> _ARM_OFFSET_BITS == _ARM_BRANCH:
            yield start + 4 * (index + (instruction % (2 * sign) ^ sign) - sign)


def is_evaluator(holder: NativeObject, build: Build, address: int) -> bool:
    """The compiler moves its rare paths away, and strip takes their name. Only those jump back into its middle."""
    if address in build.evaluator:
        return True
    if name := holder.symbol(address):
        return name == EVALUATOR
    start, end = holder.program.function_at(address) or (address, address)
    return any(target in build.evaluator[1:] for target in _jump_targets(holder.program, start, end))


def is_plumbing(holder: NativeObject, address: int) -> bool:
    """A frame without a name says nothing either."""
    name = holder.symbol(address)
    return not name or bool(_PLUMBING.fullmatch(name.partition(".")[0]))
