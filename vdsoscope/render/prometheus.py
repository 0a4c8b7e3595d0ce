"""Results as Prometheus metrics."""

from vdsoscope.commands.doctor.report import Diagnosis
from vdsoscope.commands.top.results import Top
from vdsoscope.render.doctor_metrics import doctor_metrics
from vdsoscope.render.metrics import exposition
from vdsoscope.render.top_metrics import top_metrics


def to_prometheus(result: Diagnosis | Top) -> str:
    """The metrics that `doctor` or `top` prints with `--format prometheus`. What is not known is left out."""
    return exposition(top_metrics(result) if isinstance(result, Top) else doctor_metrics(result))
