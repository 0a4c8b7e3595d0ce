"""A count's rows in words, for a terminal and for a page."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from vdsoscope.commands.trace.results import CallCount, Trace, short_path
from vdsoscope.engine.frames import Caller
from vdsoscope.render.trace.shortening import bare_name

BYPASS_MARK = "*"
NO_CALLER = "not known for this kind of call"

# A function whose name has one of the first words, and no others than the second, does little but read a clock.
_HEADERS = "/usr/include/"
_CLOCK_WORD = re.compile(
    r"now|(get|hr|nano|micro|milli|[mun]s?|up|wall|mono)?(time|clock)(stamp|ofday)?|ticks?|monotonic"
)
_FILLER_WORD = re.compile(
    r"get|read|current|cur|os|uv|sys|system|real|wall|mono|steady|utc|unix|epoch|since|in|of|day|high|res|coarse|fast"
    r"|raw|[mun]?s|[mun]?secs?|(nano|micro|milli)s?|(nano|micro|milli)?seconds|\d+"
)


def call_of(row: CallCount) -> str:
    text = " ".join(filter(None, (row.function, row.clock, f"[{row.kind}]" * (row.kind != "vdso"))))
    return text + BYPASS_MARK * row.vdso_would_serve


def process_of(row: CallCount) -> str:
    return f"{row.pid} {row.program or ''}" if row.pid else "unknown"


def thread_of(row: CallCount) -> str:
    return f"{row.tid} {row.thread or row.program or ''}" if row.tid else "unknown"


def has_several_programs(report: Trace) -> bool:
    return len({row.executable for row in report.calls}) > 1


def program_names(report: Trace) -> dict[str | None, str]:
    """A name for each row's `executable`: the file's own, or its whole path if another has the same."""
    paths = {row.executable for row in report.calls if row.executable}
    uses = Counter(map(os.path.basename, paths))
    names: dict[str | None, str] = {None: "unknown"}
    for path in paths:
        name = os.path.basename(path)
        names[path] = name if uses[name] == 1 else path
    return names


def seen_by_strace(row: CallCount) -> int | None:
    return row.count if row.kind == "syscall" else row.fell_back


def location_of(caller: Caller) -> str:
    """Its file and line, or else its place in an object, unless that is its name already."""
    if caller.file:
        return short_path(caller.file) + (f":{caller.line}" if caller.line else "")
    if caller.symbol and caller.object and caller.address is not None:
        return f"{os.path.basename(caller.object)}+{caller.address:#x}"
    return ""


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second


def added(first: CallCount, second: CallCount) -> CallCount:
    """The first row, with the figures of both."""
    return replace(
        first,
        count=first.count + second.count,
        fell_back=_sum(first.fell_back, second.fell_back),
        cost_ns=_sum(first.cost_ns, second.cost_ns),
        slow_cost_ns=_sum(first.slow_cost_ns, second.slow_cost_ns),
    )


def merge_key(row: CallCount) -> object:
    """Rows with the same key are shown as one."""
    place = row.caller and (str(row.caller), row.caller.file, location_of(row.caller))
    return call_of(row), place, row.pid, row.tid, row.executable


def merged(rows: Iterable[CallCount]) -> list[CallCount]:
    """The heaviest first. One source line can be several calls, and be reached by several stacks."""
    alike: dict[object, CallCount] = {}
    for row in rows:
        key = merge_key(row)
        alike[key] = added(alike[key], row) if key in alike else row
    return sorted(alike.values(), key=lambda row: -row.count)


def _looks_like_a_wrapper(name: str) -> bool:
    own_name = re.split(r"::|\.", bare_name(name))[-1]
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", own_name)]
    others = [word for word in words if not _CLOCK_WORD.fullmatch(word)]
    return len(others) < len(words) and all(map(_FILLER_WORD.fullmatch, others))


class Wrapper(NamedTuple):
    name: str
    pattern: str  # for --skip


def likely_wrapper(report: Trace) -> Wrapper | None:
    """If the heaviest caller seems only to pass the call on."""
    calls: Counter[str] = Counter()
    for row in report.calls:
        if row.caller and row.caller.symbol:
            calls[row.caller.symbol] += row.count
    for name, count in calls.most_common(1):
        if 3 * count >= report.total and _looks_like_a_wrapper(name):
            pattern = re.sub(r"[*?[]", r"[\g<0>]", name.rpartition("(")[0] if name.endswith(")") else name)
            return Wrapper(bare_name(name), pattern)
    in_headers = (row.count for row in report.calls if row.caller and (row.caller.file or "").startswith(_HEADERS))
    if 3 * sum(in_headers) > report.total:
        return Wrapper("the code in the system's headers", f"{_HEADERS}*")
    return None


def skip_hint(report: Trace) -> str | None:
    """For a page, which suggests no commands."""
    if wrapper := likely_wrapper(report):
        return f"If {wrapper.name} is just a thin wrapper, --skip {shlex.quote(wrapper.pattern)} shows who calls it."
    return None
