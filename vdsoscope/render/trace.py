"""The table of `trace -c`, and the lines that close every trace."""

import io
import os
import signal
import time
from dataclasses import replace

from vdsoscope.commands.trace.folded import to_folded
from vdsoscope.commands.trace.request import Request
from vdsoscope.commands.trace.results import COUNTER, IO_URING, RSEQ, SYSCALLS, VSYSCALL_PAGE, CallCount, Trace
from vdsoscope.render import progress
from vdsoscope.render.json import to_json
from vdsoscope.render.screen import Cell, Screen

_BYPASS_MARK = "*"
_STDERR = 2


def _call(row: CallCount) -> str:
    text = " ".join(filter(None, (row.function, row.clock, f"[{row.kind}]" * (row.kind != "vdso"))))
    return text + _BYPASS_MARK if row.vdso_would_serve else text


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
    left = {each.name for each in report.not_watched if each.pid is None}
    words = {SYSCALLS: "syscalls", IO_URING: "io_uring", VSYSCALL_PAGE: "vsyscall"}
    if SYSCALLS in left and any(row.kind == "syscall" for row in report.calls):
        words[SYSCALLS] = "other syscalls"
    calls = ", ".join(word for name, word in words.items() if name in left)
    if SYSCALLS in left:
        calls += " (see --all)"
    no_calls = ", ".join(word for name, word in {COUNTER: "counter reads", RSEQ: "rseq"}.items() if name in left)
    return "; ".join(filter(None, (calls, no_calls)))


def _show_end_of_log(screen: Screen, report: Trace) -> None:
    if report.detached:
        ending = "detached"
    elif report.signal:
        ending = f"killed by {_signal_name(report.signal)}"
    else:
        ending = f"exited with {report.exit_status}"
    screen.line((f"+++ {ending} +++", "dim"))


def show_closing(screen: Screen, report: Trace, follows_table: bool = False) -> None:
    for reason in report.why_incomplete:
        screen.line(("Incomplete:  ", "red"), (reason, "yellow"))
    screen.line((_headline(report), "bold"))
    if bypassed := sum(row.count for row in report.calls if row.vdso_would_serve):
        mark = f" ({_BYPASS_MARK})" if follows_table else ""
        screen.line((f"The vDSO would have served {bypassed:,} of the syscalls{mark}, without the kernel.", "yellow"))
    screen.line(("Watched:     ", "dim"), (", ".join(report.watched) or "nothing", "dim"))
    screen.line(("Not watched: ", "dim"), (_routinely_not_watched(report), "dim"))
    for note in report.notes:
        screen.line(("Note:        ", "dim"), note)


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
        return "" if request.log else to_json(report)
    if format == "folded":
        comments = closing_text(report, None).splitlines() if descriptor == _STDERR else []
        return to_folded(report) + "".join(f"# {line}\n" for line in comments)
    text = io.StringIO()
    screen = Screen(text, like=descriptor)
    if request.log:
        _show_end_of_log(screen, report)
    else:
        show_counts(screen, report, request.by)
    show_closing(screen, report, follows_table=not request.log)
    return text.getvalue()


def remark(text: str) -> str:
    """A line of vdsoscope's own, for stderr."""
    lines = io.StringIO()
    Screen(lines, like=_STDERR).line("vdsoscope: ", text)
    return lines.getvalue()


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
