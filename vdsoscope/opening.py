"""Open a file that the user has named, where "-" is standard input."""

import json
from typing import BinaryIO

from vdsoscope.errors import InputError
from vdsoscope.shortages import cannot_read

MAX_DOCUMENT = 8 << 20  # real profiles and reports are under 100 KiB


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


def read_document(path: str, remedy: str) -> bytes:
    """All of a file that is parsed in memory, such as a seccomp profile or a saved report."""
    raw = read_start(path, MAX_DOCUMENT + 1)
    if len(raw) > MAX_DOCUMENT:
        raise InputError(f"{path} is larger than {MAX_DOCUMENT >> 20} MiB, which is the limit", remedy)
    return raw


def decode(raw: bytes, errors: str = "replace") -> str:
    """Decode as `json.loads` does, for a reader that needs the text itself."""
    return raw.decode(json.detect_encoding(raw), errors)
