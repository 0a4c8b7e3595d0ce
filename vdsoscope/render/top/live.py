"""top's live table, on the terminal's alternate screen."""

import itertools
import os

from rich.console import Console, Group, RenderableType
from rich.text import Text

from vdsoscope.commands.top.results import Top
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.top.text import (
    HEADER,
    LEGEND,
    Row,
    cells_of,
    headline,
    nothing_found,
    remarks,
    rows_to_show,
    title_of,
)
from vdsoscope.values import printable

_MOST_LINES = 40  # drawing them is most of what top costs
_WIDEST_CELL = 23  # a name of ordinary characters, and " (ended)"


def _text(cell: Cell) -> Text:
    """Never markup."""
    return Text(printable(cell)) if isinstance(cell, str) else Text(printable(cell[0]), cell[1])


def _line(cells: list[Text], widths: list[int], style: str = "") -> Text:
    for cell, title, width in zip(cells, HEADER, widths, strict=True):
        cell.overflow = "ellipsis"
        cell.align("right" if title.startswith(">") else "left", width)
    return Text(" ", style).join(cells)


def _table(result: Top, rows: list[Row], width: int) -> Text:
    """Lines of text: for the same picture, rich's Table alone would take all the CPU that top allows itself."""
    if not rows:
        return Text(nothing_found(result))
    header = [Text(title.lstrip(">")) for title in HEADER]
    body = [[_text(cell) for cell in cells_of(row, result)] for row in rows]
    widths = [min(max(cell.cell_len for cell in column), _WIDEST_CELL) for column in zip(header, *body, strict=True)]
    widths[-1] = max(width - sum(widths[:-1]) - len(widths[:-1]), 1)
    lines = [_line(header, widths, "reverse")]
    for row, cells in zip(rows, body, strict=True):
        lines.append(_line(cells, widths))
        if title := title_of(row, result):
            lines.append(_text((" " * (widths[0] + 1) + title[:width], "dim")))
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


def _rows_that_fit(result: Top, rows: list[Row], room: int) -> list[Row]:
    """A title takes a line of its own. The first row is shown in any case."""
    heights = itertools.accumulate(2 if title_of(row, result) else 1 for row in rows)
    return rows[: max(sum(height <= room for height in heights), 1)]


class LiveTable:
    def __init__(self) -> None:
        self._console = Console(force_terminal=True, color_system=None if os.environ.get("NO_COLOR") else "standard")
        self._result: Top | None = None

    def open(self) -> None:
        self._console.set_alt_screen(True)
        self._console.show_cursor(False)
        self.draw()

    def close(self) -> None:
        self._console.show_cursor(True)
        self._console.set_alt_screen(False)

    def show(self, result: Top) -> None:
        self._result = result
        self.draw()

    def draw(self) -> None:
        self._console.update_screen(self._page(self._result) if self._result else Text("Sampling. Press q to quit."))

    def _page(self, result: Top) -> RenderableType:
        head = Text(headline(result), "bold")
        rows, left_out = rows_to_show(result, is_short=not Screen.is_verbose)
        foot = [Text(left_out, "dim")] if left_out else []
        foot += [*(_text((remark, "yellow")) for remark in remarks(result)), Text(LEGEND, "dim")]
        width, height = self._console.size
        keys = Text("Press q to quit and print a report of the whole run.", "dim")
        taken = sum(len(text.wrap(self._console, width)) for text in (head, *foot, keys)) + 2  # the header, and a gap
        shown = _rows_that_fit(result, rows, min(height - taken, _MOST_LINES))
        more = Text(f"and {len(rows) - len(shown):,} more" if len(rows) > len(shown) else "", "dim")
        return Group(head, _table(result, shown, width), more, *foot, keys)
