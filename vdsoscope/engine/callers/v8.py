"""Node's JavaScript engine. All of its code keeps frame pointers, and it adds a line to the map for each new piece."""

import itertools
import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from vdsoscope._native.protocol import StepFlag
from vdsoscope.engine.callers.code_history import CodeHistory
from vdsoscope.engine.callers.native import NativeObject
from vdsoscope.engine.callers.place import Place
from vdsoscope.engine.callers.runtime import BY_FRAME_POINTER, NAMELESS, WALKED_ABIS, Runtime
from vdsoscope.engine.callers.sites import Finding, FixedSite
from vdsoscope.engine.frames import Caller
from vdsoscope.errors import UnavailableError
from vdsoscope.host.process import Process, read_text
from vdsoscope.image import elf
from vdsoscope.image.address_space import MapsLine
from vdsoscope.programs.program import Program
from vdsoscope.programs.unwinding import FROM_FRAME, Step
from vdsoscope.values import Address, decode_name

UNNAMED = Caller("[JavaScript generated code]", None, None, language="javascript")
_ANONYMOUS = "(anonymous)"
_MAP_FLAG, _INTERPRETER_FLAG = "--perf-basic-prof", "--interpreted-frames-native-stack"
_TURBOFAN_FLAG, _MAGLEV_FLAG = "--no-turbo-inlining", "--no-maglev-inlining"

_EXPORT = "_ZN2v87Isolate10GetCurrentEv"
_SMALLEST_BUILTINS = 512 << 10  # bytes; they are over twice that
_LIBRARIES = re.compile(r"lib(node|v8\w*|uv|crypto|ssl|cares|icu\w+|nghttp\d)\.so.*")
_INTERPRETER = "InterpreterEntryTrampoline"  # the builtin that is the frame of every interpreted function
_SAMPLE = 64  # bytes around a return address, by which a copy of a builtin is known

# A kind, a mark for the tier, the function, and where it starts.
_FUNCTION = re.compile(r"(?:JS|LazyCompile|Function|InterpretedFunction|Eval|Script):(?:o?[~^+*]'?)?(.*)", re.DOTALL)
_POSITION = re.compile(r"(.* .*?):(\d{1,9})(?::\d+)?", re.DOTALL)
# Both a name and a path may hold blanks, so the path is looked for by how it starts.
_NAME_AND_FILE = (
    re.compile(r"(.*?) ((?:/|node:|[a-z-]+://).*)", re.DOTALL),
    re.compile(r"((?:[gs]et )?[^ ]*) (.*)", re.DOTALL),
)
_STUB = re.compile(r"(?:Builtin|BytecodeHandler|Stub|Handler):(.+)|(RegExp)\b.*", re.DOTALL)
_INLINING_TIERS = {_TURBOFAN_FLAG: re.compile(rb"\w+:o?\*"), _MAGLEV_FLAG: re.compile(rb"\w+:o?\+")}

_AARCH64_RETURN = bytes.fromhex("c0035fd6")
_AARCH64_RESTORES_D14_D15 = bytes.fromhex("ee3fc16c")
_AARCH64_SAVED_BY_ENTRY = 18 * 8  # x19 to x28 and d8 to d15
_LONGEST_EPILOGUE = 256


def function_in(label: bytes) -> Caller | None:
    """The JavaScript function that a line of the map names, whatever its tier."""
    if not (function := _FUNCTION.fullmatch(decode_name(label))):
        return None
    position = _POSITION.fullmatch(function[1])
    parts = next(filter(None, (each.fullmatch(position[1]) for each in _NAME_AND_FILE)), None) if position else None
    if not position or not parts:
        return Caller(function[1].strip() or _ANONYMOUS, None, None, language="javascript")
    name, file = parts.groups()
    file = unquote(file.removeprefix("file://")) if file.startswith("file:///") else file
    line = int(position[2]) if file else None
    return Caller(name or _ANONYMOUS, None, None, file or None, line or None, language="javascript")


def _stub_in(label: bytes) -> str | None:
    stub = _STUB.fullmatch(decode_name(label))
    return stub[1] or stub[2] if stub else None


