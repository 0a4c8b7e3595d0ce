"""Find the calls of libc's syscall(), also those that go through a pointer to it."""

from collections.abc import Iterator

from vdsoscope.arch.base import CALL, JUMP, RETURN, STOP
from vdsoscope.arch.state import STACK, State, known
from vdsoscope.arch.x86 import register_named
from vdsoscope.image.flow import Code
from vdsoscope.programs.decoding import Decoder
from vdsoscope.programs.pointers import Pointers
from vdsoscope.programs.references import Imports, calls_through, calls_to, loads_of_slot, uses_of
from vdsoscope.programs.sites import SYSCALL_POINTER, Site, wrapper_sites

_MOST_STEPS_AFTER_LOAD = 100_000
_POINTER = known("pointer to syscall()", 0)


def _holders(state: State) -> frozenset[str | int]:
    return frozenset(cell for cell, value in state.cells.items() if value == _POINTER)


def _follow_pointer(code: Code, starts: list[tuple[int, State]]) -> tuple[set[int], list[State]]:
    """The calls of the pointer on the paths from `starts`, and the state at each jump table that ends such a path."""
    arch, pending = code.arch, list(starts)
    calls, at_tables = set[int](), list[State]()
    seen = set[tuple[int, frozenset[str | int]]]()
    while pending:
        pc, state = pending.pop()
        holders, insn = _holders(state), code.at(pc)
        if not holders or not insn or (pc, holders) in seen:
            continue
        if len(seen) >= _MOST_STEPS_AFTER_LOAD:
            return set(), []
        seen.add((pc, holders))
        if insn.flow in (CALL, JUMP) and insn.target is None:
            if arch.indirect_target(insn, state) == _POINTER:
                calls.add(pc)
            elif insn.flow == JUMP:
                at_tables.append(state.copy())
        if insn.flow == CALL:
            state.forget(*(cell for cell in holders if isinstance(cell, str) and cell not in arch.preserved))
        else:
            arch.step(insn, state)
        if insn.target is not None and insn.flow != CALL:
            pending.append((insn.target, state.copy()))
        if insn.flow not in (JUMP, RETURN, STOP):
            pending.append((insn.after, state))
    return calls, at_tables


def _calls_through_register(decoder: Decoder, load_address: int) -> set[int]:
    """The calls of the pointer that this instruction loads. Rust loads an import once, to call it in a loop."""
    found = decoder.instruction_at(load_address, is_opcode=False)
    register = register_named(found[0].ops[0]) if found and found[0].mnemonic in ("mov", "lea") else None
    if not found or not register:
        return set()
    load, walk = found
    code = decoder.function_code(load.pc) or walk.code
    calls, at_tables = _follow_pointer(code, [(load.after, State({register[0]: _POINTER, "sp": known(STACK, 0)}))])
    if at_tables:
        # Any block may be a case of the table. That also reaches calls of other functions through the same
        # register, so only those count whose first argument is a constant.
        body = code.sweep(code.start, code.start + len(code.data))
        blocks = [insn.after for insn in body if insn.flow in (JUMP, RETURN, STOP)]
        states = {_holders(state): state for state in at_tables}.values()
        possible, _ = _follow_pointer(code, [(block, state.copy()) for state in states for block in blocks])
        calls.update(call for call in possible if decoder.argument(call))
    return calls


def _sites(decoder: Decoder, direct_calls: list[int], pointers: list[int]) -> Iterator[Site]:
    """A pointer whose calls are not found stands for a call with an unknown number."""
    function_at = decoder.program.function_at
    calls_of = {address: _calls_through_register(decoder, address) for address in pointers}
    # A compiler may load it more often than it calls it, so one load with calls speaks for its whole function.
    explained = {function_at(address) for address, calls in calls_of.items() if calls} - {None}
    for address, calls in calls_of.items():
        if not calls and function_at(address) not in explained:
            yield Site("syscall", None, address, SYSCALL_POINTER)
    yield from wrapper_sites(decoder, sorted(set(direct_calls).union(*calls_of.values())))


def uses_of_imported(decoder: Decoder, imports: Imports) -> Iterator[Site]:
    calls, pointers = imports.calls_to("syscall"), imports.pointers_to("syscall")
    if not calls and not pointers:
        pointers = decoder.program.imports.get("syscall", [])[:1]
    return _sites(decoder, calls, pointers)


def uses_of_linked(decoder: Decoder, function: int) -> Iterator[Site]:
    """In a static program, which has syscall() at this address."""
    program = decoder.program
    calls, pointers = calls_to(program, function), list(uses_of(program, function))
    for slot in {slot for slot in Pointers(program.elf).to(function) if slot % program.elf.word == 0}:
        calls += calls_through(program, slot)
        pointers += loads_of_slot(program, slot)
    return _sites(decoder, calls, sorted(pointers))
