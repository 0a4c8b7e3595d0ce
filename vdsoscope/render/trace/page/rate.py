"""The rate over time, as bars that are each as wide as the span that they are the mean of."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdsoscope.render.trace.costs import seconds, short_rate
from vdsoscope.render.trace.page.markup import Markup, joined, tag

_TIME_UNITS = ((7200e9, 3600e9, "h"), (300e9, 60e9, "min"), (1e9, 1e9, "s"), (0, 1e6, "ms"))  # from, size, name
_RATE_STEPS, _TIME_STEPS = 4, 6


class _Span(NamedTuple):
    start_ns: int
    end_ns: int
    calls: int

    @property
    def rate(self) -> float:
        return self.calls * 1e9 / (self.end_ns - self.start_ns)


def _round_step(extent: float, most_steps: int) -> float:
    power = 10.0 ** math.floor(math.log10(extent / most_steps))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power * most_steps >= extent)


def _percent(share: float) -> str:
    return f"{100 * share:.3f}%"


def _rate_axis(step: float, steps: int) -> Iterator[Markup]:
    for n in range(steps + 1):
        y = _percent(1 - n / steps)
        yield tag("line", x1="0", x2="100%", y1=y, y2=y)
        yield tag("text", short_rate(n * step) if n else "0", x="-8", y=y, dy="4", text_anchor="end")


def _time_axis(elapsed_ns: int) -> Iterator[Markup]:
    size, unit = next((size, unit) for least, size, unit in _TIME_UNITS if elapsed_ns >= least)
    extent = elapsed_ns / size
    step = _round_step(extent, _TIME_STEPS)
    for n in range(int(extent / step) + 1):
        yield tag(
            "text", f"{n * step:g} {unit}", x=_percent(n * step / extent), y="100%", dy="20", text_anchor="middle"
        )


def _bar(span: _Span, elapsed_ns: int, top: float) -> Markup:
    when = f"{span.start_ns / 1e9:,.3f} to {span.end_ns / 1e9:,.3f} s"
    height = max(span.rate / top, 0.005)  # a few calls must not look like none
    return tag(
        "rect",
        tag("title", f"{when}: {span.calls:,} calls, {short_rate(span.rate)} a second"),
        x=_percent(span.start_ns / elapsed_ns),
        width=_percent((span.end_ns - span.start_ns) / elapsed_ns),
        y=_percent(1 - height),
        height=_percent(height),
    )


def rate_chart(readings: Sequence[tuple[int, int]]) -> Markup:
    spans = [_Span(start, end, after - before) for (start, before), (end, after) in itertools.pairwise(readings)]
    if len(spans) < 2 or not any(span.calls for span in spans):
        return tag(
            "p",
            "There is no rate to draw: the trace was too short, or did not record counts over time.",
            class_="aside",
        )
    elapsed_ns, peak = spans[-1].end_ns, max(span.rate for span in spans)
    step = _round_step(peak, _RATE_STEPS)
    steps = math.ceil(peak / step)
    mean = _Span(0, elapsed_ns, readings[-1][1]).rate
    summary = f"Calls a second: {short_rate(mean)} on average, and {short_rate(peak)} at the peak."
    bars = (_bar(span, elapsed_ns, step * steps) for span in spans if span.calls)
    chart = tag("svg", *_rate_axis(step, steps), *_time_axis(elapsed_ns), *bars, role="img", aria_label=summary)
    method = f" Each bar is the mean over about {seconds(elapsed_ns // len(spans))}."
    method += " Recording stacks slows a busy program, so its untraced rate may be higher."
    return joined(tag("p", summary + method, class_="aside"), tag("div", chart, id="rate"))
