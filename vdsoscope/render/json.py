"""Any result as JSON."""

from vdsoscope.render import progress
from vdsoscope.values import SCHEMA, plain


def to_json(result: object, *, indent: int | None = 2) -> str:
    """A result as its command prints it with `--json`. With `indent=None`, on one line."""
    import json

    return json.dumps({"schema": SCHEMA, **plain(result)}, indent=indent) + "\n"


def print_json(result: object, indent: int | None = 2) -> None:
    progress.clear()
    print(to_json(result, indent=indent), end="")
