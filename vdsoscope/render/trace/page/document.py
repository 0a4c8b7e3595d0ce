"""Put the page together."""

import base64
import hashlib
import re
import string
import time
from importlib import resources

from vdsoscope.commands.trace.results import CallCount, Occasion, Trace, nothing_matched
from vdsoscope.render.trace.costs import CAVEAT, verdict
from vdsoscope.render.trace.page.markup import Markup, breakable, joined, legible, tag
from vdsoscope.render.trace.page.rate import rate_chart
from vdsoscope.render.trace.page.stacks import stacks_as_json
from vdsoscope.render.trace.page.tables import callers_table, programs_table, rows_of_callers
from vdsoscope.render.trace.rows import BYPASS_MARK, has_several_programs, skip_hint
from vdsoscope.render.trace.shortening import cut
from vdsoscope.render.trace.words import headline, outcome, over_limit, times

_ROOM_FOR_SUBJECT = 300
_MOST_NOT_WATCHED = 200


def _asset(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath(name).read_text("utf-8"))


def _allowed(source: str) -> Markup:
    """As a Content-Security-Policy names it."""
    return Markup(f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'")


def _section(title: str, *content: str) -> Markup:
    return tag("section", tag("h2", title), *content)


def _prose(text: str) -> Markup:
    """A line must not break at the hyphens of a flag."""
    parts = re.split(r"(?<![\w-])(--[a-z][\w-]*)", legible(text))
    return joined(*(tag("code", part) if n % 2 else part for n, part in enumerate(parts)))


def _list(items: list[str], kind: str) -> Markup:
    return tag("ul", *(tag("li", _prose(item)) for item in items), class_=kind) if items else Markup()


def _circumstances(report: Trace) -> str:
    occasion: Occasion = report.occasion
    began = occasion.wall_ns and time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(occasion.wall_ns // 10**9))
    ended = report.is_whole and outcome(report)
    chosen = occasion.filter and f"only {occasion.filter}"
    return " · ".join(str(part) for part in (began, times(report), ended, chosen) if part)


def _lead(sentence: str) -> Markup:
    """The words before a colon are the answer, and the rest is the reason."""
    answer, colon, reason = sentence.partition(": ")
    return tag("p", tag("strong", answer + colon), reason[:1].upper() + reason[1:], id="verdict")


def _summary(report: Trace) -> Markup:
    sentences = list(filter(None, (verdict(report), headline(report))))
    notes = [*report.notes, skip_hint(report) or ""]
    if report.occasion.filter and report.watched and not report.total:
        sentences = [nothing_matched(report.occasion.filter)]
        notes = [note.removeprefix(sentences[0]).lstrip() for note in notes]
    faults = [f"Incomplete: {reason}" for reason in report.why_incomplete]
    if not report.within_limit:
        faults.append(f"Failed: {over_limit(report)}")
    return joined(
        _lead(sentences[0]),
        *(tag("p", sentence) for sentence in sentences[1:]),
        _list(faults, "faults"),
        _list(list(filter(None, notes)), "notes"),
    )


def _table(report: Trace, rows: list[CallCount]) -> Markup:
    remarks = []
    if any(row.cost_ns is not None for row in report.calls):
        remarks.append('"Share" is a row\'s share of the calls, and "CPU" is its share of the CPU time.')
        remarks.append(CAVEAT)
    if any(row.vdso_would_serve for row in report.calls):
        remarks.append(f"{BYPASS_MARK} The vDSO would have served these syscalls without entering the kernel.")
    title = "Callers" if any(row.caller for row in report.calls) else "Calls"
    return _section(title, callers_table(report, rows), tag("p", " ".join(remarks), class_="aside"))


def _flame_graph(report: Trace, rows: list[CallCount]) -> Markup:
    if any(row.stack for row in report.calls):
        data = tag("script", stacks_as_json(report, rows), id="stacks", type="application/json")
        return _section("Flame graph", _asset("flame.html"), data)
    why = (
        "There are no stacks, because --no-vdso hides the vDSO, where they are recorded."
        if report.occasion.hides_vdso
        else "No stacks were taken."
    )
    return _section("Flame graph", tag("p", why, class_="aside"))


def _coverage(report: Trace) -> Markup:
    alike: dict[str, list[str]] = {}
    for each in report.not_watched:
        alike.setdefault(each.reason, []).append(f"{each.name} (pid {each.pid})" if each.pid else each.name)
    entries = []
    for reason, names in alike.items():
        more = f" and {len(names) - _MOST_NOT_WATCHED:,} more" if len(names) > _MOST_NOT_WATCHED else ""
        entries += [tag("dt", ", ".join(names[:_MOST_NOT_WATCHED]), more), tag("dd", _prose(reason))]
    watched = tag("p", f"Watched: {', '.join(report.watched) or 'nothing'}.", class_="aside")
    return _section("Not watched", tag("dl", *entries), watched)


def to_html(result: Trace) -> str:
    """The page of `trace --format html`. Only a count with `by="caller"` and `stacks=True` has all of its parts."""
    sections = []
    if result.calls:
        rows = rows_of_callers(result)
        sections = [
            _section("Programs", programs_table(result)) if has_several_programs(result) else Markup(),
            _table(result, rows),
            _flame_graph(result, rows),
            _section("Rate over time", rate_chart(result.occasion.readings)),
        ]
    style = _asset("page.css")
    script = joined(*map(_asset, ("tree.js", "search.js", "flame.js", "page.js")))
    return string.Template(_asset("page.html")).substitute(
        subject=joined(cut(result.occasion.subject, _ROOM_FOR_SUBJECT)),
        heading=breakable(cut(result.occasion.subject, _ROOM_FOR_SUBJECT)),
        circumstances=joined(_circumstances(result)),
        summary=_summary(result),
        sections=joined(*sections, _coverage(result)),
        style=style,
        style_hash=_allowed(style),
        script=script,
        script_hash=_allowed(script),
    )
