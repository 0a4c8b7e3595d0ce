from typing import Annotated

from typer import Argument, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render import progress
from vdsoscope.render.disasm import show_disasm
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen


def command(
    function: Annotated[str | None, Argument(help="An export, such as clock_gettime. Default: all code.")] = None,
    syntax: Annotated[str, Option(metavar="intel|att", help="For x86 code.")] = "intel",
    dot: Annotated[bool, Option("--dot", help="Print the control-flow graph for Graphviz.")] = False,
    fields: Annotated[bool, Option("--fields", help="Name the [vvar] field behind each access.")] = False,
    abi: options.Abi = None,
    pid: options.Pid = None,
    file: options.File = None,
    index: options.Index = None,
    debug_file: options.DebugFile = None,
    json: options.Json = False,
) -> None:
    """Show how a call works, instruction by instruction.

    \b
    Examples:
      vdsoscope disasm clock_gettime
      vdsoscope disasm time --dot | dot -Tsvg > time.svg
    """
    if dot and json:
        raise vdsoscope.InputError("--dot and --json each choose the format", "Give one of them.")
    result = vdsoscope.disasm(
        function, syntax=syntax, fields=fields, abi=abi, pid=pid, file=file, index=index, debug_file=debug_file
    )
    if json:
        print_json(result)
    elif dot:
        progress.clear()
        print(vdsoscope.to_dot(result), end="")
    else:
        show_disasm(Screen(), result)
