"""What a trace's calls cost, as shares of the CPU time and in a sentence."""

import enum
from collections.abc import Sequence

from vdsoscope.calls import CLOCK_FUNCTIONS
from vdsoscope.commands.trace.results import CallCount, Occasion, Trace
from vdsoscope.render.trace.rows import has_several_programs
from vdsoscope.values import count

SLOW_TITLE = "CPU if slow clock"
CAVEAT = (
    f'CPU shares are estimates, based on what each call costs on this machine. "{SLOW_TITLE}" assumes that a slow '
    "clocksource turns every high-resolution clock read into a syscall. Reading a device such as hpet costs even more."
)

_SCALES = ((1e9, "G", " billion"), (1e6, "M", " million"))
_SHORTEST_FOR_RATE_NS = 10**8
_FEWEST_FOR_RATE = 100
_LEAST_TO_GAIN, _LEAST_WORTH_REDUCING = 0.01, 0.05  # shares of the CPU time
_LEAST_SHOWN = 0.001  # a smaller share gets no figure
_NEGLIGIBLE_LOAD = 0.001  # of one core
_DEAR_CALL_NS = 10_000  # a generous price for a call that has no estimate, such as a getrandom of some kilobytes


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
    if share < _LEAST_SHOWN:
        return "<0.1%"
    return f"{100 * share:.1f}%" if share < 0.0995 else f"{100 * share:.0f}%"


def cpu_time_for_shares(report: Trace) -> int | None:
    """The CPU time of which every share is a part, without what the tracing has added. None if it is not known."""
    if not report.cpu_ns or report.tracing_cpu_ns is None:
        return None
    # An estimate can come out above what was observed, but the calls cannot take more than all of it.
    return max(report.cpu_ns - report.tracing_cpu_ns, _cost_of(report))


class Shares:
    """Of the CPU time: as it was, and as it would be with the same work on a slow clocksource."""

    def __init__(self, report: Trace) -> None:
        added = sum(row.slow_cost_ns - (row.cost_ns or 0) for row in report.calls if row.slow_cost_ns is not None)
        self._now = cpu_time_for_shares(report)
        self._slow = self._now and self._now + added

    def now(self, cost_ns: int | None) -> float | None:
        return cost_ns / self._now if cost_ns is not None and self._now else None

    def slow(self, slow_cost_ns: int | None) -> float | None:
        return slow_cost_ns / self._slow if slow_cost_ns is not None and self._slow else None


def _how_many(rows: Sequence[CallCount], report: Trace) -> str:
    calls, elapsed = sum(row.count for row in rows), report.elapsed_ns or 0
    noun = "clock read" if all(row.function in CLOCK_FUNCTIONS for row in rows) else "call"
    if calls < _FEWEST_FOR_RATE or elapsed < max(_SHORTEST_FOR_RATE_NS, 1) or calls * 1e9 < 2 * elapsed:
        return count(calls, noun)
    each_second = calls * 1e9 / elapsed
    scaled = (_rounded(each_second / size) + word for size, _, word in _SCALES if each_second >= size)
    digits = len(str(round(each_second)))
    return f"{next(scaled, f'{round(each_second, min(2 - digits, 0)):,.0f}')} {noun}s a second"


def _about(share: float) -> str:
    return "under 0.1%" if share < _LEAST_SHOWN else f"about {percent(share)}"


class Gain(enum.Enum):
    """What making fewer calls would save. Each value starts a verdict."""

    NOTHING = "Nothing to gain"
    LITTLE = "Little to gain"
    MUCH = "Worth reducing"
    UNKNOWN = "The gain is unknown"


def _cost_of(report: Trace) -> int:
    return sum(row.cost_ns or 0 for row in report.calls)


def _calls_without_cost(report: Trace) -> int:
    return sum(row.count for row in report.calls if row.cost_ns is None)


def _is_negligible(cost_ns: int, report: Trace) -> bool:
    return cost_ns < _NEGLIGIBLE_LOAD * (report.elapsed_ns or 0)


def _gain_from(cost_ns: int, share: float, report: Trace) -> Gain:
    if share < _LEAST_TO_GAIN:
        return Gain.NOTHING
    return Gain.LITTLE if share < _LEAST_WORTH_REDUCING or _is_negligible(cost_ns, report) else Gain.MUCH


def gain_of(report: Trace) -> Gain:
    """Calls that were missed or have no estimate can only add to the cost, so they leave a large share large."""
    cpu_ns, others = cpu_time_for_shares(report), _calls_without_cost(report)
    if not cpu_ns or others == report.total:
        return Gain.UNKNOWN
    least = _cost_of(report)
    most = least + others * _DEAR_CALL_NS
    if _gain_from(least, least / cpu_ns, report) is Gain.MUCH:
        return Gain.MUCH
    at_most = _gain_from(most, most / cpu_ns, report)
    return at_most if report.complete and at_most is not Gain.MUCH else Gain.UNKNOWN


def _what_calls_take(report: Trace) -> str:
    occasion: Occasion = report.occasion
    rows = [row for row in report.calls if row.cost_ns is not None and row.slow_cost_ns is not None]
    shares = Shares(report)
    now = shares.now(sum(row.cost_ns or 0 for row in rows))
    slow = shares.slow(sum(row.slow_cost_ns or 0 for row in rows))
    if rows and report.cpu_ns and report.tracing_cpu_ns is None:
        return "tracing added too much CPU time for an estimate. Use -c alone to get one."
    if not rows or now is None or slow is None:
        return "the CPU time of these calls could not be estimated."
    are_several = occasion.is_of_several or has_several_programs(report)
    who, whose = ("these processes spend", "their") if are_several else ("this program spends", "its")
    sentence = f"{who} {_about(now)} of {whose} CPU time on {_how_many(rows, report)}"
    if occasion.filter:
        sentence = f"counting only the calls that match -e, {sentence}"
    in_kernel = sum(row.count if row.kind == "syscall" else row.fell_back or 0 for row in rows)
    calls = sum(row.count for row in rows)
    if 2 * in_kernel > calls:
        sentence += ". Most of them are already syscalls."
    elif all(row.slow_cost_ns == row.cost_ns for row in rows):
        sentence += ". A slow clocksource would not change that."
    elif slow < _LEAST_SHOWN:
        sentence += "."
    else:
        sentence += f". If the clocksource became slow, that share would be {percent(slow)} or more."
    if now >= _LEAST_WORTH_REDUCING and _is_negligible(_cost_of(report), report):
        sentence += " But the program was mostly idle, so the calls use under 0.1% of one core."
    if others := _calls_without_cost(report):
        sentence += f" There is no estimate for {count(others, 'other call')}."
    return sentence


def verdict(report: Trace) -> str | None:
    """The first line of a count or a page: whether there is anything to gain, and why. None if there were no calls."""
    if not report.total:
        return None
    sentence = f"{gain_of(report).value}: {_what_calls_take(report)}"
    return sentence if report.complete else f"{sentence} The count is incomplete: see below."
