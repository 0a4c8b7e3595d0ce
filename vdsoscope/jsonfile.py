"""Read a JSON file that an editor or a shell on any system may have saved."""

import json
import os
from typing import Any

from vdsoscope.errors import InputError
from vdsoscope.opening import read_start

MAX_SIZE = 8 << 20  # real ones are under 100 KiB


def read_bytes(name: str, remedy: str) -> bytes:
    raw = read_start(name, MAX_SIZE + 1)
    if len(raw) > MAX_SIZE:
        raise InputError(f"{name} is larger than {MAX_SIZE >> 20} MiB, which is the limit", remedy)
    return raw


def decode(raw: bytes, errors: str = "replace") -> str:
    """Bytes of a legacy code page can only be in comments and names, which decide nothing."""
    encoding = json.detect_encoding(raw)
    text = raw.decode(encoding, errors if encoding.startswith("utf-8") else "replace")
    return text.lstrip("\ufeff").rstrip("\x1a\0")


def read_json(path: str | os.PathLike[str], remedy: str) -> Any:
    name = os.fspath(path)
    text = decode(read_bytes(name, remedy))
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        where = f"{error.msg}, at line {error.lineno}, column {error.colno}" if text.strip() else "it is empty"
        raise InputError(f"{name} is not JSON: {where}", remedy) from None
    except (RecursionError, ValueError):
        raise InputError(f"{name} is nested too deeply, or holds a huge number", remedy) from None
