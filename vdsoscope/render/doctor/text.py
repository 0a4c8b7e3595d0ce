"""The text of `doctor`."""

from typing import TYPE_CHECKING

from vdsoscope.commands.doctor.finding import OK, PROBLEM, WARNING
from vdsoscope.render.next_steps import Step, show_next
from vdsoscope.render.screen import Screen
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.doctor.report import Diagnosis


_LABELS = {OK: ("ok       ", "green"), WARNING: ("warning  ", "yellow"), PROBLEM: ("PROBLEM  ", "red")}


def _next_steps(result: "Diagnosis") -> list[Step]:
    unwell = {finding.id: finding.severity for finding in result.findings if finding.severity != OK}
    if "clock-fallback" in unwell:
        return [Step("see which other calls the seccomp profile breaks", ("audit", "--seccomp", "PROFILE"))]
    if "wrong-clock" in unwell or "backward-clock" in unwell:
        return [Step("see the clock data that the kernel gives the vDSO", ("vvar",))]
    if unwell.get("clock-speed") == PROBLEM:
        return [Step("see which processes the slow clock affects most", ("top",))]
    return []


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
    show_next(screen, _next_steps(result))
