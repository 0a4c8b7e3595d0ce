from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.cli.render import Screen, count, print_json
from vdsoscope.commands.doctor.finding import OK, PROBLEM, SEVERITIES, WARNING
from vdsoscope.values import printable

if TYPE_CHECKING:
    from vdsoscope.commands.doctor.report import Diagnosis

_FORMATS = ["text", "json", "prometheus"]
_LABELS = {OK: ("ok       ", "green"), WARNING: ("warning  ", "yellow"), PROBLEM: ("PROBLEM  ", "red")}


def command(
    format: Annotated[str | None, Option(metavar="text|json|prometheus", help="Default: text.")] = None,
    json: options.Json = False,
) -> None:
    """Find a slow or odd clock, its cause and its remedy.

    \b
    Example:
      vdsoscope doctor --format prometheus
    """
    format = options.chosen_format(format, json, _FORMATS)
    result = vdsoscope.doctor()
    if format == "json":
        print_json(result)
    elif format == "prometheus":
        print("\n".join(metrics(result)))
    else:
        _show(Screen(), result)
    raise Exit(any(finding.severity == PROBLEM for finding in result.findings))


def _show(screen: Screen, result: "Diagnosis") -> None:
    problems, warnings = (sum(f.severity == severity for f in result.findings) for severity in (PROBLEM, WARNING))
    summary = f"{count(problems, 'problem')}, {count(warnings, 'warning')}." if problems or warnings else "All clear."
    screen.heading(summary, gap=False)
    for finding in result.findings:
        screen.line(_LABELS[finding.severity], finding.message)
        if finding.severity != OK:
            for evidence in finding.evidence:
                screen.line(("         seen:   ", "dim"), (evidence, "dim"))
            screen.line(("         remedy: ", "bold"), finding.remedy or "")


def _label(value: str) -> str:
    return printable(value).replace("\\", "\\\\").replace('"', '\\"')


def metrics(result: "Diagnosis") -> Iterator[str]:
    """What is not known is left out."""
    source, cost = result.clocksource.current, result.clock_read_ns
    gauges: list[tuple[str, str, dict[str, float | None]]] = [
        ("vdso_present", "Whether native programs get a vDSO.", {"": int(result.vdso)}),
        ("clocksource_info", "The current clocksource.", {f'{{current="{_label(source)}"}}': 1} if source else {}),
        ("clock_read_seconds", "One CLOCK_MONOTONIC reading through the vDSO.", {"": cost and cost / 1e9}),
        ("vsyscall_info", "The vsyscall mode.", {f'{{mode="{result.vsyscall}"}}': 1}),
        ("pti_enabled", "Whether page-table isolation is on.", {"": None if result.pti is None else int(result.pti)}),
        ("problems", "How many findings are problems.", {"": sum(f.severity == PROBLEM for f in result.findings)}),
        ("finding_severity", "0 is ok, 1 a warning, 2 a problem.",
         {f'{{id="{f.id}"}}': SEVERITIES.index(f.severity) for f in result.findings}),
    ]  # fmt: skip
    for name, meaning, samples in gauges:
        if known := [f"vdsoscope_{name}{labels} {value:g}" for labels, value in samples.items() if value is not None]:
            yield from (f"# HELP vdsoscope_{name} {meaning}", f"# TYPE vdsoscope_{name} gauge", *known)
