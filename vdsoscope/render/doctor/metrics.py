"""A diagnosis as metrics."""

from collections.abc import Iterator

from vdsoscope.commands.doctor.finding import SEVERITIES
from vdsoscope.commands.doctor.report import Diagnosis
from vdsoscope.render.metrics import Metric, Sample


def doctor_metrics(result: Diagnosis) -> Iterator[Metric]:
    source, cost = result.clocksource.current, result.clock_read_ns
    gauges: list[tuple[str, str, list[Sample]]] = [
        ("vdso_present", "Whether native programs get a vDSO.", [({}, int(result.vdso))]),
        ("clocksource_info", "The current clocksource.", [({"current": source}, 1)] if source else []),
        ("clock_read_seconds", "The cost of reading CLOCK_MONOTONIC through the vDSO.", [({}, cost and cost / 1e9)]),
        ("vsyscall_info", "The vsyscall mode.", [({"mode": result.vsyscall}, 1)]),
        ("pti_enabled", "Whether page-table isolation is on.", [({}, None if result.pti is None else int(result.pti))]),
        ("problems", "How many findings are problems.", [({}, len(result.problems))]),
        ("finding_severity", "0 is ok, 1 a warning, 2 a problem.",
         [({"id": f.id}, SEVERITIES.index(f.severity)) for f in result.findings]),
    ]  # fmt: skip
    return (Metric(name, "gauge", meaning, samples) for name, meaning, samples in gauges)
