"""The table of `trace -c`, and the lines that close every trace."""

import os
import signal
from collections import Counter
from dataclasses import replace

from vdsoscope.calls import spell
from vdsoscope.cli.render import Cell, Screen, count
from vdsoscope.commands.trace.results import CallCount, NotWatched, Trace
from vdsoscope.values import printable

_MOST_NAMED = 8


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


def folded(report: Trace) -> str:
    """For flame-graph tools: frames, outermost first, and a count."""
    totals: Counter[str] = Counter()
    for row in report.calls:
        owner = [f"{row.program or 'process'}-{row.tid or row.pid}"] if row.pid else []
        leaf = spell(row.function, row.clock) + f"_[{row.kind}]" * (row.kind != "vdso")
        totals[";".join(printable(frame).replace(";", ",") for frame in (*owner, *(row.stack or ()), leaf))] += (
            row.count
        )
    return "".join(f"{stack} {calls}\n" for stack, calls in sorted(totals.items()))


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
