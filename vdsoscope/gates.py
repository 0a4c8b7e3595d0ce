"""The one rule behind `--fail-on`, `--max-calls` and `--require`: a gate passes only on what was seen and is clean."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Gap:
    """Something that was asked about, but was not read, judged or watched. No gate passes over one."""

    subject: str  # the file, process, rule or call
    reason: str  # a clause about the subject, with no full stop
    remedy: str  # a whole sentence

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}. {self.remedy}"


class Verdict(enum.Enum):
    PASSED = enum.auto()
    FAILED = enum.auto()
    UNPROVEN = enum.auto()  # nothing was found, but a gap may hide a finding


def judge(has_findings: bool, gaps: Sequence[Gap]) -> Verdict:
    """A finding stands whatever else was missed, so it outranks a gap."""
    if has_findings:
        return Verdict.FAILED
    if gaps:
        return Verdict.UNPROVEN
    return Verdict.PASSED
