"""Options that several commands share."""

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Abi = Annotated[str | None, Option("--abi", metavar="ABI", help="The vDSO of this ABI, such as i386.")]
Pid = Annotated[int | None, Option("--pid", metavar="PID", help="Read a running process.")]
File = Annotated[str | None, Option("--file", metavar="PATH", help="Read a dump.")]
Index = Annotated[int | None, Option("--index", metavar="N", help="Pick among the images that info lists.")]
