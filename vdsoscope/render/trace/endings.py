"""What a trace ends with in each format, and the lines that close every one."""

import io
import time

from vdsoscope.commands.trace.folded import to_folded
from vdsoscope.commands.trace.request import Request
from vdsoscope.commands.trace.results import (
    COUNTER,
    FILTERED,
    IO_URING,
    RSEQ,
    SYSCALLS,
    SYSCALLS_NOT_WATCHED,
    VSYSCALL_PAGE,
    Trace,
)
from vdsoscope.render import progress
from vdsoscope.render.json import to_json
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.trace.costs import CAVEAT, verdict
from vdsoscope.render.trace.next_steps import after_trace
from vdsoscope.render.trace.rows import BYPASS_MARK
from vdsoscope.render.trace.table import show_counts
from vdsoscope.render.trace.words import headline, outcome, over_limit, times
from vdsoscope.values import count, printable

_STDERR = 2
_LIVE_RATE_SECONDS = 0.4


def _left_out_everywhere(report: Trace) -> set[str]:
    return {each.name for each in report.not_watched if each.pid is None and each.reason != FILTERED}


def _has_syscalls(report: Trace) -> bool:
    return any(row.kind == "syscall" for row in report.calls)


def _routinely_not_watched(report: Trace) -> list[tuple[str, str]]:
    """In short lines, so that a real gap stands out. Only the JSON lists trampolines and what -e left out."""
    left = _left_out_everywhere(report)
    syscalls = "other syscalls" if _has_syscalls(report) else "syscalls"
    kinds = {SYSCALLS: syscalls, IO_URING: "io_uring", VSYSCALL_PAGE: "the vsyscall page"}
    calls = ", ".join(words for name, words in kinds.items() if name in left)
    if SYSCALLS in left:
        calls += " (see --all)"
    reads = {COUNTER: "direct reads of the CPU's counter", RSEQ: "sched_getcpu through rseq"}
    no_calls = ", ".join(words for name, words in reads.items() if name in left)
    return [(label, text) for label, text in (("Not watched: ", calls), ("Untraceable: ", no_calls)) if text]


def _routine_in_one_line(report: Trace, has_costs: bool) -> str:
    left = _left_out_everywhere(report)
    sentences = ["CPU shares are estimates."] if has_costs else []
    if SYSCALLS in left and _has_syscalls(report):
        sentences.append("Add --all to trace the other syscalls too.")
    elif SYSCALLS in left and SYSCALLS_NOT_WATCHED not in report.notes:
        sentences.append("Add --all to trace syscalls too.")
    elif SYSCALLS not in left and VSYSCALL_PAGE in left:
        sentences.append("The vsyscall page was not watched.")
    return " ".join([*sentences, "-v shows more." if sentences else "-v shows what was watched."])


def _show_routine(screen: Screen, report: Trace, has_table: bool) -> None:
    has_costs = has_table and any(row.cost_ns is not None for row in report.calls)
    if screen.is_short:
        screen.line((_routine_in_one_line(report, has_costs), "dim"))
        return
    if has_table:
        screen.line(("Time:        ", "dim"), (times(report), "dim"))
    if has_costs:
        screen.line(("Costs:       ", "dim"), (CAVEAT, "dim"))
    screen.line(("Watched:     ", "dim"), (", ".join(report.watched) or "nothing", "dim"))
    for label, text in _routinely_not_watched(report):
        screen.line((label, "dim"), (text, "dim"))


def show_closing(screen: Screen, report: Trace, has_table: bool = False) -> None:
    for reason in report.why_incomplete:
        screen.line(("Incomplete:  ", "red"), (reason, "yellow"))
    screen.line((headline(report), "bold"))
    if bypassed := sum(row.count for row in report.calls if row.vdso_would_serve):
        mark = f" (marked {BYPASS_MARK})" if has_table else ""
        sentence = f"The vDSO would have served {bypassed:,} of the syscalls{mark} without entering the kernel."
        screen.line((sentence, "yellow"))
    _show_routine(screen, report, has_table)
    for note in report.notes:
        screen.line(("Note:        ", "dim"), note)
    if not report.within_limit and not has_table:  # a table has it above
        screen.line(("Failed:      ", "red"), (over_limit(report), "red"))


