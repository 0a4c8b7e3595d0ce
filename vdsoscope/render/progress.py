"""One line of progress on the terminal, gone again before any other output."""

import contextlib
import os
import time

from vdsoscope.values import printable

_INTERVAL = 0.1
_shown_at: float | None = None


def status(text: str) -> None:
    global _shown_at
    with contextlib.suppress(OSError):
        width = os.get_terminal_size(2).columns or 80
        os.write(2, f"\r{printable(text)[: width - 1]}\x1b[K".encode(errors="replace"))
        _shown_at = time.monotonic()


def show(what: str, done: int, total: int | None) -> None:
    if _shown_at is None or time.monotonic() - _shown_at >= _INTERVAL:
        filled = 20 * min(done, total) // total if total else 0
        status(f"{what} [{'#' * filled:<20}] {100 * done // total}%" if total else f"{what}: {done:,}")


def clear() -> None:
    global _shown_at
    if _shown_at is not None:
        with contextlib.suppress(OSError):
            os.write(2, b"\r\x1b[K")
        _shown_at = None
