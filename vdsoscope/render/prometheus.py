"""Results as Prometheus metrics."""

from vdsoscope.commands.doctor.report import Diagnosis
from vdsoscope.render.doctor_metrics import doctor_metrics
from vdsoscope.render.metrics import exposition


def to_prometheus(result: Diagnosis) -> str:
    """The metrics that `doctor --format prometheus` prints. What is not known is left out."""
    return exposition(doctor_metrics(result))
