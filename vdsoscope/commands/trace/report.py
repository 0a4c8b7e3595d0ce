"""Turn the facts of a trace into its report."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Unread
from vdsoscope.calls import CLOCK_FUNCTIONS, UNKNOWN_EXPORT
from vdsoscope.commands.trace import coverage
from vdsoscope.commands.trace.facts import Change, Facts
from vdsoscope.commands.trace.overhead import added_cpu_ns, timing_since
from vdsoscope.commands.trace.results import SYSCALLS_NOT_WATCHED, CallCount, Trace, is_unattributed, nothing_matched
from vdsoscope.commands.trace.rows import event_name, rows_of
from vdsoscope.engine.handler import End
from vdsoscope.engine.names import FUNCTION_NAMES
from vdsoscope.values import count

_UNKNOWN_OPCODES = {
    Unread.POLLED: "the kernel's polling thread took it from the ring before it could be read",
    Unread.POLLED_AND_MIXED: "a polling thread took it from a ring of mixed sizes; a 128-byte entry counts as two",
    Unread.TOO_NEW: "its ring uses a setup flag or an opcode that is newer than this vdsoscope",
    Unread.NOT_DESCRIBED: "its ring's io_uring_setup call was not seen, and the kernel's fdinfo did not list it",
    Unread.WHICH_RING: "its ring was named by a registered index that could not be matched to a ring",
    Unread.NO_ACCESS: "its ring's memory could not be read",
    Unread.CHANGED: "its queue changed between being read and being submitted, as when threads share a ring",
}
_FEW_UNATTRIBUTED = 0.02  # of the calls; the start of an attach explains so many


def _has_unjudged_reads(facts: Facts) -> bool:
    return any(
        key.kind == protocol.Kind.SYSCALL and key.abi in facts.unobserved_abis and event_name(key) in CLOCK_FUNCTIONS
        for key in (change.key for change in facts.totals.whole())
    )


def _note_on_unattributed(report: Trace, attaches: bool) -> str:
    not_found = sum(row.count for row in report.calls if is_unattributed(row))
    verb = "is" if report.unattributed == 1 else "are"
    calls = f"{report.unattributed:,} of the {count(report.total, 'call')}"
    sentences = [f"{calls} {verb} unattributed: counted, but with no known caller."]
    if attaches and 0 < not_found <= _FEW_UNATTRIBUTED * report.total:
        sentences.append("That is normal just after an attach.")
    elif not_found:
        if attaches:
            sentences.append("This happens just after an attach, in very short-lived processes and in coroutines.")
        sentences.append("A stack may be unreadable, or there may be too many different stacks to store.")
    if not_found < report.unattributed:
        sentences.append("Callers are not recorded for vsyscalls or io_uring operations.")
    return " ".join(sentences)


def _notes_on_filter(facts: Facts, done: protocol.DoneMessage, total: int) -> Iterator[str]:
    observation = facts.request.observation
    left_out = [name for number, name in enumerate(FUNCTION_NAMES) if done.left_out >> number & 1]
    sentences = []
    if total == 0 and facts.hooked():
        sentences.append(nothing_matched(facts.request.occasion().filter))
    if left_out:
        sentences.append(f"The filter left out some calls of {', '.join(left_out)}.")
    if sentences and observation.selection.has_part_of("wall"):
        sentences.append("A program can read the date in several ways, and -e wall counts them all.")
    if sentences:
        yield " ".join(sentences)


def _notes(facts: Facts, done: protocol.DoneMessage, report: Trace) -> Iterator[str]:
    total = report.total
    request, observation, output = facts.request, facts.request.observation, facts.request.output
    yield from request.warnings
    for wording, (first, *others) in facts.left_behind.items():
        more = f" and {len(others):,} more" if others else ""
        yield f"{first.program} (pid {first.pid}){more}: {wording.reason}"
    if observation.asks_for_all and not observation.all:
        yield "-e names calls outside the vDSO, which implies --all. The program was stopped at every syscall."
    if observation.only:
        yield from _notes_on_filter(facts, done, total)
    filter_may_be_cause = observation.only and (done.left_out or not request.counts_every_function)
    if (
        total == 0
        and facts.session.used_plans
        and not (facts.problems or observation.everything or filter_may_be_cause)
    ):
        yield SYSCALLS_NOT_WATCHED
    for name, reason in facts.left_alone():
        if reason == UNKNOWN_EXPORT:
            yield f"The vDSO also has {name}, which is not watched: it is {reason}."
    if done.logged_coarse_times and (output.format != "text" or output.stamps or output.durations):
        yield (
            "Calls that do not read the CPU's counter, or that fell back, have timestamps from the coarse clock and "
            "no duration. Reading a precise clock there could fault or enter the kernel."
        )
    for unread in sorted({change.key.unread for change in facts.totals.whole()} - {Unread.NONE}):
        yield f"An io_uring opcode is unknown because {_UNKNOWN_OPCODES[Unread(unread)]}."
    if report.unattributed:
        yield _note_on_unattributed(report, request.target.attaches)
    if observation.unwinds:
        yield from facts.session.callers.notes()
    if total and "caller" in observation.by:
        for pattern in facts.session.callers.unused_skips():
            yield (
                f"--skip {shlex.quote(pattern)} matched no caller. A pattern must match the whole name of a function, "
                "a file or a library. Use * as a wildcard."
            )
    if _has_unjudged_reads(facts):
        yield (
            "vdsoscope could not find out which of these syscalls the vDSO would have served, so none is marked. "
            "'vdsoscope verify' says why."
        )
    if observation.no_vdso:
        yield "The vDSO was hidden, so these are real syscalls. Some programs break without a vDSO."
        yield (
            "Do not use this run for timing. Each syscall stops twice for ptrace, which costs far more than a slow "
            "clocksource would. 'vdsoscope bench' measures the syscall itself."
        )
    elif observation.everything and output.times_calls:
        yield "A syscall's time includes its stops for ptrace, which cost far more than a quick syscall."


def _tracing_cpu_ns(facts: Facts, rows: list[CallCount], times: protocol.IntervalMessage) -> int | None:
    observation = facts.request.observation
    walks = sum(row.count for row in rows if row.kind == "vdso") if observation.unwinds else 0
    return added_cpu_ns(times, walks, observation.stacks, facts.costs.fine_read_ns())


def _report(facts: Facts, changes: Iterable[Change], times: protocol.IntervalMessage, logged: int = 0) -> Trace:
    """Make the report as if the trace were still going on. `make_report` adds how it ended."""
    rows = rows_of(facts, changes)
    total = sum(row.count for row in rows)
    lost = max(total - logged, 0) if facts.request.output.is_log else 0
    return Trace(
        calls=tuple(rows),
        lost=lost,
        watched=coverage.watched(facts),
        not_watched=coverage.not_watched(facts),
        exit_status=0,
        signal=None,
        detached=False,
        total=total,
        strace_would_see=sum(row.count if row.kind == "syscall" else row.fell_back or 0 for row in rows),
        notes=(),
        gaps=coverage.gaps_of(facts, rows, lost, bool(times.has_unwatched_time)),
        fallbacks_known=all(row.fell_back is not None for row in rows),
        elapsed_ns=times.elapsed_ns,
        cpu_ns=times.cpu_ns if times.knows_cpu else None,
        tracing_cpu_ns=_tracing_cpu_ns(facts, rows, times),
        occasion=facts.request.occasion(),
    )


def report_of_interval(facts: Facts, times: protocol.IntervalMessage) -> Trace:
    """Close the current interval, and return its report."""
    before = facts.totals.last_times
    spent = protocol.IntervalMessage(
        elapsed_ns=times.elapsed_ns - before.elapsed_ns,
        cpu_ns=times.cpu_ns - before.cpu_ns,
        knows_cpu=times.knows_cpu,
        has_unwatched_time=times.has_unwatched_time,
        timing=timing_since(times.timing, before.timing),
    )
    report = _report(facts, facts.totals.close_interval(times), spent)
    facts.forget_unused_names()
    return replace(report, interval=facts.totals.intervals)


def report_so_far(facts: Facts, times: protocol.IntervalMessage) -> Trace:
    return _report(facts, facts.totals.whole(), times)


def make_report(facts: Facts, end: End) -> Trace:
    done = end.done
    report = _report(facts, facts.totals.whole(), done.times, done.records_written)
    gaps_for_limit = () if facts.request.observation.max_calls is None else coverage.gaps_for_a_limit(facts, done)
    readings = facts.history.ending_with(done.times.elapsed_ns, report.total)
    return replace(
        report,
        occasion=report.occasion._replace(wall_ns=facts.session.start.wall_ns, readings=readings),
        exit_status=end.exit_status,
        signal=end.signal,
        detached=not done.command_has_ended if facts.request.target.has_one_root else bool(done.has_detached),
        notes=tuple(_notes(facts, done, report)),
        max_calls=facts.request.observation.max_calls,
        gaps=(*report.gaps, *gaps_for_limit),
    )
