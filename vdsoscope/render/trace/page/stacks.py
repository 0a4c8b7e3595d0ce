"""The stacks, as flame.js reads them."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.calls import spell
from vdsoscope.commands.trace.results import UNATTRIBUTED, CallCount, Trace, is_unattributed
from vdsoscope.engine.frames import Caller
from vdsoscope.render.trace.page.markup import Markup, legible
from vdsoscope.render.trace.rows import has_several_programs, merge_key, process_of, program_names, thread_of
from vdsoscope.render.trace.shortening import bare_name


class _Function(NamedTuple):
    name: str
    kind: str  # a language, or "call", "owner" or "unknown"
    file: str = ""
    inlined: bool = False


def _function_of(label: str, frame: Caller | None) -> _Function:
    if frame is None:
        return _Function(label, "unknown" if label.startswith("[") else "native")
    if frame.symbol is None and frame.address is None:
        return _Function(label, "unknown")
    return _Function(label, frame.language, frame.file or frame.object or "", frame.inlined)


def _owners(row: CallCount, programs: dict[str | None, str] | None) -> Iterator[_Function]:
    if programs:
        yield _Function(programs[row.executable], "owner", row.executable or "")
    if row.pid:
        yield _Function(thread_of(row) if row.tid else process_of(row), "owner")


def _call(row: CallCount) -> _Function:
    return _Function(spell(row.function, row.clock) + f" [{row.kind}]" * (row.kind != "vdso"), "call")


def _place_in_function(frame: Caller | None) -> tuple[int, str]:
    """Its line, or else the address that the table shows."""
    if frame is None:
        return 0, ""
    return frame.line or 0, "" if frame.file or frame.address is None else f"{frame.address:x}"


def _position_of_caller(row: CallCount) -> int:
    """Among the row's frames, or just past them. In a recursion it is the innermost."""
    frames = row.frames or ()
    return next((n for n in reversed(range(len(frames))) if frames[n] == row.caller), len(row.stack or ()))


def stacks_as_json(report: Trace, table: list[CallCount]) -> Markup:
    """A stack is its calls, its row in `table`, the position of its caller, and its sites, outermost first.

    A site is a function, a line or 0, and an address or "".
    """
    functions: dict[_Function, int] = {}
    sites: dict[tuple[int, int, str], int] = {}
    known: dict[tuple[str, Caller | None], int] = {}
    table_rows = {merge_key(row): number for number, row in enumerate(table)}

    def site(function: _Function, frame: Caller | None = None) -> int:
        number = functions.setdefault(function, len(functions))
        return sites.setdefault((number, *_place_in_function(frame)), len(sites))

    def site_of_frame(label: str, frame: Caller | None) -> int:
        number = known.get((label, frame))
        if number is None:
            number = known[label, frame] = site(_function_of(label, frame), frame)
        return number

    programs = program_names(report) if has_several_programs(report) else None
    stacks = []
    for row in report.calls:
        labels, caller = list(row.stack or ()), _position_of_caller(row)
        if is_unattributed(row) and caller < len(labels):
            labels[caller] = UNATTRIBUTED  # as in the table
        owners = [site(owner) for owner in _owners(row, programs)]
        frames = map(site_of_frame, labels, row.frames or [None] * len(labels))
        stacks.append(
            [row.count, table_rows[merge_key(row)], len(owners) + caller, [*owners, *frames, site(_call(row))]]
        )
    data = {"functions": [_described(function) for function in functions], "sites": list(sites), "stacks": stacks}
    # Without a <, nothing in it can end its element or begin a comment.
    return Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))


def _described(function: _Function) -> dict[str, str | bool]:
    name = legible(function.name)
    label = bare_name(name) if function.kind == "native" and "(" in name else name
    optional: dict[str, str | bool] = {
        "label": label != name and label,
        "file": legible(function.file),
        "inlined": function.inlined,
    }
    return {"name": name, "kind": function.kind, **{key: value for key, value in optional.items() if value}}
