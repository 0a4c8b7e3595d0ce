"""The table of a count. A pipe and -v get every row and column in full; a terminal gets callers that fit it."""

import functools
from collections.abc import Callable, Sequence

from vdsoscope.commands.trace.request import GROUPINGS
from vdsoscope.commands.trace.results import CallCount, Trace, caller_name, is_unattributed
from vdsoscope.render.screen import Cell, Screen, text_of
from vdsoscope.render.trace import rows as trace_rows
from vdsoscope.render.trace.costs import SLOW_TITLE, Shares, percent, rate
from vdsoscope.render.trace.shortening import cut, shortened, shortened_path, width_of
from vdsoscope.values import printable

_MOST_CALLERS = 20
_FEWEST_CALLERS = 10
_MINOR_SHARE = 0.005  # of the calls, or of their cost
_GAP = 2
_ROOM_FOR_OWNER = 18
_ROOM_FOR_RARE_CALL = 12
_ENOUGH_FOR_CALLER = 40
_LEAST_FOR_CALLER = 24
_OWN_LINE_INDENT = 16  # as Screen gives a last cell that has no room

_Columns = dict[str, Callable[[CallCount], Cell]]


def _seen(row: CallCount) -> Cell:
    seen = trace_rows.seen_by_strace(row)
    return ("?", "yellow") if seen is None else (f"{seen:,}", "yellow" if seen else "dim")


