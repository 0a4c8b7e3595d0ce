"""Results as Prometheus metrics."""

from vdsoscope.commands.doctor.report import Diagnosis
from vdsoscope.commands.top.results import Top
from vdsoscope.commands.trace.results import Trace
from vdsoscope.render.doctor.metrics import doctor_metrics
from vdsoscope.render.metrics import exposition
from vdsoscope.render.top.metrics import top_metrics
from vdsoscope.render.trace.metrics import trace_metrics


def to_prometheus(result: Diagnosis | Top | Trace) -> str:
    """The metrics that `doctor`, `top` or `trace` gives with `--format prometheus`. What is not known is left out."""
    if isinstance(result, Trace):
        return exposition(trace_metrics(result))
    return exposition(top_metrics(result) if isinstance(result, Top) else doctor_metrics(result))
