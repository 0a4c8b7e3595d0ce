"""Prometheus's text format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from vdsoscope.gates import Gap
from vdsoscope.values import printable

MOST_GAP_SERIES = 20

Labels = Mapping[str, str | int | None]  # one that is None is left out
Sample = tuple[Labels, float | None]  # one that is not known is left out


class Metric(NamedTuple):
    name: str  # without "vdsoscope_"
    type: Literal["gauge", "counter"]
    meaning: str
    samples: Iterable[Sample]


def gap_metrics(command: str, gaps: Sequence[Gap]) -> Iterator[Metric]:
    """The number of gaps, and a series for each of the first few. One gap of each reason comes before the rest."""
    first_of_reason: dict[str, Gap] = {}
    for gap in gaps:
        first_of_reason.setdefault(gap.reason, gap)
    named = list(dict.fromkeys([*first_of_reason.values(), *gaps]))[:MOST_GAP_SERIES]
    series: list[Sample] = [({"subject": gap.subject, "reason": gap.reason, "remedy": gap.remedy}, 1) for gap in named]
    yield Metric(f"{command}_gaps", "gauge", "How many things were asked for, but not watched.", [({}, len(gaps))])
    yield Metric(f"{command}_gap_info", "gauge", f"What was not watched, and why. Up to {MOST_GAP_SERIES}.", series)


def _spell_labels(labels: Labels) -> str:
    texts = {name: printable(str(value)) for name, value in labels.items() if value is not None}
    escaped = {name: text.replace("\\", "\\\\").replace('"', '\\"') for name, text in texts.items()}
    return "{" + ",".join(f'{name}="{text}"' for name, text in escaped.items()) + "}" if escaped else ""


def _lines(metric: Metric) -> Iterator[str]:
    """A series may appear only once, so samples whose labels read alike are added up."""
    series: dict[str, float] = {}
    for labels, value in metric.samples:
        if value is not None:
            spelt = _spell_labels(labels)
            series[spelt] = series.get(spelt, 0) + value
    name = f"vdsoscope_{metric.name}"
    if series:
        yield f"# HELP {name} {metric.meaning}"
        yield f"# TYPE {name} {metric.type}"
    for spelt, value in series.items():
        yield f"{name}{spelt} {value if isinstance(value, int) else format(value, '.12g')}"


def exposition(metrics: Iterable[Metric]) -> str:
    return "".join(f"{line}\n" for metric in metrics for line in _lines(metric))
