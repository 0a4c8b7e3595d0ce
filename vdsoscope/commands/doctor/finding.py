"""One thing that doctor has to say."""

import os
from dataclasses import dataclass

OK, WARNING, PROBLEM = SEVERITIES = "ok", "warning", "problem"
OUTSIDE = "Run doctor outside the sandbox."


@dataclass(frozen=True)
class DoctorFinding:
    """The outcome of one check. `severity` is "ok", "warning" or "problem"."""

    id: str
    severity: str
    message: str
    remedy: str | None = None
    evidence: tuple[str, ...] = ()


def with_privilege(capability: str) -> str:
    """How to get it. sudo gives nothing to a root that lacks it, as in a container."""
    return f"with {capability}" if os.geteuid() == 0 else "with sudo"
