"""One thing that doctor has to say."""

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
