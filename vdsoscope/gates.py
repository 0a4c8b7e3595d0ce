"""The one rule behind `--fail-on`, `--max-calls` and `--require`: a gate passes only on what was seen and is clean."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_NAMED = 8


@dataclass(frozen=True)
class Gap:
    """Something that was asked about, but was not read, judged or watched. No gate passes over one."""

    subject: str  # the file, process, rule or call
    reason: str  # a clause about the subject, with no full stop
    remedy: str  # a whole sentence

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}. {self.remedy}"


def gap_sentences(gaps: Sequence[Gap]) -> tuple[str, ...]:
    """The gaps as text. Gaps that differ only in their subjects share a line, which names the first few subjects."""
    alike: dict[tuple[str, str], list[str]] = {}
    for gap in gaps:
        alike.setdefault((gap.reason, gap.remedy), []).append(gap.subject)
    sentences = []
    for (reason, remedy), subjects in alike.items():
        names = ", ".join(subjects[:_MOST_NAMED])
        if len(subjects) > _MOST_NAMED:
            names += f" and {len(subjects) - _MOST_NAMED:,} more"
        sentences.append(str(Gap(names, reason, remedy)))
    return tuple(sentences)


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
