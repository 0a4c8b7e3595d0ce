"""How much of x86-64's red zone holds a function's data at a syscall. A thunk leaves only that much alone."""

from collections.abc import Iterator

from vdsoscope.arch.base import Insn
from vdsoscope.arch.state import STACK
from vdsoscope.arch.x86 import memory_terms, register_named
from vdsoscope.image.flow import Reach

_RED_ZONE = 128
_ALIGNMENT = 8


def _stack_offsets(reach: Reach) -> Iterator[int]:
    """Of each operand that names a place on the stack. An index is taken to count upwards from there."""
    for insn, state in reach.steps():
        for registers, displacement in (memory_terms(operand) for operand in insn.ops if "[" in operand):
            bases = (state.get(register[0]) for name in registers if (register := register_named(name)))
            yield from (min(base.choices) + displacement for base in bases if base and base.kind == STACK)


def red_zone_in_use(reach: Reach, site: Insn) -> int:
    if reach.arch.abi != "x86_64":
        return 0
    tops = [(insn, state.get("sp")) for insn, state in reach.steps()]
    known = [(insn, max(top.choices)) for insn, top in tops if top and top.kind == STACK]
    if not reach.complete or len(known) < len(tops):
        return _RED_ZONE
    top = max(offset for insn, offset in known if insn.pc == site.pc)
    depth = top - min([top, *_stack_offsets(reach)])
    return min(depth + -depth % _ALIGNMENT, _RED_ZONE)
