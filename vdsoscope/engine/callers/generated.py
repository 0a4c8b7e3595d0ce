"""Code that a runtime has generated: find each process's runtime, and let it say what a place is."""

import contextlib
import os
from typing import Any

from vdsoscope._native.protocol import StepFlag
from vdsoscope.engine.callers import dotnet, erlang
from vdsoscope.engine.callers.hotspot import HotSpot
from vdsoscope.engine.callers.hotspot_memory import STRUCTS
from vdsoscope.engine.callers.objects import Objects
from vdsoscope.engine.callers.other_runtime import OtherRuntime, is_generated
from vdsoscope.engine.callers.perf_map import PerfMap
from vdsoscope.engine.callers.place import Place
from vdsoscope.engine.callers.runtime import WALKED_ABIS, Runtime
from vdsoscope.engine.callers.sites import Finding
from vdsoscope.engine.callers.unread_languages import is_bun, note_for, unread_language
from vdsoscope.engine.callers.v8 import V8, builtins_of
from vdsoscope.host.process import Process, status_of
from vdsoscope.image.address_space import MapsLine
from vdsoscope.image.elf import Damaged
from vdsoscope.values import printable

_JVM, _NODE_LIBRARY = "libjvm.so", "libnode.so"
_BY_FILE_NAME = {dotnet.LIBRARY: dotnet.DotNet, erlang.PROGRAM: erlang.Erlang}
_SMALLEST_NODE = 8 << 20  # bytes of code in one mapping; a smaller program is not looked into
_MOST_NOTES = 12


def _may_hold_runtime(line: MapsLine) -> bool:
    """Node may be a program of any name."""
    if "x" not in line.perms or not line.inode:
        return False
    name = os.path.basename(line.name)
    is_large_program = line.end - line.start >= _SMALLEST_NODE and ".so" not in name
    return name.startswith((_JVM, _NODE_LIBRARY, *_BY_FILE_NAME)) or is_large_program


class GeneratedCode:
    def __init__(self, objects: Objects, is_native: bool) -> None:
        self._objects, self._is_native = objects, is_native
        self._runtimes: list[Runtime[Any]] = []
        self._living: dict[str, tuple[object, Runtime[Any]]] = {}  # by pid, with what tells of an exec
        self._unread: dict[str, str] = {}  # by language, the first file of its interpreter that a walk has met

    def _new_runtime(self, process: Process, maps: list[MapsLine], lines: list[MapsLine]) -> Runtime[Any] | None:
        for line in lines:
            if kind := _BY_FILE_NAME.get(os.path.basename(line.name).removesuffix(" (deleted)")):
                return kind(process)
            with contextlib.suppress(Damaged, StopIteration):
                holder = self._objects.at(process, line)
                if not holder or holder.program.has_shrunk or holder.program.elf.abi not in WALKED_ABIS:
                    continue
                if os.path.basename(line.name).startswith(_JVM) and holder.program.symbol_named(STRUCTS):
                    return HotSpot(process, maps, holder)
                # Bun exports a part of V8's interface, for Node's addons.
                if not holder.once(is_bun) and (builtins := holder.once(builtins_of)) is not None:
                    return V8(process, maps, holder, builtins)
        return None

    def _runtime_of(self, process: Process, maps: list[MapsLine], has_generated: bool) -> Runtime[Any] | None:
        """`has_generated` says that generated code has just been met. A perf map shows as well that there is some."""
        lines = list(filter(_may_hold_runtime, maps))
        pid = status_of(process.pid).get("Tgid", "")
        image = process.auxv(), {line.inode for line in lines}
        if pid in self._living:
            known_image, known = self._living[pid]
            if known_image == image and not known.map.process_has_ended():
                return known
            self._retire(pid)
        runtime = self._new_runtime(process, maps, lines)
        if not runtime and (has_generated or PerfMap(process).exists()):
            runtime = OtherRuntime(process)
        if runtime:
            self._retire_ended()
            self._living[pid] = image, runtime
            self._runtimes.append(runtime)
        return runtime

    def _retire(self, pid: str) -> None:
        self._living.pop(pid)[1].retire()

    def _retire_ended(self) -> None:
        for pid in [pid for pid, (_, runtime) in self._living.items() if runtime.map.process_has_ended()]:
            self._retire(pid)

    def prepare(self, process: Process) -> None:
        """Before an attach, when no thread waits while tables and a long map are read."""
        if runtime := self._runtime_of(process, process.maps(), has_generated=False):
            runtime.prepare(process)

    def adjust(self, place: Place, finding: Finding) -> Finding:
        """`finding` is what the file alone says of the place."""
        with contextlib.suppress(Damaged):
            if place.holder and (language := unread_language(place.holder)):
                self._unread.setdefault(language, place.holder.name)
        runtime = place.snapshot.once(Runtime, lambda: self._runtime_of(place.process, place.maps, is_generated(place)))
        if not runtime:
            return finding
        if runtime.owns(place):
            found = runtime.finding(place, finding)
            return Finding(finding.site, found.step) if self._is_native else found
        if runtime.is_own_file(place.line.name) and not self._is_native:
            flags = finding.flags | StepFlag.MAY_SERVE_SCRIPT
            return finding._replace(flags=flags, may_be_unloaded=not runtime.knows_own_files)
        return finding

    def refresh(self) -> None:
        """Before the frames of a report are named."""
        self._retire_ended()
        for _, runtime in self._living.values():
            runtime.refresh()

    def notes(self) -> list[str]:
        """For the end of the report."""
        notes = list(dict.fromkeys(note for runtime in self._runtimes for note in runtime.notes()))
        notes += [printable(note_for(language, path)) for language, path in sorted(self._unread.items())]
        if self._is_native:
            return []
        if len(notes) > _MOST_NOTES:
            return [*notes[:_MOST_NOTES], f"{len(notes) - _MOST_NOTES:,} similar notes are left out."]
        return notes
