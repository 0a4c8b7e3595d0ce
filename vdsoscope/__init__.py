"""See what strace cannot. `__all__` is the whole public API; everything else is internal."""

import importlib
from typing import TYPE_CHECKING, Any

from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError

__version__ = "0.3.0"
__all__ = [
    "Address",
    "Aftermath",
    "AuditFailure",
    "AuditFinding",
    "AuditTarget",
    "AuxvEntry",
    "Benchmark",
    "BenchmarkComparison",
    "BenchmarkMachine",
    "BootAlternative",
    "CallCount",
    "CallVerdict",
    "Caller",
    "Channel",
    "ClockCheck",
    "Clocksource",
    "CommandShare",
    "Cost",
    "CostChange",
    "Crash",
    "DeniedCall",
    "Diagnosis",
    "DiffSide",
    "Difference",
    "DisassembledFunction",
    "Disassembly",
    "DoctorFinding",
    "Dump",
    "ExportChange",
    "FunctionShare",
    "Gap",
    "Hunk",
    "HunkLine",
    "ImageDifference",
    "ImageSummary",
    "Info",
    "InputError",
    "Instruction",
    "InternalFunction",
    "KernelFunction",
    "KernelMapping",
    "KernelPath",
    "MachineAudit",
    "MappedPage",
    "Maps",
    "Mitigation",
    "NotSampled",
    "NotWatched",
    "Note",
    "Patch",
    "PathArithmetic",
    "PathStep",
    "Place",
    "ProcessShare",
    "ProgramAudit",
    "RandomGenerator",
    "RingBypass",
    "SeccompAudit",
    "SeccompVerdict",
    "Section",
    "Segment",
    "SettingChange",
    "SteppedCall",
    "Symbol",
    "Symbols",
    "TimeNamespace",
    "TimeZone",
    "Top",
    "Trace",
    "TraceEnd",
    "TraceEvent",
    "TraceHeader",
    "TraceLog",
    "UnavailableError",
    "VdsoscopeError",
    "Verification",
    "Vvar",
    "Warp",
    "WarpClock",
    "Watch",
    "Whereabouts",
    "audit_machine",
    "audit_programs",
    "audit_seccomp",
    "bench",
    "diff",
    "disasm",
    "doctor",
    "dump",
    "info",
    "kernel_path",
    "maps",
    "read_trace",
    "save_plot",
    "symbols",
    "to_dot",
    "to_folded",
    "to_html",
    "to_json",
    "to_prometheus",
    "to_text",
    "top",
    "trace",
    "verify",
    "vvar",
    "warp",
    "watch",
    "where",
]

# Loaded on first use, so that each command pays only for its own imports.
_HOMES = {
    "commands.audit.findings": ("AuditFinding",),
    "commands.audit.machine": ("Channel", "MachineAudit", "audit_machine"),
    "commands.audit.report": ("AuditFailure", "AuditTarget", "ProgramAudit", "audit_programs"),
    "commands.audit.seccomp.report": ("audit_seccomp",),
    "commands.audit.seccomp.results": ("DeniedCall", "RingBypass", "SeccompAudit", "SeccompVerdict"),
    "commands.bench.aftermath": ("Aftermath",),
    "commands.bench.report": ("bench",),
    "commands.bench.results": (
        "Benchmark",
        "BenchmarkComparison",
        "BenchmarkMachine",
        "Cost",
        "CostChange",
        "SettingChange",
    ),
    "commands.diff.patches": ("Patch",),
    "commands.diff.report": ("diff",),
    "commands.diff.results": ("DiffSide", "Difference", "ExportChange", "Hunk", "HunkLine", "ImageDifference"),
    "engine.frames": ("Caller",),
    "gates": ("Gap",),
    "listing.results": (
        "BootAlternative",
        "DisassembledFunction",
        "Disassembly",
        "Instruction",
        "PathArithmetic",
        "PathStep",
        "SteppedCall",
    ),
    "commands.disasm.report": ("disasm",),
    "commands.doctor.finding": ("DoctorFinding",),
    "commands.doctor.report": ("Diagnosis", "doctor"),
    "commands.dump.report": ("Dump", "InternalFunction", "dump"),
    "commands.info.report": ("ImageSummary", "Info", "Note", "Section", "Segment", "info"),
    "commands.kernel_path.report": ("KernelFunction", "KernelPath", "kernel_path"),
    "commands.maps.report": ("AuxvEntry", "KernelMapping", "MappedPage", "Maps", "maps"),
    "commands.symbols.report": ("Symbol", "Symbols", "symbols"),
    "commands.top.results": ("CommandShare", "FunctionShare", "NotSampled", "ProcessShare", "Top"),
    "commands.trace.api": ("trace",),
    "commands.trace.folded": ("to_folded",),
    "commands.trace.reading": ("TraceEnd", "TraceEvent", "TraceHeader", "TraceLog", "read_trace"),
    "commands.trace.results": ("CallCount", "NotWatched", "Trace"),
    "commands.trace.watching": ("Watch", "watch"),
    "commands.verify.report": ("CallVerdict", "Verification", "verify"),
    "commands.vvar.report": ("vvar",),
    "commands.warp.api": ("Warp", "warp"),
    "commands.warp.results": ("WarpClock",),
    "commands.where.report": ("where",),
    "commands.where.results": ("Crash", "Place", "Whereabouts"),
    "host.clocksource": ("Clocksource",),
    "host.datapage.decode": ("ClockCheck", "RandomGenerator", "TimeZone", "Vvar"),
    "host.mitigations": ("Mitigation",),
    "host.time_namespace": ("TimeNamespace",),
    "render.disasm.dot": ("to_dot",),
    "render.json": ("to_json",),
    "render.top.api": ("top",),
    "render.trace.page.document": ("to_html",),
    "render.bench.plot": ("save_plot",),
    "render.prometheus": ("to_prometheus",),
    "render.text": ("to_text",),
    "values": ("Address",),
}

