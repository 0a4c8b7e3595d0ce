"""The HotSpot JVM. Its compiled methods keep frame pointers only if told to, and its map is of one moment."""

import contextlib
import os
import re

from vdsoscope._native.protocol import StepFlag
from vdsoscope.engine.callers.hotspot_memory import Blob, HotSpotMemory, Unreadable
from vdsoscope.engine.callers.native import NativeObject
from vdsoscope.engine.callers.place import Place
from vdsoscope.engine.callers.runtime import BY_FRAME_POINTER, NAMELESS, Runtime
from vdsoscope.engine.callers.sites import Finding, FixedSite
from vdsoscope.engine.frames import Caller
from vdsoscope.errors import VdsoscopeError
from vdsoscope.host.process import Process
from vdsoscope.image.address_space import MapsLine
from vdsoscope.values import Address, decode_name

UNNAMED = Caller("[Java generated code]", None, None, language="java")
_FRAME_POINTERS, _MAP_AT_EXIT, _INLINES = "PreserveFramePointer", "DumpPerfMapAtExit", "Inline"
_COMPILED, _NATIVE_WRAPPER, _INTERPRETER = "nmethod", "native nmethod", "Interpreter"

# Stubs that set the frame pointer always, and those that do if compiled methods do. The rest, such as the trap that
# deoptimizes, leave their caller's in place, and to follow it would drop that caller from the stack.
_FRAMED_STUBS = re.compile(r".*(Runtime1 stub|C1 Runtime|SafepointBlob|resolve_\w+_call|wrong_method|ic_miss).*")
_COMPILED_STUBS = re.compile(r"_\w+_Java|.*C2 Runtime.*|StubRoutines.*")
_METHOD = re.compile(r"\S+ ([^\s(]+\.[^\s(]+)\(.*\)")
_HIDDEN_CLASS_ADDRESS = re.compile(r"[/+]0x[0-9a-f]+")
_JDK_PACKAGES = ("java.", "javax.", "jdk.", "sun.", "com.sun.")


def method_in(label: bytes) -> Caller | None:
    """Without its types, so the overloads of a method are one."""
    method = _METHOD.fullmatch(decode_name(label))
    return Caller(_HIDDEN_CLASS_ADDRESS.sub("", method[1]), None, None, language="java") if method else None