def _caller(row: CallCount, room: int | None = None) -> str:
    name = caller_name(row)
    if not row.caller or not name:
        return cut(trace_rows.NO_CALLER, room) if room else trace_rows.NO_CALLER
    location = trace_rows.location_of(row.caller)
    link = (" at " if row.caller.file else " in ") * bool(location)
    if room is None or width_of(printable(name + link + location)) <= room:
        return name + link + location
    if not row.caller.file:  # the name says more than the object, and that more than the offset
        location = printable(location.rpartition("+")[0])
        name = shortened(name, room)
        return name + (link + location) * (width_of(name + link + location) <= room)
    line = f":{row.caller.line}" if row.caller.line else ""
    for_file = room - width_of(shortened(name, room * 3 // 5) + link + line)
    location = shortened_path(location.removesuffix(line), for_file) + line
    return shortened(name, room - width_of(link + location)) + link + location


def _brief_call(row: CallCount) -> str:
    """A clock's name stands for reading it."""
    if row.kind == "vdso" and row.function.startswith("clock_gettime") and (row.clock or "").startswith("CLOCK_"):
        return (row.clock or "").removeprefix("CLOCK_")
    return trace_rows.call_of(row).replace("CLOCK_", "")


def _brief_calls(rows: list[CallCount], total: int) -> list[Cell]:
    """A call that hardly happens must not take the room of every row's caller."""
    room = max([_ROOM_FOR_RARE_CALL, *(len(_brief_call(row)) for row in rows if 100 * row.count >= total)])
    return [(text if len(text) <= room else text[: room - 1] + "…", "cyan") for text in map(_brief_call, rows)]


def _columns(report: Trace, by: Sequence[str]) -> _Columns:
    shares, programs = Shares(report), trace_rows.program_names(report)
    if trace_rows.has_several_programs(report):  # a count for a page is by program, without being asked
        by = (*by, "program")
    columns: _Columns = {
        ">calls": lambda row: f"{row.count:,}",
        ">calls/s": lambda row: rate(row.count, report),
        ">CPU": lambda row: percent(shares.now(row.cost_ns)),
        f">{SLOW_TITLE}": lambda row: percent(shares.slow(row.slow_cost_ns)),
        ">strace sees": _seen,
        "program": lambda row: programs[row.executable],
        "process": trace_rows.process_of,
        "thread": trace_rows.thread_of,
        "function": lambda row: (trace_rows.call_of(row), "cyan"),
        "caller": _caller,
    }
    return {title: cell for title, cell in columns.items() if title in by or title not in GROUPINGS}


def _fitted(rows: list[list[Cell]], titles: list[str], width: int | None) -> tuple[list[list[Cell]], list[str]]:
    """Only the last column wraps, so on a narrow terminal all that follow the figures become one."""
    figures = sum(title.startswith(">") for title in titles)
    texts = [list(map(text_of, row)) for row in rows]
    needed = sum(max(map(len, column)) + _GAP for column in zip(titles, *texts, strict=True)) - _GAP
    if not width or needed <= width or len(titles) == figures + 1:
        return rows, titles
    joined = [[*row[:figures], ", ".join(text[figures:])] for row, text in zip(rows, texts, strict=True)]
    return joined, [*titles[:figures], ", ".join(titles[figures:])]


def _head_and_tail(rows: list[CallCount]) -> tuple[list[CallCount], list[CallCount]]:
    """The rows to show, and those to add up. The heaviest row of unattributed calls is always shown."""
    least_calls = _MINOR_SHARE * sum(row.count for row in rows)
    least_cost = _MINOR_SHARE * sum(row.cost_ns or 0 for row in rows)

    def is_notable(row: CallCount) -> bool:
        return row.count >= least_calls or (row.cost_ns or 0) > least_cost or bool(row.fell_back)

    head = [row for number, row in enumerate(rows) if number < _FEWEST_CALLERS or is_notable(row)][:_MOST_CALLERS]
    tail = [row for row in rows if row not in head]
    unattributed = next(filter(is_unattributed, rows), None)
    if unattributed in tail:
        tail.remove(unattributed)
        head.append(unattributed)
    return (rows, []) if len(tail) <= 1 else (head, tail)


def _show_callers(screen: Screen, width: int, report: Trace, rows: list[CallCount], columns: _Columns) -> None:
    """The other columns give way to the callers, the least telling first."""
    shown, tail = _head_and_tail(rows)
    rest = functools.reduce(trace_rows.added, tail) if tail else None
    columns = {">calls": columns[">calls"], ">share": lambda row: percent(row.count / (report.total or 1)), **columns}
    cells = {title: [cell(row) for row in shown] for title, cell in columns.items()}
    if rest:
        for title, column in cells.items():
            column.append(columns[title](rest) if title.startswith(">") else "")
        seen = [trace_rows.seen_by_strace(row) for row in tail]
        cells[">strace sees"][-1] = "?" if None in seen else f"{sum(filter(None, seen)):,}"
    callers = cells.pop("caller")

    def room() -> int:
        widths = (max(len(title.lstrip(">")), *map(len, map(text_of, column))) for title, column in cells.items())
        return width - sum(each + _GAP for each in widths)

    wanted = max(width_of(text_of(each)) for each in callers)
    has_fallbacks = any(trace_rows.seen_by_strace(row) != 0 and row.kind != "syscall" for row in rows)
    for title in [">strace sees"] * (not has_fallbacks) + [">calls/s"]:
        if room() < wanted:
            del cells[title]
    if room() < wanted:
        del cells["function"]
        for title in cells.keys() & GROUPINGS:
            cells[title] = [cut(text_of(cell), _ROOM_FOR_OWNER) for cell in cells[title]]
        cells["call"] = [*_brief_calls(shown, report.total), *[""] * bool(rest)]
    for title, least in (
        (">CPU", _ENOUGH_FOR_CALLER),
        (">strace sees", _LEAST_FOR_CALLER),
        (">share", _LEAST_FOR_CALLER),
    ):
        if room() < min(wanted, least):
            cells.pop(title, None)
    left = room() if room() >= min(wanted, _LEAST_FOR_CALLER) else max(width - _OWN_LINE_INDENT, _LEAST_FOR_CALLER)
    cells["caller"] = [_caller(row, left) for row in shown]
    if rest:
        cells["caller"].append((f"{len(tail):,} more rows", "dim"))
    screen.table(zip(*cells.values(), strict=True), list(cells))
    if rest:
        screen.line(("-v shows every row, with full names.", "dim"))


def show_counts(screen: Screen, report: Trace, by: Sequence[str]) -> None:
    rows, columns = trace_rows.merged(report.calls), _columns(report, by)
    if not rows:
        return
    if screen.is_short:
        del columns[f">{SLOW_TITLE}"]  # the verdict gives its total
    if screen.is_short and screen.width and "caller" in by:
        _show_callers(screen, screen.width, report, rows, columns)
    else:
        screen.table(*_fitted([[cell(row) for cell in columns.values()] for row in rows], list(columns), screen.width))
    screen.line()