def builtins_of(program: Program) -> range | None:
    """Where V8's embedded code lies, as linked: the one long stretch without unwind entries. None if this is not V8."""
    exports = program.elf.strings if elf.DT_STRTAB in program.elf.tags else b""
    if program.elf.abi not in WALKED_ABIS or _EXPORT.encode() not in exports or not program.symbol_named(_EXPORT):
        return None
    text = max(program.code, key=lambda span: span.size)
    end = text.address + text.size
    starts = [text.address, *(start for start, _ in program.frames if text.address < start < end), end]
    before, after = max(itertools.pairwise(starts), key=lambda pair: pair[1] - pair[0])
    frame = program.frame_at(before)
    found = range(frame[1] if frame else before, after)
    return found if len(found) >= _SMALLEST_BUILTINS else range(0)


def _has_maglev(program: Program) -> bool:
    return not program.has_shrunk and program.contains(b"enable inlining in the maglev")


def step_in_builtin(program: Program, linked: int) -> Step:
    """On aarch64 the entry from C++ saves registers above its frame record, and its caller needs the stack pointer."""
    if program.elf.abi == "aarch64":
        epilogue = program.bytes_at(linked, _LONGEST_EPILOGUE).partition(_AARCH64_RETURN)[0]
        if _AARCH64_RESTORES_D14_D15 in epilogue:
            return BY_FRAME_POINTER._replace(cfa=(FROM_FRAME, BY_FRAME_POINTER.cfa[1] + _AARCH64_SAVED_BY_ENTRY))
    return BY_FRAME_POINTER


def _flags_of(process: Process) -> set[str]:
    arguments = (read_text(f"{process.folder}/cmdline") or "").split("\0")
    for variable in (read_text(f"{process.folder}/environ") or "").split("\0"):
        if variable.startswith("NODE_OPTIONS="):
            arguments += variable.partition("=")[2].replace('"', " ").split()
    return {word.replace("_", "-").removesuffix("-only-functions") for word in arguments if word.startswith("--")}


class _Seen(NamedTuple):
    address: int
    line: int  # the one of the map that held the address then; without one, the next to be written


