"""Follow a syscall's number from a wrapper, such as Go's syscall.Syscall, back to the callers that choose it.

Each register and stack slot is marked at the wrapper's entry. The mark that reaches the syscall says where the
callers put the number, so no calling convention has to be known: Go alone has two.
"""

import functools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from vdsoscope.arch.base import CALL, JUMP, Insn, syscall_names
from vdsoscope.arch.state import NUMBER, State, Value, known, offset
from vdsoscope.programs.decoding import Decoder, Walk
from vdsoscope.programs.libc import kind_of_syscall
from vdsoscope.programs.references import calls_to, is_address_taken
from vdsoscope.programs.sites import SYSCALL_FUNCTION, SYSCALL_POINTER, Site

_ARGUMENT_REGISTERS = {
    "x86_64": ("ax", "bx", "cx", "dx", "si", "di", "r8", "r9", "r10", "r11"),
    "i386": ("ax", "cx", "dx"),
    "aarch64": tuple(f"x{n}" for n in range(9)),
}
_ARGUMENT_SLOTS = 10
_MOST_WRAPPERS = 200  # a large Go program has about 20
# Go's own packages keep a few numbers in variables, such as fcntl's. Like libc, they never choose io_uring or rseq.
_GO_LIBRARY = re.compile(r"(runtime|syscall|internal|(.*/)?golang\.org/x/sys/unix)[./]")
_GO_WRAPPER = re.compile(r".*\.(Raw|AllThreads|doAllThreads)?Syscall(6|NoError)?(\.abi0)?")

Cell = str | int  # a register, or an offset from the stack pointer at a function's entry


class Numbers(NamedTuple):
    sites: list[Site]  # calls of a wrapper that ask for io_uring or rseq
    unknown: list[int]  # the addresses past which a number could not be followed


class _Follower:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._program, self._arch = decoder, decoder.program, decoder.arch
        slots = range(0, _ARGUMENT_SLOTS * self._arch.word, self._arch.word)
        cells: list[Cell] = [*_ARGUMENT_REGISTERS[self._arch.abi], *slots]
        self._marks = {cell: known(f"argument in {cell}", 0) for cell in cells}
        self._cell_of: dict[Value, Cell] = {mark: cell for cell, mark in self._marks.items()}
        self._wrappers: set[tuple[int, Cell]] = set()
        self.numbers = Numbers([], [])

    def follow(self, site: Site) -> None:
        found = None if site.via == SYSCALL_POINTER else self._decoder.instruction_at(site.address)
        if not found:
            self._give_up(site.address)
            return
        insn, walk = found
        if site.via == SYSCALL_FUNCTION:
            self._follow_argument(
                insn, walk, functools.partial(self._decoder.first_argument, insn), self._arch.syscalls
            )
        else:
            table = self._arch.syscall_table(insn)
            self._follow_argument(insn, walk, functools.partial(self._arch.syscall_number, insn), table)

    def _follow_argument(self, insn: Insn, walk: Walk, read: Callable[[State], Value], table: str) -> None:
        """The number is no constant at `insn`. If it is an argument of the function, the callers are asked."""
        state = self._decoder.state_given(self._marks, insn, walk)
        cell = self._cell_of.get(read(state)) if state else None
        if cell is None or len(self._wrappers) >= _MOST_WRAPPERS:
            self._give_up(insn.pc)
            return
        if (walk.root, cell) in self._wrappers:
            return
        self._wrappers.add((walk.root, cell))
        calls = self._calls_of(walk)
        # Go's linker keeps some wrappers that nothing uses. Other code may reach one in a way that is not searched for.
        if is_address_taken(self._program, walk.root) or not (calls or self._program.go):
            self._give_up(insn.pc)
        for call in calls:
            self._follow_call(call, cell, table, walk.root)

    def _calls_of(self, wrapper: Walk) -> list[int]:
        """A jump back to its own start, as after Go has grown the stack, passes nothing new."""
        own_jumps = {pc for pc, insn in wrapper.instructions.items() if insn.flow == JUMP}
        return [call for call in calls_to(self._program, wrapper.root) if call not in own_jumps]

    def _follow_call(self, call: int, cell: Cell, table: str, wrapper: int) -> None:
        found = self._decoder.instruction_at(call)
        if not found:
            self._give_up(call)
            return
        insn, walk = found
        read = functools.partial(self._passed, insn, cell)
        value = self._decoder.constant(insn, walk, read)
        if not value or value.kind != NUMBER:
            self._follow_argument(insn, walk, read, table)
            return
        for name in map(syscall_names(table).get, sorted(value.choices)):
            if (kind := kind_of_syscall(name)) != "syscall":  # the wrapper's own finding stands for plain syscalls
                self.numbers.sites.append(Site(kind, name, call, self._program.name_at(wrapper) or "a wrapper"))

    def _passed(self, call: Insn, cell: Cell, state: State) -> Value:
        """What the callee will find in `cell`. An x86 call moves the stack pointer, by pushing its return address."""
        if isinstance(cell, str):
            return state.get(cell)
        pushed = self._arch.word if call.flow == CALL and self._arch.abi != "aarch64" else 0
        return state.load(offset(state.get("sp"), cell - pushed))

    def _give_up(self, address: int) -> None:
        name = (self._program.name_at(address) or "") if self._program.go else ""
        if not _GO_LIBRARY.match(name) or _GO_WRAPPER.fullmatch(name):
            self.numbers.unknown.append(address)


def follow_numbers(decoder: Decoder, sites: Iterable[Site]) -> Numbers:
    """For those of the sites that make a syscall whose number is no constant there."""
    follower = _Follower(decoder)
    for site in sites:
        if site.kind == "syscall" and site.name is None:
            follower.follow(site)
    return follower.numbers
