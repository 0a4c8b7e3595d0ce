"""The text of `top`. The live table shows the same cells."""

from collections.abc import Iterator

from vdsoscope.commands.top.results import CommandShare, FunctionShare, ProcessShare, Top
from vdsoscope.gates import gap_sentences
from vdsoscope.render.next_steps import Step, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.values import count

HEADER = (">pid", "command", ">ms/s", ">CPU", ">vDSO", ">fallback", ">samples", "functions")
LEGEND = (
    "ms/s is the milliseconds spent in vDSO calls each second. CPU is that time as a share of the process's CPU time. "
    "The next two columns split it into the vDSO's own code and the syscalls that it falls back to. "
    "samples is the process's total."
)
_FEW_SAMPLES = 100  # below this a share may be off by ten points
_NOTABLE_FALLBACK = 0.05
_MOST_NAMED = 3
_SCOPES = {"machine": "the machine", "user": "your processes", "pids": "the chosen processes"}

Row = ProcessShare | CommandShare


def percent(share: float | None) -> str:
    if share is None:
        return "?"
    if share == 0:
        return "0%"
    return "<0.1%" if share < 0.0005 else f"{share:.1%}"


def rows_of(result: Top) -> list[Row]:
    """Ended processes of one name share a row."""
    groups = [row for row in result.ended if row.processes > 1]
    grouped = {row.command for row in groups}
    single = [row for row in result.processes if not (row.ended and row.samples and row.command in grouped)]
    rows: list[Row] = [*single, *groups]
    return sorted(rows, key=lambda row: -(row.hidden_ns or 0))


def _is_idle(row: Row) -> bool:
    """A process that could not be measured is not idle."""
    return row.hidden_ns == 0


def rows_to_show(result: Top, is_short: bool) -> tuple[list[Row], str]:
    """Return the rows, and a sentence about the idle ones that were left out, which is empty if there are none."""
    rows = rows_of(result)
    idle = sum(row.processes if isinstance(row, CommandShare) else 1 for row in rows if _is_idle(row))
    if not (is_short and idle):
        return rows, ""
    verb, them = ("is", "it") if idle == 1 else ("are", "them")
    left_out = f"{count(idle, 'process')} with no samples in vDSO calls {verb} not shown. -v shows {them}."
    return [row for row in rows if not _is_idle(row)], left_out


def _function_name(each: FunctionShare) -> str:
    return each.function or " or ".join(each.one_of) or "unknown code"


def _functions(row: Row) -> str:
    if len(row.functions) == 1:
        return _function_name(row.functions[0])
    return ", ".join(f"{_function_name(each)} {percent(each.share)}" for each in row.functions)


def _time_each_second(row: Row, result: Top) -> str:
    """It is no percentage, so that nobody takes it for a share of the process's CPU time."""
    if row.hidden_ns is None:
        return "?"
    milliseconds = 1000 * row.hidden_ns / max(result.elapsed_ns, 1)
    if milliseconds == 0 or milliseconds >= 10:
        return f"{milliseconds:,.0f}"
    return "<0.1" if milliseconds < 0.05 else f"{milliseconds:.1f}"


def title_of(row: Row, result: Top) -> str:
    """Empty if it would say no more than the row does. Titles may hold secrets, so a bystander's is left out too."""
    if not row.functions and result.scope != "pids":
        return ""
    return row.title if isinstance(row, ProcessShare) and row.title and row.title != row.command else ""


def cells_of(row: Row, result: Top) -> list[Cell]:
    who = str(row.pid) if isinstance(row, ProcessShare) else f"{row.processes:,}x"
    has_ended = not isinstance(row, ProcessShare) or row.ended
    rough = "~" if 0 < row.samples < _FEW_SAMPLES else ""
    shares = row.cpu_share, row.vdso_share, row.fallback_share
    cpu, vdso, fallback = (rough * bool(share) + percent(share) for share in shares)
    return [
        (who, "dim" * has_ended),
        (row.command or "?") + " (ended)" * has_ended,
        (_time_each_second(row, result), "bold"),
        cpu,
        (vdso, "cyan"),
        (fallback, "yellow" if row.fallback_share else "dim"),
        f"{row.samples:,}",
        _functions(row),
    ]


def headline(result: Top) -> str:
    lead = "" if result.interval is None else f"Interval {result.interval}. "
    lost = f", {result.lost:,} lost" if result.lost else ""
    throttled = f", throttled {count(result.throttled, 'time')}" if result.throttled else ""
    return (
        f"{lead}Sampled {_SCOPES[result.scope]} for {result.elapsed_ns / 1e9:.1f} s: "
        f"{count(result.samples, 'sample')} at {result.sample_hz} Hz{lost}{throttled}"
    )


def remarks(result: Top) -> list[str]:
    return [f"Not watched: {sentence}" for sentence in gap_sentences(result.gaps)]


def nothing_found(result: Top) -> str:
    if result.samples:
        return "No samples were in vDSO calls."
    return (
        "No samples, but not everything was watched."
        if result.gaps
        else "No samples: the processes used no measurable CPU time."
    )


def show_table(screen: Screen, result: Top) -> None:
    screen.heading(headline(result), gap=False)
    rows, left_out = rows_to_show(result, screen.is_short)
    if rows:
        titles = [title_of(row, result) for row in rows]
        screen.table([cells_of(row, result) for row in rows], HEADER, captions=titles)
    else:
        screen.line(nothing_found(result))
    if left_out:
        screen.line((left_out, "dim"))


def _next_steps(result: Top) -> Iterator[Step]:
    rows = rows_of(result)
    if any((row.fallback_share or 0) >= _NOTABLE_FALLBACK for row in rows):
        yield Step("check whether the clocksource causes the fallbacks", ("doctor",))
    if result.next_command:
        yield Step("count the calls exactly, and see which lines make them", tuple(result.next_command.split()[1:]))
    elif any(row.functions for row in rows):
        yield Step("count a program's calls exactly, from its start", ("trace", "--by", "caller", "--", "COMMAND"))
    elif result.scope == "pids":
        pids = [str(row.pid) for row in rows if isinstance(row, ProcessShare) and not row.ended]
        if pids:
            words = ("trace", "-c", "--duration", "5", "-p", ",".join(pids[:_MOST_NAMED]))
            yield Step("count the rare calls that sampling misses", words)


def _legend(rows: list[Row]) -> str:
    sentences = [LEGEND]
    if any(row.functions and row.samples < _FEW_SAMPLES for row in rows):
        sentences.append(f"~ marks a rough share, from under {_FEW_SAMPLES} samples.")
    if group := next((row for row in rows if isinstance(row, CommandShare)), None):
        sentences.append(f"{group.processes:,}x stands for that many ended processes with the same name.")
    return " ".join(sentences)


def _answer(busiest: Row, result: Top) -> str:
    who = f"pid {busiest.pid}" if isinstance(busiest, ProcessShare) else count(busiest.processes, "process")
    among = " of those that were watched" * bool(result.gaps)
    milliseconds = _time_each_second(busiest, result)
    return f"{busiest.command or '?'} ({who}) spends the most time in vDSO calls{among}: {milliseconds} ms a second."


def show_top(screen: Screen, result: Top) -> None:
    rows, _ = rows_to_show(result, screen.is_short)
    if len(rows) > 1 and rows[0].hidden_ns:
        screen.line((_answer(rows[0], result), "bold"))
        screen.line()
    show_table(screen, result)
    if rows:
        screen.line((_legend(rows), "dim"))
    for remark in remarks(result):
        screen.line((remark, "yellow"))
    show_next(screen, _next_steps(result))
