"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from vdsoscope.errors import InputError
from vdsoscope.values import suggest

_IMAGE = "Which vDSO (default: this machine's)"

Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Format = Annotated[
    str | None, Option("--format", metavar="FORMAT", help="Print text (the default), json or prometheus.")
]
FORMATS = ["text", "json", "prometheus"]
Abi = Annotated[
    str | None, Option("--abi", metavar="ABI", help="Use the vDSO of this ABI, such as i386.", rich_help_panel=_IMAGE)
]
Pid = Annotated[
    int | None, Option("--pid", "-p", metavar="PID", help="Use the vDSO of this process.", rich_help_panel=_IMAGE)
]
File = Annotated[
    str | None,
    Option(
        "--file",
        metavar="PATH",
        help="Read the vDSO from a dump, a core file or a kernel image. Give - for stdin.",
        rich_help_panel=_IMAGE,
    ),
]
Index = Annotated[
    int | None,
    Option(
        "--index",
        metavar="N",
        help="Use vDSO number N of a kernel image, as 'vdsoscope info' lists them.",
        rich_help_panel=_IMAGE,
    ),
]
DebugFile = Annotated[
    str | None,
    Option(
        metavar="PATH",
        help="Use this unstripped build of the vDSO instead of searching for an installed one.",
        rich_help_panel=_IMAGE,
    ),
]
Path = Annotated[
    str | None, Argument(metavar="[PATH]", help="A dump, a core file or a kernel image. The same as --file PATH.")
]


def chosen_file(path: str | None, file: str | None) -> str | None:
    if path is not None and file not in (None, path):
        raise InputError(f"two files were given, {path} and {file}", "Give one at a time, or compare them with diff.")
    return file if path is None else path


def chosen_format(format: str | None, json: bool, formats: list[str]) -> str:
    if json and format not in (None, "json"):
        raise InputError(f"--json and --format {format} ask for different formats", "Give one of them.")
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
            raise InputError("-p was given no pid", "If you used pidof or pgrep, it found no such process.")
        for word in words:
            if not (word.isascii() and word.isdigit() and len(word) < 20):
                raise InputError(f"'{word}' is not a pid", "Find the one you mean with ps or pgrep.")
            pids.append(int(word))
    return pids