class V8(Runtime[_Seen]):
    def __init__(self, process: Process, maps: list[MapsLine], holder: NativeObject, builtins: range) -> None:
        super().__init__(process)
        self._holder, self._builtins = holder, builtins
        # V8 maps its builtins a second time, near its generated code. The loader's mapping starts with the file.
        first = next(line for line in maps if line.name == holder.name and not line.offset)
        loads = holder.program.elf.loads
        self._bias = first.start - (loads[0].address - loads[0].offset)
        self._loaded = range(first.start, self._bias + loads[-1].address)
        self._history = CodeHistory(self.map)
        self._flags = _flags_of(process)
        self._lines_named_by = 0
        self._has_interpreted = self._has_reused = False
        self._flags_of_tiers_seen: set[str] = set()

    def is_own_file(self, path: str) -> bool:
        return path == self._holder.name or bool(_LIBRARIES.fullmatch(os.path.basename(path)))

    def is_library(self, frame: Caller) -> bool:
        return (frame.file or "").startswith("node:")

    def owns(self, place: Place) -> bool:
        if place.holder is self._holder:
            return place.linked is not None and place.linked - 1 in self._builtins
        # With --use-largepages, node's own machine code is in anonymous memory too.
        return not place.line.inode and place.line.name != "[vdso]" and place.pc not in self._loaded

    def finding(self, place: Place, plain: Finding) -> Finding:
        self._history.update()
        if place.linked is not None:
            return self._in_builtin(place, place.linked)
        line = self._history.current(place.pc - 1)
        if line is None and (linked := self._original_of(place)):
            return self._in_builtin(place, linked)
        if line is not None and (stub := _stub_in(self._history.entries[line].label)):
            linked = self._original_of(place)
            return self._in_builtin(place, linked) if linked else self._named_stub(stub, place)
        seen = _Seen(place.pc - 1, len(self._history.entries) if line is None else line)
        return Finding(self.site(seen), BY_FRAME_POINTER, StepFlag.IS_GENERATED)

    def _named_stub(self, name: str, place: Place) -> Finding:
        if name.startswith(_INTERPRETER):
            return self._interpreted()
        site = FixedSite(Caller(name, None, Address(place.pc - 1)))
        return Finding(site, BY_FRAME_POINTER, StepFlag.MAY_SERVE_SCRIPT)

    def _interpreted(self) -> Finding:
        self._has_interpreted = True
        return Finding(FixedSite(UNNAMED), BY_FRAME_POINTER, NAMELESS)

    def _original_of(self, place: Place) -> int | None:
        """Where V8 cannot map its builtins twice, it copies them. This is the same return address, as linked."""
        program = self._holder.program
        try:
            sample = place.process.read(place.pc - _SAMPLE // 2, _SAMPLE)
        except UnavailableError:  # Yama may allow it to the tracer alone
            return None
        span = program.span_at(self._builtins.start)
        if not sample or not span or program.has_shrunk:
            return None
        blob = span._replace(
            address=self._builtins.start,
            offset=span.offset + self._builtins.start - span.address,
            size=len(self._builtins),
        )
        found = [at + _SAMPLE // 2 for at in itertools.islice(program.find(sample, [blob]), _SAMPLE)]
        in_place = (at for at in found if (at - place.pc) % os.sysconf("SC_PAGESIZE") == 0)
        return next(in_place, found[0] if found else None)

    def _builtin_name(self, place: Place, linked: int) -> str | None:
        """In a stripped node only the map has it, by either of the two addresses."""
        name = self._holder.symbol(linked - 1) or ""
        if name.startswith("Builtins_"):
            return name.removeprefix("Builtins_")
        lines = (self._history.current(address - 1) for address in (place.pc, self._bias + linked))
        return next((_stub_in(self._history.entries[line].label) for line in lines if line is not None), None)

    def _in_builtin(self, place: Place, linked: int) -> Finding:
        """One without a name could be the interpreter, and to pass over that would charge the wrong function."""
        step, name = step_in_builtin(self._holder.program, linked), self._builtin_name(place, linked)
        if not name or name.startswith(_INTERPRETER):
            return self._interpreted()._replace(step=step)
        site = FixedSite(Caller(f"Builtins_{name}", self._holder.name, Address(linked - 1)))
        return Finding(site, step, StepFlag.MAY_SERVE_SCRIPT)

    def read_map(self) -> bool:
        self._history.update()
        before, self._lines_named_by = self._lines_named_by, len(self._history.entries)
        return before != self._lines_named_by

    def _forget_map(self) -> None:
        self._history.forget()

    def _look_up(self, code: _Seen) -> Caller:
        """The hook asks once about an address. If other code came to lie there, whose calls they were is not known."""
        labels = self._history.labels_since(code.line, code.address)
        functions = {function_in(label) for label in labels}
        if len(functions) != 1:
            self._has_reused |= bool(functions)
            return UNNAMED
        self._flags_of_tiers_seen |= {flag for flag, tier in _INLINING_TIERS.items() if any(map(tier.match, labels))}
        return functions.pop() or UNNAMED

    def _inlining_flags(self) -> str:
        """Those that it lacks. An older node refuses the second."""
        has_maglev = self._holder.once(_has_maglev)
        return " ".join(flag for flag in [_TURBOFAN_FLAG, *[_MAGLEV_FLAG] * has_maglev] if flag not in self._flags)

    def _advice(self) -> list[str]:
        lacks_map = not self.map.lines and _MAP_FLAG not in self._flags
        lacks_frames = _INTERPRETER_FLAG not in self._flags and (lacks_map or self._has_interpreted)
        naming = " ".join([_MAP_FLAG] * lacks_map + [_INTERPRETER_FLAG] * lacks_frames)
        inlining = self._inlining_flags() if lacks_map or self._flags_of_tiers_seen - self._flags else ""
        if naming and inlining:
            return [
                f"To name the JavaScript functions, start node with {naming} {inlining}. With only "
                f'NODE_OPTIONS="{naming}" node runs faster, but an inlined function is counted as its caller.'
            ]
        if naming:
            return [f'To name the JavaScript functions, start node with {naming}, or set NODE_OPTIONS="{naming}".']
        if inlining:
            return [
                "A JavaScript function that V8 inlines is counted with its caller. "
                f"To keep them apart, at a cost in speed, start node with {inlining}."
            ]
        return []

    def notes(self) -> list[str]:
        if not self.names() and not self._has_interpreted:
            return []
        notes = self.refusal()
        if self._has_reused:
            notes.append(
                f"V8 reused some addresses for other functions. Calls from those addresses are under {UNNAMED}."
            )
        if _MAP_FLAG in self._flags and not self.map.lines and not self.map.refusal:
            notes.append(f"Process {self.map.pid} has {_MAP_FLAG}, but {self.map.path} was missing or empty.")
        return notes + self._advice()
