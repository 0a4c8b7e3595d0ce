"""Options that several commands share."""

from typing import Annotated, TypeVar

from typer import Option

from vdsoscope.errors import InputError
from vdsoscope.values import suggest

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Abi = Annotated[str | None, Option("--abi", metavar="ABI", help="The vDSO of this ABI, such as i386.")]
Pid = Annotated[int | None, Option("--pid", metavar="PID", help="Read a running process.")]
File = Annotated[str | None, Option("--file", metavar="PATH", help="Read a dump, core or kernel; - is stdin.")]
DebugFile = Annotated[
    str | None, Option(metavar="PATH", help="The image's unstripped twin, if it is not in the usual places.")
]
Index = Annotated[int | None, Option("--index", metavar="N", help="Pick among the images that info lists.")]
_Value = TypeVar("_Value")


def last_of(option: str, values: list[_Value] | None, warnings: list[str]) -> _Value | None:
    """The value that counts, of an option that takes only one."""
    if not values:
        return None
    for value in dict.fromkeys(values):
        if value != values[-1]:
            warnings.append(f"{option} {value} is ignored: only the last one, {option} {values[-1]}, counts.")
    return values[-1]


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
