"""The table of `trace -c`, and the lines that close every trace."""

import io
import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from vdsoscope.commands.trace.folded import to_folded
from vdsoscope.commands.trace.request import GROUPINGS, Request
from vdsoscope.commands.trace.results import (
    COUNTER,
    FILTERED,
    IO_URING,
    RSEQ,
    SYSCALLS,
    VSYSCALL_PAGE,
    CallCount,
    Trace,
)
from vdsoscope.render import progress
from vdsoscope.render.json import to_json
from vdsoscope.render.screen import Cell, Screen, count
from vdsoscope.render.trace_costs import Shares, caveat, percent, rate, seconds, verdict

_BYPASS_MARK = "*"
_STDERR = 2


def _call(row: CallCount) -> str:
    text = " ".join(filter(None, (row.function, row.clock, f"[{row.kind}]" * (row.kind != "vdso"))))
    return text + _BYPASS_MARK if row.vdso_would_serve else text


def _process(row: CallCount) -> str:
    return f"{row.pid} {row.program or ''}" if row.pid else "unknown"


def _thread(row: CallCount) -> str:
    return f"{row.tid} {row.thread or row.program or ''}" if row.tid else "unknown"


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


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def _merged_rows(report: Trace) -> list[CallCount]:
    """One source line can be several calls."""
    alike: dict[object, CallCount] = {}
    for row in report.calls:
        key = (_call(row), _place(row), row.pid, row.tid)
        if first := alike.get(key):
            row = replace(
                first,
                count=first.count + row.count,
                fell_back=_sum(first.fell_back, row.fell_back),
                cost_ns=_sum(first.cost_ns, row.cost_ns),
                slow_cost_ns=_sum(first.slow_cost_ns, row.slow_cost_ns),
            )
        alike[key] = row
    return sorted(alike.values(), key=lambda row: -row.count)


def _fitted(rows: list[list[Cell]], titles: list[str], width: int | None) -> tuple[list[list[Cell]], list[str]]:
    """Only the last column wraps, so on a narrow terminal all that follow the figures become one."""
    figures = sum(title.startswith(">") for title in titles)
    texts = [[cell if isinstance(cell, str) else cell[0] for cell in row] for row in rows]
    needed = sum(max(map(len, column)) + 2 for column in zip(titles, *texts, strict=True)) - 2
    if not width or needed <= width or len(titles) == figures + 1:
        return rows, titles
    joined = [[*row[:figures], ", ".join(text[figures:])] for row, text in zip(rows, texts, strict=True)]
    return joined, [*titles[:figures], ", ".join(titles[figures:])]


def show_counts(screen: Screen, report: Trace, by: Sequence[str]) -> None:
    shares = Shares(report)
    columns: dict[str, Callable[[CallCount], Cell]] = {
        ">calls": lambda row: f"{row.count:,}",
        ">per s": lambda row: rate(row.count, report),
        ">CPU": lambda row: percent(shares.now(row.cost_ns)),
        ">if slow": lambda row: percent(shares.slow(row.slow_cost_ns)),
        ">strace sees": _seen,
        "process": _process,
        "thread": _thread,
        "function": lambda row: (_call(row), "cyan"),
        "caller": _place,
    }
    shown = {title: cell for title, cell in columns.items() if title in by or title not in GROUPINGS}
    if rows := [[cell(row) for cell in shown.values()] for row in _merged_rows(report)]:
        screen.table(*_fitted(rows, list(shown), screen.width))
        screen.line()


def _times(report: Trace) -> str:
    cpu = "CPU time unknown" if report.cpu_ns is None else f"{seconds(report.cpu_ns)} of CPU"
    return f"{seconds(report.elapsed_ns or 0)} elapsed, {cpu}"


def over_limit(report: Trace) -> str:
    if report.total > (report.max_calls or 0):
        calls = count(report.total, "call")
        return f"{calls}: more than --max-calls {report.max_calls}. '--by caller' shows who makes them."
    return f"--max-calls {report.max_calls} cannot pass on an incomplete count."


def _headline(report: Trace) -> str:
    if not report.total:
        return "No calls were seen." if report.watched else "Nothing was watched, so there are no counts."
    these = "this 1 call" if report.total == 1 else f"these {report.total:,} calls"
    if report.fallbacks_known:
        return f"strace would have shown {report.strace_would_see:,} of {these}."
    if report.strace_would_see:
        return f"strace would have shown at least {report.strace_would_see:,} of {these}."
    return f"How many of {these} strace would have shown is unknown."


