"""Where a static program reads glibc's __rseq_offset, which leads to the thread's rseq area."""

from collections.abc import Iterator

from vdsoscope.arch.aarch64 import accessed_address
from vdsoscope.arch.base import Insn, immediate
from vdsoscope.arch.state import State
from vdsoscope.arch.x86 import memory_terms
from vdsoscope.programs.pointers import Pointers
from vdsoscope.programs.program import Program
from vdsoscope.programs.references import offset_table, uses_of
from vdsoscope.programs.sites import Site
from vdsoscope.programs.static_libc import StaticLibc

_NAME = "__rseq_offset"
_PT_GNU_RELRO = 0x6474E552
_LONGEST_FUNCTION = 2000  # instructions


def _addresses_in(program: Program, insn: Insn, state: State) -> Iterator[int]:
    """The addresses that the operands may stand for."""
    for operand in insn.ops:
        if "[" not in operand:
            yield immediate(operand) or 0
        elif program.elf.abi == "aarch64":
            value = accessed_address(operand, state) if operand.startswith("[") else None
            yield from value.choices if value else ()
        else:
            registers, displacement = memory_terms(operand)
            if registers == ("rip",):
                yield insn.after + displacement
            else:
                yield displacement + (offset_table(program) if registers else 0)


def _set_once_by(libc: StaticLibc, address: int) -> set[int]:
    """The variables of the function around `address` that begin as 0, and become read-only after start-up."""
    program = libc.program
    if not (bounds := program.function_at(address)):
        return set()
    addresses, state = set[int](), State({})
    for insn in libc.instructions_from(bounds[0], _LONGEST_FUNCTION):
        if insn.pc >= bounds[1]:
            break
        addresses.update(_addresses_in(program, insn, state))
        libc.decoder.arch.step(insn, state)
    segments = program.elf.segments_of(_PT_GNU_RELRO)

    def becomes_read_only(at: int) -> bool:
        return any(0 <= at - segment.address < segment.memsz for segment in segments)

    pointers = Pointers(program.elf)
    # A word that is not 0 may be a slot of the global offset table, which holds the variable's address.
    variables = {pointers.at(at) or at for at in addresses if becomes_read_only(at)}
    return {at for at in variables if becomes_read_only(at) and not pointers.at(at)}


def rseq_variables(libc: StaticLibc, code: list[Site]) -> set[int]:
    """The address of __rseq_offset. Without symbols, those of __rseq_offset and __rseq_size, or none if unknown.

    They are the variables of the function that registers the first thread's area. That function also uses
    __libc_stack_end and the stack protector's value, which __libc_start_main sets.
    """
    if symbol := libc.program.symbol_named(_NAME):
        return {symbol.start}
    if libc.has_symbols or libc.start_main is None:
        return set()
    variables = set[int]()
    for site in code:
        if site.kind == "rseq" and libc.holds(site.address):
            variables |= _set_once_by(libc, site.address)
    return variables - _set_once_by(libc, libc.start_main)


def rseq_reads(libc: StaticLibc, variables: set[int]) -> Iterator[Site]:
    """The program's own uses of these variables, directly or through the global offset table."""
    for variable in sorted(variables):
        for place in (variable, *libc.pointers_to(variable)):
            for address in uses_of(libc.program, place):
                if not libc.holds(address):
                    yield Site("rseq", "rseq", address, _NAME)