def closing_text(report: Trace, descriptor: int | None) -> str:
    """What every run ends by saying, for a file that has no room for it."""
    text = io.StringIO()
    screen = Screen(text, like=descriptor)
    screen.is_short = False  # -v is only for the text format
    show_closing(screen, report)
    return text.getvalue()


def ending(report: Trace, request: Request, descriptor: int, follows_command: bool = False) -> str:
    """Return the text that follows the log on `descriptor`, or the counts if there is no log.

    `follows_command` says that the command's stdout goes to the same place.
    """
    format = request.output.format
    if format in ("json", "perfetto"):
        return "" if request.output.is_log else to_json(report, indent=None if request.output.interval else 2)
    if format == "prometheus":
        from vdsoscope.render.metrics import exposition
        from vdsoscope.render.trace.metrics import trace_metrics

        notes = report.notes if descriptor == _STDERR else ()
        return exposition(trace_metrics(report)) + "".join(f"# Note: {printable(note)}\n" for note in notes)
    if format == "html":
        from vdsoscope.render.trace.page.document import to_html

        return to_html(report)
    if format == "folded":
        comments = closing_text(report, None).splitlines() if descriptor == _STDERR else []
        return to_folded(report) + "".join(f"# {line}\n" for line in comments)
    text = io.StringIO()
    screen = Screen(text, like=descriptor)
    is_read_by_script = request.output.is_log and not screen.width
    if follows_command and not is_read_by_script:
        screen.line()  # the command may have left a line unfinished
    if request.output.is_log:
        _show_outcome(screen, report)
        show_closing(screen, report)
    else:
        _show_whole_count(screen, report, follows_intervals=bool(request.output.interval))
    if descriptor == _STDERR and not is_read_by_script:
        show_next(screen, after_trace(report, request))
    return text.getvalue()


def _show_outcome(screen: Screen, report: Trace) -> None:
    screen.line((f"+++ {outcome(report)} +++", "dim"))


def _answer(report: Trace) -> Cell | None:
    """With a limit, the user asks whether it holds. Otherwise, whether the calls are worth reducing."""
    if not report.within_limit:
        return f"Failed: {over_limit(report)}", "red"
    if report.max_calls is not None:
        return f"Within the limit: {count(report.total, 'call')}, and --max-calls allows {report.max_calls:,}.", "bold"
    sentence = verdict(report)
    return (sentence, "bold") if sentence else None


def _show_whole_count(screen: Screen, report: Trace, follows_intervals: bool) -> None:
    if report.signal:  # a count that a signal cut short must not pass for a whole run's
        _show_outcome(screen, report)
    if follows_intervals:
        screen.line(("--- the whole run ---", "bold"))
    if answer := _answer(report):
        screen.line(answer)
        screen.line()
    show_counts(screen, report, report.occasion.by)
    show_closing(screen, report, has_table=True)


def _show_interval(screen: Screen, part: Trace) -> None:
    remarks = [times(part), *["no calls"] * (not part.calls), *["incomplete"] * (not part.complete)]
    if part.unattributed:
        remarks.append(f"{part.unattributed:,} unattributed")
    screen.line((f"--- interval {part.interval}: {', '.join(remarks)} ---", "bold"))
    show_counts(screen, part, part.occasion.by)


def interval_text(part: Trace, request: Request, descriptor: int) -> str:
    if request.output.format == "json":
        return to_json(part, indent=None)
    text = io.StringIO()
    _show_interval(Screen(text, like=descriptor), part)
    return text.getvalue()


def show_trace(screen: Screen, report: Trace) -> None:
    """An interval's count, or the whole count after the intervals that it holds."""
    for part in report.intervals if report.is_whole else (report,):
        _show_interval(screen, part)
    if report.is_whole:
        _show_whole_count(screen, report, follows_intervals=bool(report.intervals))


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
        if now - self.time < _LIVE_RATE_SECONDS:
            return
        if now - self.start >= 1:
            rate = max(calls - self.calls, 0) / (now - self.time)
            progress.status(f"vdsoscope: {calls:,} calls in {now - self.start:.1f} s, now {rate:,.0f} a second")
        self.time, self.calls = now, calls
