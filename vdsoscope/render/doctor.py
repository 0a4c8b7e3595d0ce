"""The text of `doctor`."""

from typing import TYPE_CHECKING

from vdsoscope.commands.doctor.finding import OK, PROBLEM, WARNING
from vdsoscope.render.screen import Screen, count

if TYPE_CHECKING:
    from vdsoscope.commands.doctor.report import Diagnosis


_LABELS = {OK: ("ok       ", "green"), WARNING: ("warning  ", "yellow"), PROBLEM: ("PROBLEM  ", "red")}


def _next_step(result: "Diagnosis") -> str:
    unwell = {finding.id: finding.severity for finding in result.findings if finding.severity != OK}
    if "counter" in unwell:
        return "'vdsoscope doctor', outside the sandbox, checks the clocks."
    if "clock-fallback" in unwell:
        return "'vdsoscope audit --seccomp PROFILE' shows all that the filter breaks."
    if "wrong-clock" in unwell or "backward-clock" in unwell:
        return "'vdsoscope vvar' shows the clock data that the kernel publishes."
    if "vdso" in unwell:
        return "'vdsoscope maps' shows what a process gets from the kernel."
    if unwell.get("clock-speed") == PROBLEM:
        return "'vdsoscope top' shows which processes pay for the slow clock."
    if "clock-speed" in unwell or "trace" in unwell:
        return "'vdsoscope verify' gives the verdict on each call."
    return "'vdsoscope trace -c -- COMMAND' counts a program's clock reads."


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
    screen.line()
    screen.line(("Next: ", "dim"), (_next_step(result), "dim"))
