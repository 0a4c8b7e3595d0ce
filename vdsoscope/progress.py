"""Long jobs say how far they are. Nobody listens unless the command line has a terminal."""

from collections.abc import Callable

Listener = Callable[[str, int, int | None], None]
listener: Listener | None = None


def report(what: str, done: int, total: int | None = None) -> None:
    if listener:
        listener(what, done, total)
