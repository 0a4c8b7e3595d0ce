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
    "audit_machine": "auditing.machine",
    "audit_programs": "auditing.report",
    "audit_seccomp": "auditing.seccomp",
    "bench": "timing.report",
    "diff": "comparing.report",
    "disasm": "image.api",
    "doctor": "diagnosis.report",
    "dump": "image.api",
    "info": "image.api",
    "kernel_path": "timing.path",
    "maps": "host.mappings",
    "symbols": "image.api",
    "trace": "tracing.api",
    "verify": "proof.report",
    "vvar": "datapage.decode",
}

if TYPE_CHECKING:
    from vdsoscope.auditing.machine import audit_machine
    from vdsoscope.auditing.report import audit_programs
    from vdsoscope.auditing.seccomp import audit_seccomp
    from vdsoscope.comparing.report import diff
    from vdsoscope.datapage.decode import vvar
    from vdsoscope.diagnosis.report import doctor
    from vdsoscope.host.mappings import maps
    from vdsoscope.image.api import disasm, dump, info, symbols
    from vdsoscope.proof.report import verify
    from vdsoscope.timing.path import kernel_path
    from vdsoscope.timing.report import bench
    from vdsoscope.tracing.api import trace
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'vdsoscope' has no attribute {name!r}")
        return getattr(importlib.import_module(f"vdsoscope.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
