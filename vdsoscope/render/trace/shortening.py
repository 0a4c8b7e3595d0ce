"""Fit a function's name into a column, and keep the part that tells it from others."""

import re
from collections.abc import Iterator

from vdsoscope.commands.trace.results import NODES_OWN
from vdsoscope.values import printable

_ELLIPSIS = "…"
_LONGEST_READ = 4000  # characters of a name that are looked at for its structure
_OPERATOR = r"operator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|->"
_SCOPE = re.compile(r"::|[./]")


def _collapsed(name: str, brackets: str, stand_in: str) -> str:
    """With `stand_in` for each list in `brackets` that follows a name, so that <module> and (*T) stay."""
    opening, closing = brackets[0], brackets[1]
    kept, depth = "", 0
    for token in re.findall(rf"{_OPERATOR}|\w+|.", name[:_LONGEST_READ]):
        if depth:
            depth += (token == opening) - (token == closing)
        elif token == opening and re.match(r"[\w>)=<\]]", kept[-1:]):
            kept, depth = kept + stand_in, 1
        else:
            kept += token
    return name if depth else kept


def _without_parameters(name: str) -> str:
    return _collapsed(name, "()", "").removesuffix(" const").replace("(anonymous namespace)::", "")


def bare_name(name: str) -> str:
    """Without parameters and template arguments."""
    return _collapsed(_without_parameters(name), "<>", "")


def _ever_shorter(name: str) -> Iterator[str]:
    yield name
    name = _without_parameters(name)
    yield name
    name = _collapsed(name, "<>", f"<{_ELLIPSIS}>")
    yield name
    if not name.startswith("["):  # which is a remark, not a name
        yield from (_ELLIPSIS + name[scope.end() :] for scope in _SCOPE.finditer(name[:_LONGEST_READ]))


def width_of(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def cut(text: str, room: int) -> str:
    """Its middle gives way."""
    text = printable(text)
    kept = min(room - 1, len(text))
    shorter = text
    while width_of(shorter) > room and kept >= 0:
        shorter = text[: kept // 2] + _ELLIPSIS + text[len(text) - (kept + 1) // 2 :]
        kept -= 1
    return shorter


def shortened(name: str, room: int) -> str:
    """Parameters go first, then template arguments, then the outer scopes."""
    for candidate in _ever_shorter(printable(name)):
        if width_of(candidate) <= room:
            break
    return cut(candidate, room)


def shortened_path(path: str, room: int) -> str:
    """Its folders go first."""
    if width_of(printable(path)) <= room or "/" not in path:
        return cut(path, room)
    start = f"{NODES_OWN}{_ELLIPSIS}/" if path.startswith(NODES_OWN) else ""
    return cut(start + path.rpartition("/")[2], room)
