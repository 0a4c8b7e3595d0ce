"""How to get from a return address to the next one: by Go's tables, by DWARF's, or by reading the code."""

import heapq
from typing import NamedTuple

from vdsoscope.arch import descriptor
from vdsoscope.arch.base import BRANCH, CALL, JUMP, RAW, RETURN, STOP, signed
from vdsoscope.arch.state import LINK, STACK, Known, State, Value, known
from vdsoscope.image.elf import Damaged
from vdsoscope.image.flow import Code
from vdsoscope.programs.call_frames import Cfa, Row, Saved, row_at
from vdsoscope.programs.go import GoFunction, GoTable
from vdsoscope.programs.program import Program

FROM_STACK, FROM_FRAME, FROM_CFA = range(3)
Place = tuple[int, int]  # one of those three, and an offset

# DWARF's numbers for the stack pointer, the frame pointer and the return address; and our name for the second.
_REGISTERS = {"x86_64": (7, 6, 16, "bp"), "i386": (4, 5, 8, "bp"), "aarch64": (31, 29, 30, "x29")}
UNWOUND_ABIS = tuple(_REGISTERS)
_GO_OUTERMOST = ("goexit", "mstart", "rt0_go", "mcall", "systemstack", "morestack", "sigtramp", "asmcgocall", "clone")
_GO_ON_ANOTHER_STACK = ("time.now", "runtime.nanotime1", "runtime.walltime", "runtime.walltime1", "runtime.vgetrandom1")
# Where a signal frame keeps the stack pointer, the pc and the frame pointer.
_SIGNAL_FRAMES = {
    ("x86_64", "rt_sigreturn"): (160, 168, 120),
    ("i386", "sigreturn"): (32, 60, 28),
    ("i386", "rt_sigreturn"): (188, 216, 184),
    ("aarch64", "rt_sigreturn"): (560, 568, 544),
}
_DW_OP_BREG0, _DW_OP_DEREF = 0x70, 0x06
_FRAME_BASE = 1 << 30  # stands for the frame pointer among offsets from the stack pointer
_MOST_STEPS = 2000
_MOST_STEPS_IN_MEMORY = 500  # every frame of generated code is read, so each must be quick


class Step(NamedTuple):
    cfa: Place  # the caller's stack pointer
    returns_to: Place | None  # None: this is the outermost frame
    frame: Place | None = None  # where the caller's frame pointer is saved, if it is
    cfa_is_stored: bool = False
    is_signal: bool = False
    returns_by_link: bool = False  # aarch64: the return address is still in its register, and `returns_to` is unused


_OUTERMOST = Step((FROM_STACK, 0), None)


def _leaf(cfa: Place) -> Step:
    return Step(cfa, cfa, returns_by_link=True)


def _abi(program: Program) -> str:
    if program.elf.abi is None or program.elf.abi not in UNWOUND_ABIS:
        raise Damaged(f"only code for {', '.join(UNWOUND_ABIS)} can be unwound")
    return program.elf.abi


def _go_step(table: GoTable, function: GoFunction, pc: int, abi: str) -> Step | None:
    name, word = table.name(function), table.file.word
    if name.removeprefix("runtime.") in _GO_OUTERMOST:
        return _OUTERMOST
    # They call the vDSO on the system stack, and leave the frame pointer behind. On i386 time.now is plain Go.
    if name in _GO_ON_ANOTHER_STACK and (name, abi) != ("time.now", "i386"):
        size = next(filter(None, (table.frame_size(function, function.start + n) for n in range(0, 64, 4))), 0)
        if abi == "aarch64":
            return Step((FROM_FRAME, 8 + size), (FROM_FRAME, 8), (FROM_FRAME, 0))
        return Step(
            (FROM_FRAME, 16 if word == 8 else size + 4), (FROM_CFA, -word), (FROM_FRAME, 0) if word == 8 else None
        )
    if (depth := table.frame_size(function, pc)) is None:
        return None
    if abi == "aarch64":
        return Step((FROM_STACK, depth), (FROM_STACK, 0), (FROM_STACK, -8)) if depth else _leaf((FROM_STACK, 0))
    return Step((FROM_STACK, depth + word), (FROM_CFA, -word), (FROM_CFA, -16) if depth and word == 8 else None)


def _expression(code: list[int], abi: str) -> tuple[Place, bool] | None:
    """Only a register plus a constant, perhaps read from: that covers signal frames and realigned stacks."""
    length = next((n for n, byte in enumerate(code[1:], 1) if byte < 128), 0)
    value = signed(sum((byte & 127) << 7 * n for n, byte in enumerate(code[1 : length + 1])), 7 * max(length, 1))
    if (
        not length
        or code[0] - _DW_OP_BREG0 not in _REGISTERS[abi][:2]
        or code[length + 1 :] not in ([], [_DW_OP_DEREF])
    ):
        return None
    return (_REGISTERS[abi].index(code[0] - _DW_OP_BREG0), value), bool(code[length + 1 :])


def _saved_at(saved: Saved, abi: str) -> Place | None:
    if saved.offset is not None:
        return FROM_CFA, saved.offset
    found = _expression(list(saved.expression), abi) if saved.expression else None
    return found[0] if found and not found[1] else None


