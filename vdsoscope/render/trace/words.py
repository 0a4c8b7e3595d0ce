"""How a trace went, in the words of both the text and the page."""

import signal

from vdsoscope.commands.trace.results import Trace
from vdsoscope.render.trace.costs import seconds
from vdsoscope.values import count


def times(report: Trace) -> str:
    cpu = "CPU time unknown" if report.cpu_ns is None else f"{seconds(report.cpu_ns)} of CPU"
    return f"{seconds(report.elapsed_ns or 0)} elapsed, {cpu}"


def over_limit(report: Trace) -> str:
    if report.total > (report.max_calls or 0):
        calls = count(report.total, "call")
        remedy = "" if any(row.caller for row in report.calls) else " '--by caller' shows who makes them."
        return f"{calls}, but --max-calls allows {report.max_calls:,}.{remedy}"
    return f"--max-calls {report.max_calls} cannot pass on an incomplete count."


def headline(report: Trace) -> str:
    if not report.total:
        return "No calls were seen." if report.watched else "Nothing was watched, so there are no counts."
    these = "this 1 call" if report.total == 1 else f"these {report.total:,} calls"
    if report.fallbacks_known and report.total == 1:
        return f"strace would {'have' if report.strace_would_see else 'not have'} shown this call."
    if report.fallbacks_known and not report.strace_would_see:
        return f"strace would have shown none of {these}."
    if report.fallbacks_known:
        return f"strace would have shown {report.strace_would_see:,} of {these}."
    if report.strace_would_see:
        return f"strace would have shown at least {report.strace_would_see:,} of {these}."
    return f"It is not known how many of {these} strace would have shown."


def outcome(report: Trace) -> str:
    if report.detached:
        return "detached"
    if not report.occasion.has_one_root:
        return "every process has ended"
    return f"killed by {_signal_name(report.signal)}" if report.signal else f"exited with {report.exit_status}"


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number < 32 else f"signal {number}"
