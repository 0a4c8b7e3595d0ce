"""A diagnosis as Prometheus metrics."""

from collections.abc import Iterator

from vdsoscope.commands.doctor.finding import SEVERITIES
from vdsoscope.commands.doctor.report import Diagnosis
from vdsoscope.values import printable


def _label(value: str) -> str:
    return printable(value).replace("\\", "\\\\").replace('"', '\\"')


def _lines(result: Diagnosis) -> Iterator[str]:
    source, cost = result.clocksource.current, result.clock_read_ns
    gauges: list[tuple[str, str, dict[str, float | None]]] = [
        ("vdso_present", "Whether native programs get a vDSO.", {"": int(result.vdso)}),
        ("clocksource_info", "The current clocksource.", {f'{{current="{_label(source)}"}}': 1} if source else {}),
        ("clock_read_seconds", "One CLOCK_MONOTONIC reading through the vDSO.", {"": cost and cost / 1e9}),
        ("vsyscall_info", "The vsyscall mode.", {f'{{mode="{result.vsyscall}"}}': 1}),
        ("pti_enabled", "Whether page-table isolation is on.", {"": None if result.pti is None else int(result.pti)}),
        ("problems", "How many findings are problems.", {"": len(result.problems)}),
        ("finding_severity", "0 is ok, 1 a warning, 2 a problem.",
         {f'{{id="{f.id}"}}': SEVERITIES.index(f.severity) for f in result.findings}),
    ]  # fmt: skip
    for name, meaning, samples in gauges:
        if known := [f"vdsoscope_{name}{labels} {value:g}" for labels, value in samples.items() if value is not None]:
            yield from (f"# HELP vdsoscope_{name} {meaning}", f"# TYPE vdsoscope_{name} gauge", *known)


def to_prometheus(result: Diagnosis) -> str:
    """The metrics that `doctor --format prometheus` prints. What is not known is left out."""
    return "".join(f"{line}\n" for line in _lines(result))