def _cfa(cfa: Cfa, abi: str) -> tuple[Place, bool] | None:
    """Where the caller's stack pointer is, and whether it is stored there."""
    stack, frame, _, _ = _REGISTERS[abi]
    if cfa.register in (stack, frame):
        return (FROM_FRAME if cfa.register == frame else FROM_STACK, cfa.offset), False
    return _expression(list(cfa.expression), abi) if cfa.expression else None


def _dwarf_step(row: Row, abi: str) -> Step | None:
    _, frame, link, _ = _REGISTERS[abi]
    cfa, saved = _cfa(row.cfa, abi), row.registers
    if link not in saved:
        return _leaf(cfa[0]) if cfa and abi == "aarch64" else None
    if saved[link].is_undefined:
        return _OUTERMOST
    returns_to = _saved_at(saved[link], abi)
    if not cfa or not returns_to:
        return None
    return Step(cfa[0], returns_to, _saved_at(saved.get(frame, Saved()), abi), cfa[1], row.is_signal_frame)


class _Unwritten(State):
    """A stack slot that the code has not written holds what was saved there."""

    def load(self, where: Value, size: int = 0) -> Value:
        if where and where.kind == STACK and where.only is not None and where.only not in self.cells:
            return known(LINK, where.only)
        return super().load(where, size)


def _place(value: Value, kind: str) -> Place | None:
    if not value or value.kind != kind or value.only is None:
        return None
    return (FROM_FRAME, value.only - _FRAME_BASE) if value.only > _FRAME_BASE // 2 else (FROM_STACK, value.only)


def read_ahead(program: Program, pc: int) -> tuple[Step | None, set[str]]:
    """Run on from a return address to the function's own return, and note the syscalls on the way."""
    span = program.span_at(pc)
    start = max(pc - 8192, span.address) if span else pc
    return _run_to_return(Code(descriptor(_abi(program)), start, program.bytes_at(start, 16384)), pc, _MOST_STEPS)


def step_in_code(abi: str, start: int, code: bytes, pc: int) -> Step | None:
    """For code that has no file, and lies at `start`. `pc` is a return address in it."""
    return _run_to_return(Code(descriptor(abi), start, code), pc, _MOST_STEPS_IN_MEMORY)[0]


def _run_to_return(code: Code, pc: int, most_steps: int) -> tuple[Step | None, set[str]]:
    """Paths without a call go first: one that does not come back would lead into the next function."""
    arch, frame = code.arch, _REGISTERS[code.arch.abi][3]
    pending: list[tuple[int, int, int, dict[str | int, Known]]] = [
        (0, pc, 0, {"sp": known(STACK, 0), frame: known(STACK, _FRAME_BASE)})
    ]
    seen, syscalls, found = set[int](), set[str](), None
    while pending and len(seen) < most_steps:
        calls, pc, _, cells = heapq.heappop(pending)
        if pc in seen or (found and calls) or not (insn := code.at(pc)) or insn.mnemonic == RAW or insn.flow == STOP:
            continue
        seen.add(pc)
        state = _Unwritten({**cells})
        if insn.entry or insn.text == "call dword ptr gs:[0x10]":
            syscalls |= (names := arch.syscalls_at(insn, arch.syscall_number(insn, state)) or set())
            places = next(filter(None, (_SIGNAL_FRAMES.get((arch.abi, name)) for name in names)), None)
            if places and len(seen) <= 4:  # the whole of a signal trampoline
                top, link_at, frame_at = ((FROM_STACK, at) for at in places)
                return Step(top, link_at, frame_at, cfa_is_stored=True, is_signal=True), syscalls
            if places or any(name.startswith("exit") for name in names):
                continue
        if insn.flow == RETURN:
            link = _place(state.get("x30") if arch.abi == "aarch64" else state.load(state.get("sp")), LINK)
            arch.step(insn, state)
            cfa, saved = _place(state.get("sp"), STACK), state.get(frame)
            if cfa and link and not found and (_place(saved, LINK) or saved == known(STACK, _FRAME_BASE)):
                found = Step(cfa, link, _place(saved, LINK))
            continue
        if insn.flow == CALL:
            state.cells = {
                cell: v for cell, v in state.cells.items() if isinstance(cell, int) or cell in arch.preserved
            }
        else:
            arch.step(insn, state)
        following = [insn.after] * (insn.flow != JUMP) + [insn.target or 0] * (insn.flow in (JUMP, BRANCH))
        for n, each in enumerate(following):
            heapq.heappush(pending, (calls + (insn.flow == CALL), each, 2 * len(seen) + n, state.cells))
    return found, syscalls


def step_at(program: Program, pc: int) -> Step | None:
    """`pc` is a return address, as linked."""
    abi = _abi(program)
    if program.go and (function := program.go.function_at(pc - 1)):
        return _go_step(program.go, function, pc - 1, abi)
    if frame := program.frame_at(pc - 1):
        return _dwarf_step(row_at(program.elf, frame[2], pc - 1 - frame[0]), abi)
    step = read_ahead(program, pc)[0]
    return _OUTERMOST if 0 < pc - program.elf.entry < 64 and not (step and step.is_signal) else step
