"""The BEAM, which runs Erlang and Elixir. Its map names each function as it is loaded."""

import os

from vdsoscope.engine.callers.other_runtime import OtherRuntime
from vdsoscope.engine.callers.runtime import BY_FRAME_POINTER
from vdsoscope.engine.frames import Caller
from vdsoscope.programs.unwinding import Step
from vdsoscope.values import decode_name

PROGRAM = "beam.smp"

_PROCESS_EXIT = "erts_beamasm:normal_exit/0"  # where the first function of an Erlang process returns to
_SCHEDULER = "global::process_main"  # its frame pointer is left over from whichever process ran last
_X86_PROLOGUE = bytes.fromhex("554889e5")  # push %rbp; mov %rsp, %rbp
_LONGEST_ENTRY = 32  # bytes, to the end of the prologue
# The modules through which a program asks for the time.
_LIBRARIES = ("erlang:", "erts_internal:", "os:", "calendar:", "timer:")
_ELIXIR_LIBRARIES = tuple(f"'Elixir.{name}':" for name in ("System", "DateTime", "NaiveDateTime", "Date", "Time"))


class Erlang(OtherRuntime):
    knows_own_files = True
    stubs = ("global::", "erts_beamasm:")
    how_to_name = (
        'To name the Erlang and Elixir functions, start the program with ERL_FLAGS="+JPperf true" in its environment.'
    )

    def is_own_file(self, path: str) -> bool:
        return os.path.basename(path).startswith(PROGRAM)

    def is_library(self, frame: Caller) -> bool:
        return (frame.symbol or "").startswith(_LIBRARIES + _ELIXIR_LIBRARIES)

    def _step_in(self, code: bytes, start: int, pc: int) -> Step | None:
        """Its code switches stacks around a call into C, so only the frame pointer leads on. A map turns that on."""
        names = {self._frame_for(decode_name(label), pc).symbol for label in self._history.labels_since(0, pc - 1)}
        if _PROCESS_EXIT in names:
            return BY_FRAME_POINTER._replace(returns_to=None)
        sets_frame_pointer = _X86_PROLOGUE in code[: min(_LONGEST_ENTRY, pc - start)]
        return BY_FRAME_POINTER if sets_frame_pointer and _SCHEDULER not in names else None

    def _frame_for(self, label: str, address: int) -> Caller:
        return super()._frame_for(label.removeprefix("$").removesuffix("-CodeInfoPrologue"), address)