def _routinely_not_watched(report: Trace) -> str:
    """In one short line, so that a real gap stands out. Only the JSON lists trampolines and what -e left out."""
    left = {each.name for each in report.not_watched if each.pid is None and each.reason != FILTERED}
    words = {SYSCALLS: "syscalls", IO_URING: "io_uring", VSYSCALL_PAGE: "vsyscall"}
    if SYSCALLS in left and any(row.kind == "syscall" for row in report.calls):
        words[SYSCALLS] = "other syscalls"
    calls = ", ".join(word for name, word in words.items() if name in left)
    if SYSCALLS in left:
        calls += " (see --all)"
    no_calls = ", ".join(word for name, word in {COUNTER: "counter reads", RSEQ: "rseq"}.items() if name in left)
    return "; ".join(filter(None, (calls, no_calls)))


def _show_end_of_log(screen: Screen, report: Trace, request: Request) -> None:
    if report.detached:
        ending = "detached"
    elif not request.has_one_root:
        ending = "every process has ended"
    elif report.signal:
        ending = f"killed by {_signal_name(report.signal)}"
    else:
        ending = f"exited with {report.exit_status}"
    screen.line((f"+++ {ending} +++", "dim"))


def show_closing(screen: Screen, report: Trace, table_of: Request | None = None) -> None:
    """`table_of` is the request, if these lines follow its table."""
    for reason in report.why_incomplete:
        screen.line(("Incomplete:  ", "red"), (reason, "yellow"))
    screen.line((_headline(report), "bold"))
    if bypassed := sum(row.count for row in report.calls if row.vdso_would_serve):
        mark = f" ({_BYPASS_MARK})" if table_of else ""
        screen.line((f"The vDSO would have served {bypassed:,} of the syscalls{mark}, without the kernel.", "yellow"))
    if table_of:
        screen.line(("Time:        ", "dim"), (_times(report), "dim"))
    if table_of and any(row.cost_ns is not None for row in report.calls):
        screen.line(("Costs:       ", "dim"), (caveat(table_of), "dim"))
    screen.line(("Watched:     ", "dim"), (", ".join(report.watched) or "nothing", "dim"))
    screen.line(("Not watched: ", "dim"), (_routinely_not_watched(report), "dim"))
    for note in report.notes:
        screen.line(("Note:        ", "dim"), note)
    if not report.within_limit:
        screen.line(("Failed:      ", "red"), (over_limit(report), "red"))


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number < 32 else f"signal {number}"


def closing_text(report: Trace, descriptor: int | None) -> str:
    """What every run ends by saying, for a file that has no room for it."""
    text = io.StringIO()
    show_closing(Screen(text, like=descriptor), report)
    return text.getvalue()


def ending(report: Trace, request: Request, format: str, descriptor: int) -> str:
    """What follows the log on `descriptor`, or stands in its place."""
    if format in ("json", "perfetto"):
        return "" if request.log else to_json(report, indent=None if request.interval else 2)
    if format == "prometheus":
        from vdsoscope.render.metrics import exposition
        from vdsoscope.render.trace_metrics import trace_metrics

        return exposition(trace_metrics(report))
    if format == "folded":
        comments = closing_text(report, None).splitlines() if descriptor == _STDERR else []
        return to_folded(report) + "".join(f"# {line}\n" for line in comments)
    text = io.StringIO()
    screen = Screen(text, like=descriptor)
    if request.log:
        _show_end_of_log(screen, report, request)
        show_closing(screen, report)
        return text.getvalue()
    if request.interval:
        screen.line(("--- the whole ---", "bold"))
    if sentence := verdict(report, request):
        screen.line((sentence, "bold"))
        screen.line()
    show_counts(screen, report, request.by)
    show_closing(screen, report, request)
    return text.getvalue()


def interval_text(part: Trace, request: Request, format: str, descriptor: int) -> str:
    if format == "json":
        return to_json(part, indent=None)
    text = io.StringIO()
    screen = Screen(text, like=descriptor)
    remarks = [_times(part), *["no calls"] * (not part.calls), *["incomplete"] * (not part.complete)]
    screen.line((f"--- interval {part.interval}: {', '.join(remarks)} ---", "bold"))
    show_counts(screen, part, request.by)
    return text.getvalue()


def remark(text: str) -> str:
    """A line of vdsoscope's own, for stderr."""
    lines = io.StringIO()
    Screen(lines, like=_STDERR).line("vdsoscope: ", text)
    return lines.getvalue()


class LiveRate:
    """The line that a long count shows on a terminal."""

    def __init__(self) -> None:
        self.calls = 0
        self.begin()

    def begin(self) -> None:
        self.start = self.time = time.monotonic()

    def show(self, calls: int) -> None:
        now = time.monotonic()
        if now - self.start >= 1:
            rate = max(calls - self.calls, 0) / (now - self.time)
            progress.status(f"vdsoscope: {calls:,} calls in {now - self.start:.0f} s, now {rate:,.0f} a second")
        self.time, self.calls = now, calls
