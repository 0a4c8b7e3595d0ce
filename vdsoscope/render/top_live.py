"""top's live table, on the terminal's alternate screen."""

import os

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from vdsoscope.commands.top.results import Top
from vdsoscope.render.screen import Cell
from vdsoscope.render.top import HEADER, LEGEND, cells_of, headline, nothing_found, remarks, rows_of
from vdsoscope.values import printable

_MOST_ROWS = 30  # drawing them is most of what top costs
_WIDEST_COMMAND = 23


def _text(cell: Cell) -> Text:
    """Never markup."""
    return Text(printable(cell)) if isinstance(cell, str) else Text(printable(cell[0]), cell[1])


def _table(result: Top, room: int) -> RenderableType:
    rows = [[_text(cell) for cell in cells_of(row, result)] for row in rows_of(result)[:room]]
    if not rows:
        return Text(nothing_found(result))
    table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), expand=True, header_style="reverse")
    for n, title in enumerate(HEADER[:-1]):
        # With its width given, rich does not measure a column, which takes as long as drawing it.
        width = min(max(len(title.lstrip(">")), *(row[n].cell_len for row in rows)), _WIDEST_COMMAND)
        table.add_column(title.lstrip(">"), justify="right" if title[0] == ">" else "left", width=width, no_wrap=True)
    table.add_column(HEADER[-1], ratio=1, no_wrap=True)
    for row in rows:
        table.add_row(*row)
    return table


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
        self._console.update_screen(self._page(self._result) if self._result else Text("Sampling. q leaves."))

    def _page(self, result: Top) -> RenderableType:
        head = Text(headline(result), "bold")
        foot = [*(_text((remark, "yellow")) for remark in remarks(result)), Text(LEGEND, "dim")]
        width, height = self._console.size
        keys = Text("q leaves, with a report of the whole run.", "dim")
        taken = sum(len(text.wrap(self._console, width)) for text in (head, *foot, keys)) + 2  # the header, and a gap
        room = min(max(height - taken, 1), _MOST_ROWS)
        if (more := len(rows_of(result)) - room) > 0:
            return Group(head, _table(result, room), Text(f"and {more:,} more", "dim"), *foot, keys)
        return Group(head, _table(result, room), Text(), *foot, keys)
