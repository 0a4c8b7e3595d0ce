"""How addresses, foreign names and results are spelt."""

import dataclasses
import errno
import os
from typing import Any

SCHEMA = 1
StrPath = str | os.PathLike[str]
# In the metadata of a field whose released type has no None: the name of the field that says whether it is known.
NULL_UNLESS = "null_unless"


class Address(int):
    """An int that prints in hex, and is a "0x…" string in JSON."""

    def __repr__(self) -> str:
        return hex(self)


def printable(text: str) -> str:
    """Escape whatever a terminal could act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith('s') else 's'}"


def decode_name(raw: bytes) -> str:
    return raw.decode("utf-8", "backslashreplace")


def _plain_field(result: Any, field: "dataclasses.Field[Any]") -> Any:
    if NULL_UNLESS in field.metadata and not getattr(result, field.metadata[NULL_UNLESS]):
        return None
    return plain(getattr(result, field.name))


def plain(value: Any) -> Any:
    """A result as JSON data. Fields with repr=False are for the library and for rendering, and are left out."""
    if isinstance(value, Address):
        return hex(value)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {f.name.rstrip("_"): _plain_field(value, f) for f in dataclasses.fields(value) if f.repr}
    return value


def suggest(word: str, known: list[str]) -> str:
    """A remedy for an unknown name: the nearest known ones, or else all."""
    import difflib

    folded = {name.lower(): name for name in known}
    if near := difflib.get_close_matches(word.lower()[:100], folded, n=3, cutoff=0.6):
        return f"Did you mean {' or '.join(folded[name] for name in near)}?"
    return f"Choose from: {', '.join(known)}." if 0 < len(known) < 40 else "Check its spelling."


def spell_result(result: int) -> str:
    return f"-{errno.errorcode[-result]}" if -result in errno.errorcode else str(result)
