"""Is the byte pattern at this address an instruction that can run, and what is known there?"""

import bisect
import functools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from vdsoscope.arch import capstone, descriptor
from vdsoscope.arch.base import BRANCH, CALL, JUMP, NEXT, RAW, RETURN, STOP, Insn
from vdsoscope.arch.state import NUMBER, STACK, Known, State, Value, known, offset
from vdsoscope.image import elf
from vdsoscope.image.flow import Code, Reach
from vdsoscope.programs import straight_lines
from vdsoscope.programs.caching import cached_method
from vdsoscope.programs.program import Program, Span
from vdsoscope.programs.references import calls_to
from vdsoscope.programs.straight_lines import PAGE, Row

_LEAD_IN = 96  # x86 decoding that starts anywhere falls into step well within this
_LONGEST_INSTRUCTION = 15
_CONTEXT = 6
_LONGEST_RUN = 400
_OUT_OF_STEP = 4  # instructions at the start of a sweep
_SEARCH_BUDGET = 1 << 29  # bytes that may be searched for callers, so that time stays linear
_ENDS = (JUMP, RETURN, STOP)
# What compilers do not emit, and random bytes are full of.
_JUNK = re.compile(
    r"(?:\.byte|in|out|ins[bwd]|outs[bwd]|cl[ic]|st[icd]|cmc|[ls]ahf|loop\w*|j.cxz|l(?:call|jmp)|retfq?|iret\w*|int1|into"
    r"|enter|wait|xlatb|rc[lr]|aa[adms]|da[as]|arpl|bound|l[de]s|salc|popal|pushal|fi[a-z]+|udf|scas[bwd]|lods[bwd])$"
)
_ORDINARY = re.compile(r"mov|lea|push|pop|xor|or|and|add|sub|sh|sa|cmp|test|call|set|cset|ld|st|bl$|adr|orr|lfence|isb")


@functools.lru_cache(4096)
def _reads_as_junk(mnemonic: str, operands: str) -> bool:
    text = f"{mnemonic} {operands}"
    return bool(_JUNK.match(mnemonic.rpartition(" ")[2])) or text.startswith(("add byte ptr [", "ret 0x"))


def _is_junk(insn: Insn) -> bool:
    return _reads_as_junk(insn.mnemonic, insn.operands)


class Walk(NamedTuple):
    """What can run from `root` without leaving the function."""

    code: Code
    root: int
    is_entry: bool
    instructions: dict[int, Insn]
    targets: set[int]


