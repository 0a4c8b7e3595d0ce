"""The .NET runtime. Its map names the methods that it compiles, but not those that came precompiled."""

import os
import re

from vdsoscope._native.protocol import StepFlag
from vdsoscope.engine.callers.other_runtime import OtherRuntime
from vdsoscope.engine.callers.place import Place
from vdsoscope.engine.callers.sites import Finding, FixedSite
from vdsoscope.engine.frames import Caller
from vdsoscope.host.process import Process

LIBRARY = "libcoreclr.so"

# The return type, the assembly, the class, the method, its parameters and its tier.
_METHOD = re.compile(r".*? \[[^\[\]]+\] (?!\[)(.+?)::([^(]+)\(.*", re.DOTALL)
_ARGUMENTS = re.compile(r"\[.*\]")  # of a generic class
_FRAMEWORK = ("System.", "Microsoft.", "Internal.", "Interop.", "Interop+")


def _is_precompiled(place: Place) -> bool:
    return not place.holder and place.line.name.endswith(".dll")


class DotNet(OtherRuntime):
    knows_own_files = True
    stubs = ("stub ", "stub<", "dynamicClass.IL_STUB_")
    how_to_name = "To name the .NET methods, start the program with DOTNET_PerfMapEnabled=3 in its environment."

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._has_precompiled = False

    def is_own_file(self, path: str) -> bool:
        return os.path.basename(path).startswith((LIBRARY, "libclr", "libSystem."))

    def is_library(self, frame: Caller) -> bool:
        return (frame.symbol or "").startswith(_FRAMEWORK)

    def owns(self, place: Place) -> bool:
        return super().owns(place) or _is_precompiled(place)

    def finding(self, place: Place, plain: Finding) -> Finding:
        if not _is_precompiled(place):
            return super().finding(place, plain)
        site, name = plain.site, os.path.basename(place.line.name)
        if not name.startswith(_FRAMEWORK):
            self._has_precompiled = True
            site = FixedSite(Caller(f"[precompiled code of {name}]", place.line.name, None, language="generated"))
        return Finding(site, self._step(place), StepFlag.IS_GENERATED)

    def _bounds(self, place: Place) -> range | None:
        """Its compiler puts a trap after each call that never returns, so reading cannot run into the next method."""
        return range(place.line.start, place.line.end)

    def _frame_for(self, label: str, address: int) -> Caller:
        """Without its types and its tier, so the overloads and the tiers of a method are one."""
        if method := _METHOD.fullmatch(label):
            label = f"{_ARGUMENTS.sub('', method[1])}.{method[2]}"
        return super()._frame_for(label, address)

    def notes(self) -> list[str]:
        precompiled = "Precompiled .NET methods are not in the perf map. To name them, also set DOTNET_ReadyToRun=0."
        return super().notes() + [precompiled] * self._has_precompiled