if TYPE_CHECKING:
    from vdsoscope.commands.audit.findings import AuditFinding
    from vdsoscope.commands.audit.machine import Channel, MachineAudit, audit_machine
    from vdsoscope.commands.audit.report import AuditFailure, AuditTarget, ProgramAudit, audit_programs
    from vdsoscope.commands.audit.seccomp.report import audit_seccomp
    from vdsoscope.commands.audit.seccomp.results import DeniedCall, RingBypass, SeccompAudit, SeccompVerdict
    from vdsoscope.commands.bench.aftermath import Aftermath
    from vdsoscope.commands.bench.report import bench
    from vdsoscope.commands.bench.results import (
        Benchmark,
        BenchmarkComparison,
        BenchmarkMachine,
        Cost,
        CostChange,
        SettingChange,
    )
    from vdsoscope.commands.diff.patches import Patch
    from vdsoscope.commands.diff.report import diff
    from vdsoscope.commands.diff.results import Difference, DiffSide, ExportChange, Hunk, HunkLine, ImageDifference
    from vdsoscope.commands.disasm.report import disasm
    from vdsoscope.commands.doctor.finding import DoctorFinding
    from vdsoscope.commands.doctor.report import Diagnosis, doctor
    from vdsoscope.commands.dump.report import Dump, InternalFunction, dump
    from vdsoscope.commands.info.report import ImageSummary, Info, Note, Section, Segment, info
    from vdsoscope.commands.kernel_path.report import KernelFunction, KernelPath, kernel_path
    from vdsoscope.commands.maps.report import AuxvEntry, KernelMapping, MappedPage, Maps, maps
    from vdsoscope.commands.symbols.report import Symbol, Symbols, symbols
    from vdsoscope.commands.top.results import CommandShare, FunctionShare, NotSampled, ProcessShare, Top
    from vdsoscope.commands.trace.api import trace
    from vdsoscope.commands.trace.folded import to_folded
    from vdsoscope.commands.trace.reading import TraceEnd, TraceEvent, TraceHeader, TraceLog, read_trace
    from vdsoscope.commands.trace.results import CallCount, NotWatched, Trace
    from vdsoscope.commands.trace.watching import Watch, watch
    from vdsoscope.commands.verify.report import CallVerdict, Verification, verify
    from vdsoscope.commands.vvar.report import vvar
    from vdsoscope.commands.warp.api import Warp, warp
    from vdsoscope.commands.warp.results import WarpClock
    from vdsoscope.commands.where.report import where
    from vdsoscope.commands.where.results import Crash, Place, Whereabouts
    from vdsoscope.engine.frames import Caller
    from vdsoscope.gates import Gap
    from vdsoscope.host.clocksource import Clocksource
    from vdsoscope.host.datapage.decode import ClockCheck, RandomGenerator, TimeZone, Vvar
    from vdsoscope.host.mitigations import Mitigation
    from vdsoscope.host.time_namespace import TimeNamespace
    from vdsoscope.listing.results import (
        BootAlternative,
        DisassembledFunction,
        Disassembly,
        Instruction,
        PathArithmetic,
        PathStep,
        SteppedCall,
    )
    from vdsoscope.render.bench.plot import save_plot
    from vdsoscope.render.disasm.dot import to_dot
    from vdsoscope.render.json import to_json
    from vdsoscope.render.prometheus import to_prometheus
    from vdsoscope.render.text import to_text
    from vdsoscope.render.top.api import top
    from vdsoscope.render.trace.page.document import to_html
    from vdsoscope.values import Address
else:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"vdsoscope.{module}"), name)
        raise AttributeError(f"module 'vdsoscope' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
