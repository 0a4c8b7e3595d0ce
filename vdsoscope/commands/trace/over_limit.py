"""The message with which a block of `watch()` fails its limit."""

from collections import Counter

from vdsoscope.calls import spell
from vdsoscope.commands.trace.results import CallCount, Trace, caller_name, short_path
from vdsoscope.values import count, printable

_MOST_ROWS = 20


def _file_and_line(row: CallCount) -> str | None:
    if not row.caller or not row.caller.file:
        return None
    return row.caller.file + (f":{row.caller.line}" if row.caller.line else "")


def _table(calls: Counter[tuple[str, str, str | None]]) -> list[str]:
    """Paths are whole, so that an editor or a terminal can open them."""
    heaviest = calls.most_common(_MOST_ROWS)
    rows = [("calls", "call", "caller")]
    rows += [(f"{n:,}", call, f"{name} at {place}" if place else name) for (call, name, place), n in heaviest]
    if rest := calls.total() - sum(n for _, n in heaviest):
        rows.append((f"{rest:,}", "", f"{count(len(calls) - len(heaviest), 'more row')}, listed in `report`"))
    figure_width, call_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    return [f"{figure:>{figure_width}}  {call:<{call_width}}  {caller}" for figure, call, caller in rows]


def failure_message(report: Trace) -> str:
    """It starts with the heaviest caller's file and line, because pytest's summary shows only the first few words."""
    calls: Counter[tuple[str, str, str | None]] = Counter()
    for row in report.calls:
        call = spell(row.function, row.clock) + f" [{row.kind}]" * (row.kind != "vdso")
        calls[call, caller_name(row) or "an unknown caller", _file_and_line(row)] += row.count
    if report.total > (report.max_calls or 0):
        ((_, name, place), most), *_ = calls.most_common(1)
        who = short_path(place) if place else name
        lines = [f"{who} made {most:,} of {count(report.total, 'call')}, and max_calls is {report.max_calls}."]
    else:
        lines = [f"The count is incomplete, so max_calls={report.max_calls} cannot pass."]
    if calls:
        lines += ["", *_table(calls)]
    lines += [f"Incomplete: {reason}" for reason in report.why_incomplete]
    lines += [f"Note: {note}" for note in report.notes]
    return "\n".join(map(printable, lines))
