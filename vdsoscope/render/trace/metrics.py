"""A count as metrics. They are totals since the start of the trace, so that rate() works on them."""

from collections.abc import Iterator
from dataclasses import replace

from vdsoscope.commands.trace.results import CallCount, Trace, caller_name
from vdsoscope.render.metrics import Labels, Metric, gap_metrics
from vdsoscope.render.trace.rows import added


def _labels(row: CallCount) -> Labels:
    caller = row.caller
    return {
        "kind": row.kind,
        "function": row.function,
        "clock": row.clock,
        "pid": row.pid,
        "program": row.program,
        "executable": row.executable,
        "tid": row.tid,
        "thread": row.thread,
        "caller": caller_name(row),
        "file": caller.file if caller else None,
        "line": caller.line if caller else None,
    }


class Series:
    """The sums of a trace's intervals, by their labels.

    A thread, a process or a caller can change its name. A report of the whole run then moves its calls to the new name,
    which Prometheus would count a second time. Here they stay under the name that they had in their interval.
    """

    def __init__(self) -> None:
        self._rows: dict[tuple[str | int | None, ...], CallCount] = {}

    def add(self, interval: Trace) -> None:
        for row in interval.calls:
            labels = tuple(_labels(row).values())
            self._rows[labels] = added(self._rows[labels], row) if labels in self._rows else row

    def applied_to(self, whole: Trace) -> Trace:
        return replace(whole, calls=tuple(self._rows.values())) if self._rows else whole


def _seconds(nanoseconds: int | None) -> float | None:
    return None if nanoseconds is None else nanoseconds / 1e9


def trace_metrics(report: Trace) -> Iterator[Metric]:
    rows = [(_labels(row), row) for row in report.calls]
    by_row = (
        ("calls", "Calls that were counted.", [(labels, row.count) for labels, row in rows]),
        ("fallbacks", "Calls that fell back to a real syscall.", [(labels, row.fell_back) for labels, row in rows]),
        (
            "cost_seconds",
            "Estimated CPU time that the calls take when they are not traced.",
            [(labels, _seconds(row.cost_ns)) for labels, row in rows],
        ),
        (
            "slow_cost_seconds",
            "Estimated CPU time of the calls if a slow clocksource turned high-resolution reads into syscalls.",
            [(labels, _seconds(row.slow_cost_ns)) for labels, row in rows],
        ),
    )
    for name, meaning, samples in by_row:
        yield Metric(f"trace_{name}_total", "counter", meaning, samples)
    yield Metric("trace_unattributed_total", "counter", "Calls whose caller is not known.", [({}, report.unattributed)])
    cpu, elapsed = _seconds(report.cpu_ns), _seconds(report.elapsed_ns)
    yield Metric("trace_cpu_seconds_total", "counter", "CPU time of the watched processes.", [({}, cpu)])
    yield Metric("trace_elapsed_seconds_total", "counter", "How long the processes have been watched.", [({}, elapsed)])
    yield Metric("trace_complete", "gauge", "1 if every process was watched throughout.", [({}, int(report.complete))])
    yield from gap_metrics("trace", report.gaps)
