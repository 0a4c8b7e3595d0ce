"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from vdsoscope.errors import InputError
from vdsoscope.values import suggest

_IMAGE = "Which vDSO (default: this machine's)"

Json = Annotated[bool, Option("--json", help="Print one JSON object; the same as --format json.")]
Format = Annotated[str | None, Option("--format", metavar="FORMAT", help="text (default), json or prometheus.")]
FORMATS = ["text", "json", "prometheus"]
Abi = Annotated[
    str | None, Option("--abi", metavar="ABI", help="That of this ABI, such as i386.", rich_help_panel=_IMAGE)
]
Pid = Annotated[int | None, Option("--pid", "-p", metavar="PID", help="A running process's.", rich_help_panel=_IMAGE)]
File = Annotated[
    str | None,
    Option(
        "--file", metavar="PATH", help="From a dump, core file or kernel image; - is stdin.", rich_help_panel=_IMAGE
    ),
]
Index = Annotated[
    int | None, Option("--index", metavar="N", help="One of the images that info lists.", rich_help_panel=_IMAGE)
]
DebugFile = Annotated[
    str | None,
    Option(metavar="PATH", help="Its unstripped build, if not in the usual places.", rich_help_panel=_IMAGE),
]
Path = Annotated[str | None, Argument(metavar="[PATH]", help="Short for --file PATH.")]


def chosen_file(path: str | None, file: str | None) -> str | None:
    if path is not None and file not in (None, path):
        raise InputError(f"{path} and {file} each name a vDSO", "Give one at a time, or compare them with diff.")
    return file if path is None else path


def chosen_format(format: str | None, json: bool, formats: list[str]) -> str:
    if json and format not in (None, "json"):
        raise InputError(f"--json and --format {format} each choose the format", "Give one of them.")
    chosen = format or ("json" if json else "text")
    if chosen not in formats:
        raise InputError(f"there is no format '{chosen}'", suggest(chosen, formats))
    return chosen


def parse_pids(lists: list[str]) -> list[int]:
    """Each may be a list itself, split by commas or blanks."""
    pids = []
    for text in lists:
        words = text.replace(",", " ").split()
        if not words:
            raise InputError("-p was given no pid", "If it came from pidof or pgrep, no such process runs.")
        for word in words:
            if not (word.isascii() and word.isdigit() and len(word) < 20):
                raise InputError(f"'{word}' is not a pid", "Find the one you mean with ps or pgrep.")
            pids.append(int(word))
    return pids
