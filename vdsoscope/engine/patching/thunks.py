"""Machine code that leads from a patched place in the vDSO to the hook's trampoline, and back.

It lies in the vDSO's own mapping, so all but the hook's address is relative. Each of its instructions has an exit: how
the tracer takes a thread from there to the vDSO's own code. native/protocol/plan.h describes those.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Assignment, ExitKind
from vdsoscope.arch.base import Insn
from vdsoscope.image.flow import Code


@dataclass
class Window:
    """A run of instructions of which a thunk has a copy. The jump to that thunk replaces one of them."""

    instructions: list[Insn]
    passed: int = 0  # how many come before the jump, and so are taken back by the thunk
    function: int | None = None  # if it starts one
    kept: list[Insn] = field(default_factory=list)  # the function's landing pads
    ends_at_site: bool = False  # a fallback's syscall follows it
    red_zone: int = 0  # the bytes below the stack pointer that are in use at that syscall

    @property
    def start(self) -> int:
        return self.instructions[0].pc

    @property
    def end(self) -> int:
        return self.instructions[-1].after


class Thunks:
    """An assembler. Addresses that it is given are as linked; those that it notes are offsets in the vDSO."""

    jump_size = 0
    landing_pads: tuple[str, ...] = ()  # must stay first in a function

    def __init__(self, source: Code, hook: bytes, origin: int = 0) -> None:
        """`origin` is where in the vDSO the thunks will lie. In the hook's mapping their copy follows the hook."""
        self.source, self.hook, self.origin = source, hook, origin
        self.labels = protocol.Config.from_buffer_copy(hook).trampoline
        self.code = bytearray()
        self.relocations: list[protocol.Relocation] = []
        self.exits: list[protocol.Exit] = []
        self.changes: dict[int, bytes] = {}  # the patches, by offset, in the order of writing
        self.real: dict[int, int] = {}
        self.trampoline_returns: dict[int, int] = {}
        self.trampoline_literal, self.config_literal = self.here, self.here + 8
        for offset in (self.labels.start, 0):
            self.emit_hook_address(offset, 8)

    @property
    def here(self) -> int:
        return self.origin + len(self.code)

    def offset_of(self, pc: int) -> int:
        return pc - self.source.start

    def emit(self, data: bytes) -> None:
        self.code += data

    def emit_hook_address(self, offset: int, size: int) -> None:
        self.relocations.append(protocol.Relocation(offset=len(self.hook) + len(self.code), size=size))
        self.emit(struct.pack("<Q", offset)[:size])

    def exit(
        self, kind: ExitKind, resume: int, window: Window, assignments: Sequence[Assignment] = (), anchor_depth: int = 0
    ) -> protocol.Exit:
        """For the instructions that follow, up to the next exit."""
        self._end_last_exit()
        self.exits.append(
            protocol.Exit(
                start=self.here,
                resume=self.offset_of(resume),
                kind=kind,
                function=window.function or 0,
                assignment_count=len(assignments),
                anchor_depth=anchor_depth,
                assignments=tuple(assignments),
            )
        )
        return self.exits[-1]

    def _end_last_exit(self) -> None:
        if self.exits and not self.exits[-1].end:
            self.exits[-1].end = self.here

    def add(self, window: Window) -> None:
        """Assemble a window's thunk, and the patches that lead to it."""
        patched = self.offset_of(window.instructions[window.passed].pc)
        self.changes[patched] = self.jump(patched, self.here)
        if window.function is None:
            self.run_window(window, ExitKind.DISPLACED)
        else:
            self.enter_function(window, window.function)
        self._end_last_exit()

    def can_displace(self, window: Window) -> bool:
        """Its instructions can run in a thunk, and a thread can be taken back from among them."""
        raise NotImplementedError

    def enter_function(self, window: Window, function: int) -> None:
        """Call the trampoline, and return if it made the call. Else go on to the real function, which follows."""
        raise NotImplementedError

    def run_window(self, window: Window, kind: ExitKind) -> None:
        """Do what the window's instructions do, call the trampoline if a fallback follows, and go back."""
        raise NotImplementedError

    def jump(self, start: int, target: int) -> bytes:
        raise NotImplementedError