class HotSpot(Runtime[Blob]):
    def __init__(self, process: Process, maps: list[MapsLine], holder: NativeObject) -> None:
        super().__init__(process)
        self._holder = holder
        first, load = next(line for line in maps if line.name == holder.name), holder.program.elf.loads[0]
        self._bias = first.start - (load.address - load.offset)
        self._libraries = os.path.dirname(os.path.dirname(holder.name)) + "/"  # it is lib/server/libjvm.so
        self._memory: HotSpotMemory | None = None
        self._flags: dict[str, bool] = {}
        self._labels: dict[tuple[int, int], bytes] = {}  # by bounds; empty where two lines disagree
        self._is_unreadable = self._has_interpreted = False

    def is_own_file(self, path: str) -> bool:
        return path.startswith(self._libraries)

    def is_library(self, frame: Caller) -> bool:
        return frame.language == "java" and (frame.symbol or "").startswith(_JDK_PACKAGES)

    def owns(self, place: Place) -> bool:
        return not place.holder

    def _memory_of(self, process: Process) -> HotSpotMemory:
        if self._holder.program.has_shrunk:
            raise Unreadable
        self._memory = self._memory or HotSpotMemory(process, self._holder.program, self._bias)
        self._memory.process = process
        if not self._flags and self._memory.call_stub_return():  # by then it has read its options
            self._flags = self._memory.flags(_FRAME_POINTERS, _MAP_AT_EXIT, _INLINES)
        return self._memory

    def prepare(self, process: Process) -> None:
        super().prepare(process)
        with contextlib.suppress(Unreadable):
            self._memory_of(process)

    def finding(self, place: Place, plain: Finding) -> Finding:
        try:
            memory = self._memory_of(place.process)
            blob = memory.blob_at(place.pc - 1)
            is_call_stub = place.pc == memory.call_stub_return()
        except (Unreadable, VdsoscopeError):
            self._is_unreadable |= not self._flags
            return Finding(FixedSite(UNNAMED), None, StepFlag.IS_GENERATED)
        if not blob:
            return plain
        if blob.kind == _INTERPRETER:
            self._has_interpreted = True
            return Finding(FixedSite(UNNAMED), BY_FRAME_POINTER, NAMELESS)
        keeps_frames = self._flags.get(_FRAME_POINTERS)
        if blob.kind in (_COMPILED, _NATIVE_WRAPPER):
            is_framed = keeps_frames or blob.kind == _NATIVE_WRAPPER
            return Finding(self.site(blob), BY_FRAME_POINTER if is_framed else None, StepFlag.IS_GENERATED)
        is_framed = bool(
            is_call_stub
            or _FRAMED_STUBS.fullmatch(blob.kind)
            or (keeps_frames and _COMPILED_STUBS.fullmatch(blob.kind))
        )
        stub = Caller("call_stub" if is_call_stub else blob.kind, None, Address(place.pc - 1))
        return Finding(FixedSite(stub), BY_FRAME_POINTER if is_framed else None, StepFlag.MAY_SERVE_SCRIPT)

    def read_map(self) -> bool:
        """What earlier maps said is kept, since a later one lacks the code that has been freed."""
        has_entries = False
        for start, end, label in self.map.new_entries(is_appended=False):
            has_entries = True
            if self._labels.setdefault((start, end), label) != label:
                self._labels[start, end] = b""
        return has_entries

    def _forget_map(self) -> None:
        self._labels.clear()

    def _look_up(self, code: Blob) -> Caller:
        """The map may be from before or after other code lay there, so a line must have the very same bounds."""
        method = method_in(self._labels.get((code.start, code.end), b"")) or UNNAMED
        if code.kind == _NATIVE_WRAPPER and self.is_library(method):  # System.nanoTime, which is nobody's caller
            return Caller(method.symbol, None, Address(code.start))
        return method

    def _flags_to_add(self, *, for_map: bool) -> str:
        lacking = {
            f"-XX:+UnlockDiagnosticVMOptions -XX:+{_MAP_AT_EXIT}": for_map and not self._flags.get(_MAP_AT_EXIT),
            f"-XX:+{_FRAME_POINTERS}": not self._flags.get(_FRAME_POINTERS),
            f"-XX:-{_INLINES}": self._flags.get(_INLINES),
        }
        return " ".join(flag for flag, is_lacking in lacking.items() if is_lacking)

    def _what_is_lost(self) -> list[str]:
        """Without the flags that are not about the map."""
        losses = []
        if not self._flags.get(_FRAME_POINTERS):
            losses.append("stacks end at the first compiled method")
        if self._flags.get(_INLINES):
            losses.append("a method that is inlined is counted with its caller")
        return losses

    def _how_to_name(self) -> list[str]:
        if _MAP_AT_EXIT not in self._flags:
            return ["This JVM cannot write the perf map that names Java methods. Java 17 and later can."]
        ways = []
        if not self.is_retired and not self.map.process_has_ended():
            ways.append(f"run 'jcmd {self.map.pid} Compiler.perfmap' before or during the trace")
        if not self._flags[_MAP_AT_EXIT]:
            ways.append(f"run java {self._flags_to_add(for_map=True)} (or put these flags in JAVA_TOOL_OPTIONS)")
        if ways:
            return [f"To name the Java methods, {', or '.join(ways)}."]
        if self.map.refusal:
            return []
        return [f"Process {self.map.pid} ended without writing {self.map.path}. A killed JVM does not write it."]

    def notes(self) -> list[str]:
        if self._is_unreadable:
            return [
                f"The tables of the JVM in process {self.map.pid} could not be read, so its stacks end at the first "
                "Java frame, which has no name. Reading them needs HotSpot 17 or later, and access to its memory."
            ]
        names = self.names()
        notes = self.refusal() if names else []
        if self._has_interpreted:
            notes.append(f"Interpreted Java methods are not in the perf map, so their calls are under {UNNAMED}.")
        remedy = self._flags_to_add(for_map=False)
        # A map that was written at exit lacks only code that had been freed, which nothing can name.
        is_final = self.map.lines and self._flags.get(_MAP_AT_EXIT) and self.map.process_has_ended()
        naming = self._how_to_name() if UNNAMED in names.values() and not is_final else []
        if any(blob.kind == _COMPILED for blob in names) and remedy not in "".join(naming):
            losses = self._what_is_lost()
            notes.append(f"In Java, {', and '.join(losses)}. To change that, at a cost in speed, run java {remedy}.")
        return notes + naming
