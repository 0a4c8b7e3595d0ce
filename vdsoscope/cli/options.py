"""Options that several commands share."""

from typing import Annotated

from typer import Option

from vdsoscope.errors import InputError

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Abi = Annotated[str | None, Option("--abi", metavar="ABI", help="The vDSO of this ABI, such as i386.")]
Pid = Annotated[int | None, Option("--pid", metavar="PID", help="Read a running process.")]
File = Annotated[str | None, Option("--file", metavar="PATH", help="Read a dump, core or kernel; - is stdin.")]
Index = Annotated[int | None, Option("--index", metavar="N", help="Pick among the images that info lists.")]


def chosen_format(format: str | None, json: bool) -> str:
    if json and format not in (None, "json"):
        raise InputError(f"--json and --format {format} each choose the format", "Give one of them.")
    return format or ("json" if json else "text")
