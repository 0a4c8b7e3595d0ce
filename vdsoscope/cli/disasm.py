from typing import Annotated

from typer import Argument, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render import progress
from vdsoscope.render.disasm.path import show_path
from vdsoscope.render.disasm.text import show_disasm
from vdsoscope.render.json import print_json
from vdsoscope.render.next_for_images import (
    ImageChoice,
    after_disasm,
    after_path,
)
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen, warn

_WHAT = "What to show"
_X86_ABIS = ("x86_64", "i386", "x32")


def command(
    function: Annotated[
        str | None,
        Argument(
            metavar="[FUNCTION]",
            help="An export such as clock_gettime, an internal name or an address. "
            "FUNCTION:CLOCK implies --run. Default: all code.",
        ),
    ] = None,
    run: Annotated[
        bool, Option("--run", help="Step a real call, and show only what it runs, with values.", rich_help_panel=_WHAT)
    ] = False,
    syntax: Annotated[str, Option(metavar="intel|att", help="For x86 code.", rich_help_panel=_WHAT)] = "intel",
    dot: Annotated[
        bool, Option("--dot", help="Print the control-flow graph for Graphviz.", rich_help_panel=_WHAT)
    ] = False,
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
      vdsoscope disasm clock_gettime:MONOTONIC
      vdsoscope disasm getcpu --run
      vdsoscope disasm time --dot | dot -Tsvg > time.svg
    """
    if dot and json:
        raise vdsoscope.InputError("--dot and --json each choose the format", "Give one of them.")
    if dot and (run or ":" in (function or "")):
        raise vdsoscope.InputError(
            "--dot draws every path, and a real call takes only one", "Leave out --dot, or else --run and the clock."
        )
    result = vdsoscope.disasm(
        function, run=run, syntax=syntax, abi=abi, pid=pid, file=file, index=index, debug_file=debug_file
    )
    if syntax != "intel" and result.abi not in _X86_ABIS:
        warn(f"--syntax {syntax} is ignored: {result.abi} code has only one.")
    image = ImageChoice(abi, pid, file, index, debug_file)
    if json:
        print_json(result)
    elif dot:
        progress.clear()
        print(vdsoscope.to_dot(result), end="")
    elif result.path and result.call:
        show_path(Screen(), result.path, result.call)
        show_next(Screen(), after_path(result.call, image))
    else:
        show_disasm(Screen(), result)
        show_next(Screen(), after_disasm(result, image, syntax))
