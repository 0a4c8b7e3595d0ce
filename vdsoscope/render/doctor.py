"""The text of `doctor`."""

from typing import TYPE_CHECKING

from vdsoscope.commands.doctor.finding import OK, PROBLEM, WARNING
from vdsoscope.render.screen import Screen, count

if TYPE_CHECKING:
    from vdsoscope.commands.doctor.report import Diagnosis


_LABELS = {OK: ("ok       ", "green"), WARNING: ("warning  ", "yellow"), PROBLEM: ("PROBLEM  ", "red")}


def show_doctor(screen: Screen, result: "Diagnosis") -> None:
    problems, warnings = (sum(f.severity == severity for f in result.findings) for severity in (PROBLEM, WARNING))
    summary = f"{count(problems, 'problem')}, {count(warnings, 'warning')}." if problems or warnings else "All clear."
    screen.heading(summary, gap=False)
    for finding in result.findings:
        screen.line(_LABELS[finding.severity], finding.message)
        if finding.severity != OK:
            for evidence in finding.evidence:
                screen.line(("         seen:   ", "dim"), (evidence, "dim"))
            screen.line(("         remedy: ", "bold"), finding.remedy or "")
