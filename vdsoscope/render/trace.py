"""The table of `trace -c`, and the lines that close every trace."""

import io
import os
import signal
import time
from dataclasses import replace

from vdsoscope.commands.trace.folded import to_folded
from vdsoscope.commands.trace.request import Request
from vdsoscope.commands.trace.results import CallCount, NotWatched, Trace
from vdsoscope.render import progress
from vdsoscope.render.json import to_json
from vdsoscope.render.screen import Cell, Screen, count

_MOST_NAMED = 8
_STDERR = 2


def _call(row: CallCount) -> str:
    return " ".join(filter(None, (row.function, row.clock, f"[{row.kind}]" * (row.kind != "vdso"))))


def _owner(row: CallCount, by: str) -> str:
    number = row.tid if by == "thread" else row.pid
    return f"{number} {row.program or ''}" if number else "unknown"


def _seen(row: CallCount) -> Cell:
    seen = row.count if row.kind == "syscall" else row.fell_back
    return ("?", "yellow") if seen is None else (f"{seen:,}", "yellow" if seen else "dim")


def _place(row: CallCount) -> str:
    caller = row.caller
    if not caller:
        return "no stack is taken of this kind"
    if caller.file:
        return f"{caller} at {os.path.basename(caller.file)}:{caller.line}"
    return (
        f"{caller} in {os.path.basename(caller.object)}+{caller.address:#x}"
        if caller.symbol and caller.object
        else str(caller)
    )


def show_counts(screen: Screen, report: Trace, by: str | None) -> None:
    alike: dict[object, CallCount] = {}  # one source line can be several calls
    for row in report.calls:
        key = (_call(row), _place(row)) if by == "caller" else row
        if first := alike.get(key):
            fell_back = None if first.fell_back is None else first.fell_back + (row.fell_back or 0)
            row = replace(first, count=first.count + row.count, fell_back=fell_back)
        alike[key] = row
    rows: list[tuple[Cell, ...]] = []
    for row in sorted(alike.values(), key=lambda row: -row.count):
        call: Cell = (_call(row), "cyan")
        last = [call, _place(row)] if by == "caller" else [_owner(row, by), call] if by else [call]
        rows.append((f"{row.count:,}", _seen(row), *last))
    if rows:
        titles = ["function", by] if by == "caller" else [by, "function"] if by else ["function"]
        screen.table(rows, (">calls", ">strace sees", *titles))
        screen.line()


def show_closing(screen: Screen, report: Trace, logged: bool) -> None:
    if logged and not report.detached:
        ending = f"killed by {_signal_name(report.signal)}" if report.signal else f"exited with {report.exit_status}"
        screen.line((f"+++ {ending} +++", "dim"))
    elif logged:
        screen.line(("+++ detached +++", "dim"))
    if report.watched:
        these = "this 1 call" if report.total == 1 else f"these {report.total:,} calls"
        headline = f"strace would have shown {report.strace_would_see:,} of {these}"
        lost = f"{count(report.lost, 'event')} lost"
        screen.line((f"{headline}; {lost}.", "red" if report.lost else "bold"))
    else:
        screen.line(("No vDSO function was watched, so no count of them means anything; 0 events lost.", "red"))
    screen.line(("Watched:     ", "dim"), (", ".join(report.watched) or "nothing", "dim"))
    general = [each.name for each in report.not_watched if each.pid is None]
    screen.line(("Not watched: ", "dim"), (", ".join(general), "dim"))
    alike: dict[str, list[NotWatched]] = {}
    for each in report.not_watched:
        if each.pid is not None:
            alike.setdefault(each.reason, []).append(each)
    for reason, members in alike.items():
        names = ", ".join(f"{each.name} (pid {each.pid})" for each in members[:_MOST_NAMED])
        more = f" and {len(members) - _MOST_NAMED:,} more" * (len(members) > _MOST_NAMED)
        screen.line(" " * 13, (f"{names}{more}: {reason}", "yellow"))
    for note in report.notes:
        screen.line(("Note:        ", "dim"), (note, "dim"))


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number < 32 else f"signal {number}"


def closing_text(report: Trace, descriptor: int | None) -> str:
    """What every run ends by saying, for a file that has no room for it."""
    text = io.StringIO()
    show_closing(Screen(text, like=descriptor), report, logged=False)
    return text.getvalue()


def ending(report: Trace, request: Request, format: str, descriptor: int) -> str:
    """What follows the log on `descriptor`, or stands in its place."""
    if format in ("json", "perfetto"):
        return "" if request.log else to_json(report)
    if format == "folded":
        comments = closing_text(report, None).splitlines() if descriptor == _STDERR else []
        return to_folded(report) + "".join(f"# {line}\n" for line in comments)
    text = io.StringIO()
    screen = Screen(text, like=descriptor)
    if not request.log:
        show_counts(screen, report, request.by)
    show_closing(screen, report, logged=bool(request.log))
    return text.getvalue()


class LiveRate:
    """The line that a long count shows on a terminal."""

    def __init__(self) -> None:
        self.start = self.time = time.monotonic()
        self.calls = 0

    def show(self, calls: int) -> None:
        now = time.monotonic()
        if now - self.start >= 1:
            rate = max(calls - self.calls, 0) / (now - self.time)
            progress.status(f"vdsoscope: {calls:,} calls in {now - self.start:.0f} s, now {rate:,.0f} a second")
        self.time, self.calls = now, calls
