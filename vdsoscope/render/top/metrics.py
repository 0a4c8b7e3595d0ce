"""What top found, as metrics. They are gauges, for each run or interval stands alone."""

from collections.abc import Iterator

from vdsoscope.commands.top.results import CommandShare, ProcessShare, Top
from vdsoscope.render.metrics import Labels, Metric, Sample, gap_metrics


def _labelled(result: Top) -> Iterator[tuple[Labels, ProcessShare | CommandShare]]:
    """Each sample is in one series. Ended processes have no pid, which would make a new series each time."""
    for process in result.processes:
        if not process.ended and (process.functions or result.scope == "pids"):
            yield {"pid": process.pid, "command": process.command}, process
    for row in result.ended:
        if row.functions:
            yield {"command": row.command}, row


def top_metrics(result: Top) -> Iterator[Metric]:
    rows = list(_labelled(result))
    by_function: list[Sample] = [
        ({**labels, "function": each.function or "|".join(each.one_of) or None}, each.share)
        for labels, row in rows
        for each in row.functions
    ]
    gauges: list[tuple[str, str, list[Sample]]] = [
        ("info", "Which processes were sampled.", [({"scope": result.scope}, 1)]),
        ("elapsed_seconds", "How long the processes were sampled.", [({}, result.elapsed_ns / 1e9)]),
        ("samples", "All samples.", [({}, result.samples)]),
        ("lost_samples", "Samples and other records that the kernel dropped.", [({}, result.lost)]),
        ("throttles", "How often the kernel paused sampling.", [({}, result.throttled)]),
        ("unwatched_processes", "Processes that could not be sampled.", [({}, len(result.not_watched))]),
        ("process_samples", "The samples of a process.", [(labels, row.samples) for labels, row in rows]),
        ("hidden_cpu_seconds", "Estimated CPU time in the vDSO and its fallbacks.",
         [(labels, row.hidden_ns and row.hidden_ns / 1e9) for labels, row in rows]),
        ("cpu_ratio", "The share of a process's CPU time in the vDSO and its fallbacks.",
         [(labels, row.cpu_share) for labels, row in rows]),
        ("vdso_ratio", "The share of a process's samples in the vDSO.",
         [(labels, row.vdso_share) for labels, row in rows]),
        ("fallback_ratio", "The share of a process's samples in syscalls that the vDSO made.",
         [(labels, row.fallback_share) for labels, row in rows]),
        ("function_ratio", "The share of a process's samples in one function and its fallbacks.",
         by_function),
    ]  # fmt: skip
    yield from (Metric(f"top_{name}", "gauge", meaning, samples) for name, meaning, samples in gauges)
    yield from gap_metrics("top", result.gaps)
