"""Which export a sample belongs to.

Most code is reached by one export alone. In a helper that several share, the return addresses on the sampled stack
tell who called it. The flow analysis knows where they lie at each instruction, so stale ones do not mislead.
"""

from collections.abc import Mapping
from typing import NamedTuple

from vdsoscope.arch.state import LINK, STACK, State
from vdsoscope.image.flow import Reach
from vdsoscope.image.layout import Layout
from vdsoscope.image.vdso import Vdso

# strace shows the syscalls that go through these, so they are no hidden calls.
_VISIBLE_TO_STRACE = frozenset(("vsyscall", "sigreturn", "rt_sigreturn"))


class Sample(NamedTuple):
    """Addresses are offsets from the image's start."""

    pc: int
    in_kernel: bool
    link: int | None  # the link register, or on x86-64 rcx, if it points into the vDSO
    stack: Mapping[int, int]  # the words that point into the vDSO, by their distance from the stack pointer
    stack_seen: int  # in bytes


class Charge(NamedTuple):
    exports: tuple[str, ...]  # one, or all that it may have been. Empty in code that no export is known to reach
    is_fallback: bool


class _Frame(NamedTuple):
    returns_at: int | None  # bytes above the stack pointer. None: in the link register
    size: int


def _reached_without_a_syscall(reach: Reach) -> set[int]:
    """Syscall instructions are among them, because i386's `int 0x80` follows a `sysenter` that may be patched out."""
    following = (successors for pc, successors in reach.successors.items() if pc not in reach.syscalls)
    return set(reach.syscalls).union(*following)


class Naming:
    def __init__(self, vdso: Vdso) -> None:
        self._vdso = vdso
        self._layout = Layout(vdso)
        self._reaches = {name: self._layout.reach(export.address) for name, export in vdso.by_short_name.items()}
        reaches = self._reaches.values()
        self._after_syscalls = {reach.instructions[pc].after for reach in reaches for pc in reach.syscalls}
        self._only_after_syscalls = self._after_syscalls.difference(*map(_reached_without_a_syscall, reaches))
        self._entries = {export.address for export in vdso.functions}
        self._entries.update(pc for reach in reaches for targets in reach.callees.values() for pc in targets)

    def charge(self, sample: Sample) -> Charge | None:
        """None if the sample is not in a hidden call."""
        pc = self._vdso.base + sample.pc
        if not self._vdso.holds(pc) or (sample.in_kernel and not self._is_in_a_syscall(pc, sample)):
            return None
        exports = self._exports_under_way(pc, sample)
        if exports & _VISIBLE_TO_STRACE:
            return None
        return Charge(tuple(sorted(exports)), sample.in_kernel or self._was_delayed_by_a_syscall(pc, sample))

    def _was_delayed_by_a_syscall(self, pc: int, sample: Sample) -> bool:
        """The kernel leaves a syscall with interrupts off. A sample that is due then lands on the next instruction."""
        return pc in self._only_after_syscalls and self._is_in_a_syscall(pc, sample)

    def _is_in_a_syscall(self, pc: int, sample: Sample) -> bool:
        """An interrupt also takes a thread from the vDSO into the kernel, and that is not the call's doing."""
        return pc in self._after_syscalls and (self._vdso.abi != "x86_64" or sample.link == sample.pc)

    def _reaching(self, pc: int) -> set[str]:
        return {name for name, reach in self._reaches.items() if pc in reach.instructions}

    def _exports_under_way(self, pc: int, sample: Sample) -> set[str]:
        exports, depth = self._reaching(pc), 0
        while len(exports) > 1 and (frame := self._frame_at(pc)):
            if frame.returns_at is None and depth == 0:
                returns_to = sample.link
            elif frame.returns_at is not None and depth + frame.returns_at < sample.stack_seen:
                returns_to = sample.stack.get(depth + frame.returns_at)
            else:
                break
            if returns_to is None or not self._vdso.holds(self._vdso.base + returns_to):
                # The program called this function itself, or one that jumped here.
                return {name for name in exports if self._reaches[name].state_at(pc)} or exports
            pc, depth = self._vdso.base + returns_to, depth + frame.size
            callers = exports & self._reaching(pc)
            if not callers or not frame.size:
                return callers or exports
            exports = callers
        return exports

    def _frame_at(self, pc: int) -> _Frame | None:
        """None unless every function that runs `pc` agrees on it."""
        states = (self._layout.reach(entry).state_at(pc) for entry in self._entries)
        frames = {self._frame_in(state) for state in states if state}
        return frames.pop() if len(frames) == 1 else None

    def _frame_in(self, state: State) -> _Frame | None:
        arch = self._vdso.arch
        top = state.get(arch.stack_pointer)
        if top is None or top.kind != STACK or top.only is None:
            return None
        if not arch.link_register:
            return _Frame(-top.only, arch.word - top.only)
        holders = [cell for cell, value in state.cells.items() if value.kind == LINK]
        if arch.link_register in holders:
            return _Frame(None, -top.only)
        return next((_Frame(cell - top.only, -top.only) for cell in holders if isinstance(cell, int)), None)
