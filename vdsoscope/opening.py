"""Open a file that the user has named, where "-" is standard input."""

from typing import BinaryIO

from vdsoscope.shortages import cannot_read


def input_name(path: str) -> str:
    return "standard input" if path == "-" else path


def open_input(path: str) -> BinaryIO:
    """Closing it leaves standard input open."""
    return open(0 if path == "-" else path, "rb", closefd=path != "-")


def read_start(path: str, size: int) -> bytes:
    """At most `size` bytes, so that a file past some limit is never read whole."""
    try:
        with open_input(path) as file:
            return file.read(size)
    except OSError as error:
        raise cannot_read(path, error) from None
