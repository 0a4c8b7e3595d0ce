"""See what strace cannot. `__all__` is the whole public API; everything else is internal."""

import importlib
from typing import TYPE_CHECKING, Any

from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "UnavailableError",
    "VdsoscopeError",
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
    "symbols",
    "trace",
    "verify",
    "vvar",
]

# Loaded on first use, so that each command pays only for its own imports.
_HOMES = {
    "audit_machine": "commands.audit.machine",
    "audit_programs": "commands.audit.report",
    "audit_seccomp": "commands.audit.seccomp",
    "bench": "commands.bench.report",
    "diff": "commands.diff.report",
    "disasm": "commands.disasm.report",
    "doctor": "commands.doctor.report",
    "dump": "commands.dump.report",
    "info": "commands.info.report",
    "kernel_path": "commands.kernel_path.report",
    "maps": "commands.maps.report",
    "symbols": "commands.symbols.report",
    "trace": "commands.trace.api",
    "verify": "commands.verify.report",
    "vvar": "commands.vvar.report",
}

if TYPE_CHECKING:
    from vdsoscope.commands.audit.machine import audit_machine
    from vdsoscope.commands.audit.report import audit_programs
    from vdsoscope.commands.audit.seccomp import audit_seccomp
    from vdsoscope.commands.bench.report import bench
    from vdsoscope.commands.diff.report import diff
    from vdsoscope.commands.disasm.report import disasm
    from vdsoscope.commands.doctor.report import doctor
    from vdsoscope.commands.dump.report import dump
    from vdsoscope.commands.info.report import info
    from vdsoscope.commands.kernel_path.report import kernel_path
    from vdsoscope.commands.maps.report import maps
    from vdsoscope.commands.symbols.report import symbols
    from vdsoscope.commands.trace.api import trace
    from vdsoscope.commands.verify.report import verify
    from vdsoscope.commands.vvar.report import vvar
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'vdsoscope' has no attribute {name!r}")
        return getattr(importlib.import_module(f"vdsoscope.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
