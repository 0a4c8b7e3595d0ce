"""What a trace's calls cost, as shares of the CPU time and in a sentence."""

from collections.abc import Sequence

from vdsoscope.calls import CLOCK_FUNCTIONS
from vdsoscope.commands.trace.results import CallCount, Occasion, Trace
from vdsoscope.values import count

_SCALES = ((1e9, "G", " billion"), (1e6, "M", " million"))
_SHORTEST_FOR_RATE_NS = 10**8
_FEWEST_FOR_RATE = 100


def seconds(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e9:,.2f} s" if nanoseconds >= 10**8 else f"{nanoseconds / 1e6:.3g} ms"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 9.95 else f"{number:.2g}" if number >= 0.01 else "<0.01"


def rate(calls: int, report: Trace) -> str:
    return short_rate(calls * 1e9 / report.elapsed_ns) if report.elapsed_ns else "?"


def short_rate(each_second: float) -> str:
    """In at most six characters."""
    for size, letter, _ in (*_SCALES, (1e3, "k", "")):
        if each_second >= size * 0.9995:
            return _rounded(each_second / size) + letter
    return _rounded(each_second)


def percent(share: float | None) -> str:
    if share is None:
        return "?"
    if share < 0.001:
        return "<0.1%"
    return f"{100 * share:.1f}%" if share < 0.0995 else f"{100 * share:.0f}%"


class Shares:
    """Of the CPU time: as it was, and as it would be with the same work on a slow clocksource."""

    def __init__(self, report: Trace) -> None:
        cost = sum(row.cost_ns or 0 for row in report.calls)
        added = sum(row.slow_cost_ns - (row.cost_ns or 0) for row in report.calls if row.slow_cost_ns is not None)
        # An estimate can come out above what was observed, but the calls cannot take more than all of it.
        self._now = max(report.cpu_ns, cost) if report.cpu_ns else None
        self._slow = self._now and self._now + added

    def now(self, cost_ns: int | None) -> float | None:
        return cost_ns / self._now if cost_ns is not None and self._now else None

    def slow(self, slow_cost_ns: int | None) -> float | None:
        return slow_cost_ns / self._slow if slow_cost_ns is not None and self._slow else None


def _how_many(rows: Sequence[CallCount], report: Trace) -> str:
    calls, elapsed = sum(row.count for row in rows), report.elapsed_ns or 0
    noun = "clock read" if all(row.function in CLOCK_FUNCTIONS for row in rows) else "call"
    if calls < _FEWEST_FOR_RATE or elapsed < max(_SHORTEST_FOR_RATE_NS, 1) or calls * 1e9 < 2 * elapsed:
        return f"{count(calls, noun)} in {seconds(elapsed)} take{'s' * (calls == 1)}"
    each_second = calls * 1e9 / elapsed
    scaled = (_rounded(each_second / size) + word for size, _, word in _SCALES if each_second >= size)
    digits = len(str(round(each_second)))
    return f"{next(scaled, f'{round(each_second, min(2 - digits, 0)):,.0f}')} {noun}s a second take"


def _about(share: float, occasion: Occasion) -> str:
    if share < 0.001:
        return "under 0.1%"
    return f"{'more than' if occasion.adds_cpu_time and share < 0.99 else 'about'} {percent(share)}"


def verdict(report: Trace) -> str | None:
    """None if no call has a known cost."""
    occasion: Occasion = report.occasion
    rows = [row for row in report.calls if row.cost_ns is not None and row.slow_cost_ns is not None]
    shares = Shares(report)
    now = shares.now(sum(row.cost_ns or 0 for row in rows))
    slow = shares.slow(sum(row.slow_cost_ns or 0 for row in rows))
    if not rows or now is None or slow is None:
        return None
    whose = "these processes'" if occasion.is_of_several else "this program's"
    sentence = f"{_how_many(rows, report)} {_about(now, occasion)} of {whose} CPU"
    if occasion.is_filtered:
        sentence = f"Of the calls that -e chose, {sentence}"
    in_kernel = sum(row.count if row.kind == "syscall" else row.fell_back or 0 for row in rows)
    calls = sum(row.count for row in rows)
    if 2 * in_kernel > calls:
        sentence += ", and most are syscalls already."
    elif all(row.slow_cost_ns == row.cost_ns for row in rows):
        sentence += "; a slow clocksource would not change that."
    else:
        share = _about(slow, occasion).removeprefix("about ")
        sentence += f"; as {'syscalls they' if calls > 1 else 'a syscall it'} would take {share}."
    return sentence if report.complete else f"{sentence} The count is incomplete: see below."


def caveat(occasion: Occasion) -> str:
    text = "Shares are estimates, from costs measured here. A slow device such as hpet costs more than a syscall."
    if occasion.adds_cpu_time:
        text += " This mode adds CPU time of its own, so they are too low: plain -c gives truer ones."
    return text
