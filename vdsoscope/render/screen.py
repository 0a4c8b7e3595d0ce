"""Text for a terminal or a pipe. Every string passes through `printable` on its way to the terminal."""

import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from typing import ClassVar, TextIO

from vdsoscope.render import progress
from vdsoscope.values import printable

_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "magenta": "35", "cyan": "36"}

Cell = str | tuple[str, str]  # text, or text and its style


def text_of(cell: Cell) -> str:
    return printable(cell if isinstance(cell, str) else cell[0])


class Screen:
    """A terminal gets a short answer, wrapped and coloured. A pipe gets the whole answer, in plain lines."""

    is_verbose: ClassVar[bool] = False  # the command line sets it for `-v`

    def __init__(self, stream: TextIO | None = None, like: int | None = None) -> None:
        """`like` is the descriptor that the text is meant for, if `stream` only collects it."""
        progress.clear()
        self.stream = stream or sys.stdout
        if like is None and self.stream is not None and self.stream.isatty():
            like = self.stream.fileno()
        terminal = like is not None and os.isatty(like)
        self.width = (os.get_terminal_size(like or 0).columns or 80) if terminal else None
        self.is_short = terminal and not self.is_verbose
        self.colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def _paint(self, text: str, cell: Cell) -> str:
        if isinstance(cell, str) or not (self.colour and cell[1] and text):
            return text
        return f"\x1b[{_STYLES[cell[1]]}m{text}\x1b[0m"

    def line(self, *cells: Cell) -> None:
        """The last cell wraps under itself, or on a line of its own if little room is left."""
        texts = [text_of(cell) for cell in cells] or [""]
        lead = "".join(self._paint(text, cell) for text, cell in zip(texts[:-1], cells, strict=False))
        used, pieces = sum(map(len, texts[:-1])), texts[-1:]
        if self.width and used + len(texts[-1]) > self.width:
            import textwrap

            if self.width - used < 24:
                print(lead.rstrip(), file=self.stream)
                used = min(16, self.width // 4)
                lead = " " * used
            pieces = textwrap.wrap(texts[-1], self.width - used, break_long_words=False, break_on_hyphens=False)
        body = f"\n{' ' * used}".join(self._paint(piece, cells[-1] if cells else "") for piece in pieces)
        print((lead + body).rstrip(), file=self.stream)

    def command(self, text: str) -> None:
        """Never wrapped, so that it can be pasted."""
        print("  " + self._paint(printable(text), (text, "cyan")), file=self.stream)

    def heading(self, text: str, gap: bool = True) -> None:
        if gap:
            self.line()
        self.line((text, "bold"))

    def table(
        self, rows: Iterable[Sequence[Cell]], header: Sequence[str] = (), indent: int = 0, captions: Sequence[str] = ()
    ) -> None:
        """A header that starts with ">" aligns its column to the right. A row's caption goes under it."""
        every = [[(title.lstrip(">"), "dim") for title in header], *rows] if header else list(rows)
        widths = [max(len(text_of(cell)) for cell in column) for column in zip(*every, strict=True)]
        for row, caption in itertools.zip_longest(every, ["", *captions] if header else captions):
            cells: list[Cell] = [" " * indent]
            for n, (cell, width) in enumerate(zip(row, widths, strict=True)):
                last, text = n == len(widths) - 1, text_of(cell)
                text = text.rjust(width) if header and header[n][:1] == ">" else text.ljust(0 if last else width)
                cells.append((text + "  " * (not last), "" if isinstance(cell, str) else cell[1]))
            self.line(*cells)
            if caption:
                self._caption(caption, indent + widths[0] + 2)

    def _caption(self, caption: str, indent: int) -> None:
        """On a terminal it is cut to one line."""
        text = " " * indent + printable(caption)
        if self.width and len(text) > self.width:
            text = text[: max(self.width - 3, 0)] + "..."
        print(self._paint(text, (text, "dim")), file=self.stream)


def warn(text: str) -> None:
    Screen(sys.stderr).line("vdsoscope: ", f"warning: {text}")
