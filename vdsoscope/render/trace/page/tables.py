"""The page's tables: of callers, and of programs."""

import functools
from collections.abc import Callable

from vdsoscope.commands.trace.results import CallCount, Trace, caller_name, is_unattributed
from vdsoscope.render.trace import rows as trace_rows
from vdsoscope.render.trace.costs import SLOW_TITLE, Shares, percent, seconds
from vdsoscope.render.trace.page.markup import Markup, breakable, joined, tag
from vdsoscope.render.trace.shortening import shortened

_FIRST_SHOWN = 12
_MOST_ROWS = 2000
_ROOM_FOR_NAME = 56

_Columns = dict[tuple[str, str], Callable[[CallCount], str]]  # by title and class


def _caller(row: CallCount) -> Markup:
    if not row.caller:
        return tag("span", trace_rows.NO_CALLER, class_="aside")
    caller, name = row.caller, caller_name(row) or ""
    kind = caller.language if caller.symbol or caller.address is not None else "unknown"
    return joined(
        tag("button", breakable(shortened(name, _ROOM_FOR_NAME)), class_=f"name {kind}", title=name, type="button"),
        " ",
        tag(
            "span", breakable(trace_rows.location_of(caller)), class_="where", title=caller.file or caller.object or ""
        ),
    )


def _program_column(report: Trace) -> _Columns:
    """No column if all the calls are one program's."""
    if not trace_rows.has_several_programs(report):
        return {}
    names = trace_rows.program_names(report)
    return {
        ("Program", "program"): lambda row: tag("span", breakable(names[row.executable]), title=row.executable or "")
    }


def _call(row: CallCount) -> str:
    return trace_rows.call_of(row).replace("CLOCK_", "")


def _share(share: float) -> Markup:
    bar = tag("svg", tag("rect", width=f"{100 * share:.1f}%", height="100%"), aria_hidden="true")
    return joined(bar, tag("span", percent(share)))


def _seen(row: CallCount) -> str:
    seen = trace_rows.seen_by_strace(row)
    return "?" if seen is None else f"{seen:,}"


def _words(report: Trace) -> _Columns:
    columns: _Columns = {}
    if any(row.caller for row in report.calls):
        columns["Caller", "caller"] = _caller
    columns |= _program_column(report)
    has_threads, pids = any(row.tid for row in report.calls), {row.pid for row in report.calls}
    if any(pids) and (len(pids) > 1 or not has_threads):
        columns["Process", "owner minor"] = trace_rows.process_of
    if has_threads:
        columns["Thread", "owner minor"] = trace_rows.thread_of
    columns["Call", "call minor" if ("Caller", "caller") in columns else "call"] = _call
    return columns


def _figures(report: Trace) -> _Columns:
    shares = Shares(report)
    columns: _Columns = {
        ("Calls", "figure count"): lambda row: f"{row.count:,}",
        ("Share", "figure share"): lambda row: _share(row.count / (report.total or 1)),
        ("Est. cost", "figure minor"): lambda row: "?" if row.cost_ns is None else _cost(row.cost_ns),
        ("CPU", "figure"): lambda row: percent(shares.now(row.cost_ns)),
        (SLOW_TITLE, "figure minor"): lambda row: percent(shares.slow(row.slow_cost_ns)),
    }
    if report.strace_would_see or not report.fallbacks_known:
        columns["strace sees", "figure count minor"] = _seen
    return columns


def _cost(nanoseconds: int) -> str:
    if nanoseconds < 1000:
        return f"{nanoseconds} ns"
    return f"{nanoseconds / 1e3:.3g} µs" if nanoseconds < 999_500 else seconds(nanoseconds)


def _sum_of(rows: list[CallCount], label: Markup, words: _Columns, figures: _Columns) -> list[Markup]:
    """Kinds differ in what strace sees of them, so that column stays empty."""
    total = functools.reduce(trace_rows.added, rows)
    cells = [tag("td", label if n == 0 else "", class_=kind) for n, (_, kind) in enumerate(words)]
    return cells + [tag("td", "" if cell is _seen else cell(total), class_=kind) for (_, kind), cell in figures.items()]


def _cells(row: CallCount, columns: _Columns) -> list[Markup]:
    return [tag("td", cell(row), class_=kind) for (_, kind), cell in columns.items()]


def _table(name: str, columns: _Columns, lines: list[Markup]) -> Markup:
    head = tag("tr", *(tag("th", title, class_=kind, scope="col") for title, kind in columns))
    return tag("div", tag("table", tag("thead", head), tag("tbody", *lines), id=name), class_="scrolls")


def programs_table(report: Trace) -> Markup:
    sums: dict[str | None, CallCount] = {}
    for row in report.calls:
        sums[row.executable] = trace_rows.added(sums[row.executable], row) if row.executable in sums else row
    rows = sorted(sums.values(), key=lambda row: -row.count)
    words = _program_column(report)
    figures = {column: cell for column, cell in _figures(report).items() if cell is not _seen}
    first = len(rows) if len(rows) <= _FIRST_SHOWN + 1 else _FIRST_SHOWN
    lines = [tag("tr", *_cells(row, words | figures)) for row in rows[:first]]
    if tail := rows[first:]:
        lines.append(tag("tr", *_sum_of(tail, joined(f"{len(tail):,} more programs"), words, figures)))
    return _table("programs", words | figures, lines)


def rows_of_callers(report: Trace) -> list[CallCount]:
    """The heaviest first, but the heaviest row of unattributed calls comes no later than just after those in sight."""
    rows = trace_rows.merged(report.calls)
    position = next((n for n, row in enumerate(rows) if is_unattributed(row)), 0)
    if position > _FIRST_SHOWN:
        rows.insert(_FIRST_SHOWN, rows.pop(position))
    return rows


def callers_table(report: Trace, rows: list[CallCount]) -> Markup:
    """The flame graph knows each of `rows` by its position."""
    words, figures = _words(report), _figures(report)
    first = len(rows)
    if len(rows) > _FIRST_SHOWN + 2:
        first = _FIRST_SHOWN + is_unattributed(rows[_FIRST_SHOWN])
    lines = [tag("tr", *_cells(row, words | figures), hidden=n >= first) for n, row in enumerate(rows[:_MOST_ROWS])]
    if beyond := rows[_MOST_ROWS:]:
        label = joined(f"{len(beyond):,} more rows, which --by caller --json lists")
        lines.append(tag("tr", *_sum_of(beyond, label, words, figures), hidden=True))
    if tail := rows[first:]:
        button = tag("button", f"Show {len(tail):,} more rows", id="more", type="button")
        lines.append(tag("tr", *_sum_of(tail, button, words, figures)))
    return _table("callers", words | figures, lines)