class Decoder:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.arch = descriptor(program.elf.abi or "")
        self._budget = _SEARCH_BUDGET
        self._steps = 500_000 + sum(span.size for span in program.code) // 8  # then only appearance decides
        self._walk = cached_method(self._descend, 4)
        self._reach = cached_method(self._analyse, 4)
        self._code = cached_method(self._bytes, 4)
        self._number_after = cached_method(self._evaluate, 1024)
        self._near_targets = cached_method(self._find_near_targets, 8)

    @property
    def is_exhausted(self) -> bool:
        """Whether some match had to be judged by its appearance alone."""
        return self._steps <= 0 or self._budget <= 0

    def _bytes(self, span: Span, start: int, end: int) -> Code:
        return Code(
            self.arch, start, self.program.data[span.offset + start - span.address : span.offset + end - span.address]
        )

    def function_code(self, address: int) -> Code | None:
        """The whole function around `address`, if a table lists one."""
        span, bounds = self.program.span_at(address), self.program.function_at(address)
        if not span or not bounds:
            return None
        return self._code(span, max(bounds[0], span.address), min(bounds[1], span.address + span.size))

    def _descend(self, code: Code, root: int, is_entry: bool) -> Walk:
        walk, pending = Walk(code, root, is_entry, {}, {root}), [root]
        while pending and self._steps > 0:
            pc = pending.pop()
            while pc not in walk.instructions and (insn := code.at(pc)):
                walk.instructions[pc] = insn
                self._steps -= 1
                if insn.target is not None and insn.flow != CALL:
                    walk.targets.add(insn.target)
                    pending.append(insn.target)
                if insn.flow in _ENDS or (insn.mnemonic == RAW and len(insn.raw) == 1):
                    break
                pc = insn.after
        return walk

    def _analyse(
        self, code: Code, root: int, is_entry: bool, arguments: Mapping[str | int, Known] | None = None
    ) -> Reach:
        code.budget = self._steps
        reach = Reach(code, root, is_entry, follow_calls=False, arguments=arguments)
        self._steps = code.budget
        return reach

    def state_given(self, arguments: Mapping[str | int, Known], insn: Insn, walk: Walk) -> State | None:
        """What holds at `insn` if its function is entered with these values. None if the entry is not known."""
        return self._analyse(walk.code, walk.root, True, arguments).state_at(insn.pc) if walk.is_entry else None

    def _state_after(self, line: list[Insn]) -> State:
        state = State({self.arch.stack_pointer: known(STACK, 0)})
        for insn in line:
            self.arch.step(insn, state)
        return state

    def constant(self, insn: Insn, walk: Walk, read: Callable[[State], Value]) -> Value:
        """Most are set in the same basic block. Only for the rest is the whole function analysed."""
        block, first = list[Insn](), insn
        while first.pc not in walk.targets and len(block) < 16:
            before = (walk.instructions.get(first.pc - back) for back in range(1, 16))
            if not (
                previous := next((i for i in before if i and i.after == first.pc and i.flow in (NEXT, BRANCH)), None)
            ):
                break
            block.append(first := previous)
        if (value := read(self._state_after(block[::-1]))) and value.kind == NUMBER:
            return value
        whole = self._reach(walk.code, walk.root, walk.is_entry).state_at(insn.pc)
        return read(whole) if whole else None

    def _surely_inside_another(self, span: Span, address: int, floor: int, start: int = 0) -> bool:
        """The quick test that dismisses nearly all chance matches. It is not sure after a jump over data."""
        start = start or max(address - _LEAD_IN, floor)
        window = self.program.data[span.offset + start - span.address : span.offset + address - span.address + 16]
        starts = capstone.boundaries("x86-64" if self.arch.word == 8 else "x86-32", window)
        at = address - start
        if not starts or starts[-1] <= at:  # out of step, it may have met something invalid; then try nearer
            nearer = start + (starts[-1] if starts else 0) + 1
            return (
                floor < start
                and nearer < address - _LEAD_IN // 2
                and self._surely_inside_another(span, address, floor, nearer)
            )
        lead = window[starts[bisect.bisect(starts, at) - 1] : at]
        if not lead.strip(bytes([0x66, 0x67, 0xF2, 0xF3, 0x2E, 0x3E, *range(0x40, 0x50)])):
            return False
        return all(
            n + 2 + window[n + 1] in starts or window[n + 1] > at - n for n in starts if n < at and window[n] == 0xEB
        )

    def _find_near_targets(self, span: Span, page: int) -> frozenset[int]:
        return straight_lines.near_targets(self.program, span, page)

    def _may_be_jumped_to(self, span: Span, addresses: list[int]) -> bool:
        """From as far around as the control flow of code that no table lists is ever followed."""
        page = addresses[-1] // PAGE
        if any(not self._near_targets(span, near).isdisjoint(addresses) for near in (page - 1, page, page + 1)):
            return True
        jumps = straight_lines.short_jumps_to(self.program, span, addresses)
        return not all(self._surely_inside_another(span, jump, span.address) for jump in jumps)

    def _sweep_up_to(self, span: Span, address: int, lead_in: int) -> list[Row]:
        """The instructions that lead to the one at `address`, and that one. None of them if they look like data."""
        start = max(address - lead_in, span.address)
        while start < address - lead_in // 2:
            rows = capstone.sweep("x86-64", self.program.bytes_at(start, address - start + 6), start)
            end = rows[-1][0] + rows[-1][1] if rows else start
            junk = next(
                (pc for pc, _, name, operands in rows if pc <= address and _reads_as_junk(name, operands)), None
            )
            if junk is None and end > address:
                rows = [row for row in rows[_OUT_OF_STEP:] if row[0] <= address]
                return rows if rows and rows[-1][0] == address else []
            start = 1 + (end if junk is None else junk)  # the sweep may have begun inside an instruction
        return []

    def _evaluate(self, line: bytes, register: str) -> Known | None:
        """The number that these instructions leave in the register, wherever they lie."""
        instructions = list(Code(self.arch, 0, line).sweep(0, len(line)))
        if any(insn.flow not in (NEXT, BRANCH) for insn in instructions):
            return None
        value = self._state_after(instructions).get(register)
        return value if value and value.kind == NUMBER else None

    def constant_set_just_before(self, address: int, register: str) -> tuple[Insn, Known] | None:
        """The instruction at `address` and the register's value there, if a glance at unlisted x86-64 code tells.

        None says nothing: `instruction_at` and `constant` must then be asked.
        """
        program, span = self.program, self.program.span_at(address)
        if self.arch.abi != "x86_64" or not span or program.function_at(address) or program.symbol_at(address):
            return None
        for lead_in in (_LEAD_IN // 2, _LEAD_IN):
            rows = self._sweep_up_to(span, address, lead_in)
            if setting := straight_lines.line_that_sets(register, rows[:-1]):
                break
        else:
            return None
        value = self._number_after(program.bytes_at(setting[0][0], address - setting[0][0]), register)
        if not value or self._may_be_jumped_to(span, [pc + size for pc, size, _, _ in setting]):
            return None
        return self.arch.decode(program.bytes_at(address, rows[-1][1]), address), value

    def _in_step_near(self, code: Code, address: int) -> int:
        """The start of an instruction. An x86 sweep that begins inside one makes good code look like junk."""
        if address - _LEAD_IN <= code.start:
            return code.start
        if self.arch.alignment > 1:
            return address & -self.arch.alignment
        for origin in range(address - _LEAD_IN, address - _LEAD_IN // 2):
            window = code.data[origin - code.start : address - code.start + 2 * _LONGEST_INSTRUCTION]
            starts = capstone.boundaries("x86-64" if self.arch.word == 8 else "x86-32", window)
            if later := [origin + at for at in starts if origin + at >= address]:
                return later[0]
        return address

    def _run_around(self, code: Code, start: int, address: int) -> tuple[list[Insn], list[Insn], Insn] | None:
        """A sweep's instructions between two ends of control flow, those on either side, and the one at `address`."""
        swept: list[Insn] = []
        first, last, pc = 0, None, start
        while len(swept) < (2 * _LONGEST_RUN if last is None else last + _CONTEXT) and (insn := code.at(pc)):
            swept.append(insn)
            if insn.after <= address and (
                insn.flow in _ENDS or (self.arch.is_padding(insn) and first == len(swept) - 1)
            ):
                first = len(swept)
            elif insn.after > address and insn.flow in _ENDS and last is None:
                last = len(swept)
            pc = insn.after
        here = next((insn for insn in swept if insn.pc <= address < insn.after), None)
        skip = _OUT_OF_STEP * (start != code.start)
        around = swept[max(first - _CONTEXT, skip) : first] + swept[last or len(swept) :]
        return (swept[max(first, min(skip, swept.index(here))) : last], around, here) if here else None

    def _is_called(self, start: int) -> bool:
        self._budget -= sum(span.size for span in self.program.code)
        return start == self.program.elf.entry or (self._budget > 0 and bool(calls_to(self.program, start)))

    def _by_appearance(
        self, code: Code, address: int, trusted: bool, has_table: bool = False
    ) -> tuple[Insn, Walk] | None:
        """For a switch's case, a landing pad, or code that no table lists. `trusted`: within a function."""
        found = self._run_around(code, self._in_step_near(code, address - 4 * _LEAD_IN), address)
        if not found:
            return None
        run, around, here = found
        real = [insn for insn in run if not self.arch.is_padding(insn)]
        if not real or any(map(_is_junk, real)):
            return None
        ordinary = sum(bool(_ORDINARY.match(insn.mnemonic)) or insn.flow == BRANCH for insn in real)
        closes = real[-1].flow in (*_ENDS, CALL) or len(run) >= _LONGEST_RUN
        quiet = trusted or not any(_is_junk(insn) for insn in around if any(insn.raw))
        if has_table or (closes and quiet and ordinary and 3 * ordinary >= len(real) - 1) or self._is_called(run[0].pc):
            return here, self._walk(code, run[0].pc, False)
        return None

    def instruction_at(self, address: int, is_opcode: bool = True) -> tuple[Insn, Walk] | None:
        """The instruction that covers `address`, if that is code. `is_opcode`: only prefixes may come before."""
        program, span = self.program, self.program.span_at(address)
        if not span or address % self.arch.alignment:
            return None
        bounds = program.function_at(address)
        floor = max(bounds[0], span.address) if bounds else span.address
        if is_opcode and bounds and self.arch.alignment == 1 and self._surely_inside_another(span, address, floor):
            return None
        symbol = None if bounds else program.symbol_at(address)
        if symbol and symbol.type == elf.STT_OBJECT:
            return None
        if not bounds:
            at = bisect.bisect(program.frames, address, key=lambda frame: frame[0])
            before = program.function_at(program.frames[at - 1][0]) if at else None
            floor = max(floor, address - 4096, symbol.start if symbol else 0, before[1] if before else 0)
        code = self._code(span, floor, min(bounds[1] if bounds else address + 4096, span.address + span.size))
        starts_here = (
            bounds or floor == program.elf.entry or (symbol and symbol.type == elf.STT_FUNC and floor == symbol.start)
        )
        if starts_here:
            walk = self._walk(code, floor, True)
            covering = (walk.instructions.get(address - back) for back in range(15))
            if insn := next((insn for insn in covering if insn and address < insn.after), None):
                return (insn, walk) if insn.mnemonic != RAW else None
            if bounds and self._steps > 0:
                return self._in_gap(span, walk, address)
        if is_opcode and not bounds and self.arch.alignment == 1 and self._surely_inside_another(span, address, floor):
            return None
        return self._by_appearance(code, address, trusted=bool(bounds))

    def _in_gap(self, span: Span, walk: Walk, address: int) -> tuple[Insn, Walk] | None:
        """Between reached instructions of a function. With a jump table, anything that decodes well is a case."""
        reached = walk.instructions.values()
        start = max((insn.after for insn in reached if insn.after <= address), default=walk.root)
        end = min((insn.pc for insn in reached if insn.pc > address), default=walk.code.start + len(walk.code.data))
        has_table = any(insn.flow == JUMP and insn.target is None for insn in reached)
        return self._by_appearance(self._code(span, start, end), address, trusted=True, has_table=has_table)

    def first_argument(self, call: Insn, state: State) -> Value:
        if self.arch.abi == "i386":
            return state.load(offset(state.get("sp"), 0 if call.flow == CALL else 4))
        return state.get("di" if self.arch.abi == "x86_64" else "x0")

    def argument(self, call: int) -> frozenset[int] | None:
        """The first argument of the call at this address, if it is a constant."""
        if quick := self.constant_set_just_before(call, "di"):
            return quick[1].choices
        found = self.instruction_at(call)
        value = self.constant(*found, functools.partial(self.first_argument, found[0])) if found else None
        return value.choices if value and value.kind == NUMBER else None
