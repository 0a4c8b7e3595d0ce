from typing import Annotated

from typer import Argument, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render import progress
from vdsoscope.render.disasm.next_steps import after_disasm, after_path
from vdsoscope.render.disasm.path import show_path
from vdsoscope.render.disasm.text import show_disasm
from vdsoscope.render.json import print_json
from vdsoscope.render.next_for_images import ImageChoice
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen, warn

_WHAT = "What to show"
_X86_ABIS = ("x86_64", "i386", "x32")


def command(
    function: Annotated[
        str | None,
        Argument(
            metavar="[FUNCTION]",
            help="A function such as clock_gettime, or an address. Write FUNCTION:CLOCK to step through a real call "
            "with that clock. With no FUNCTION, the whole vDSO is listed.",
        ),
    ] = None,
    run: Annotated[
        bool, Option("--run", help="Step through one real call and show its values.", rich_help_panel=_WHAT)
    ] = False,
    syntax: Annotated[
        str, Option(metavar="intel|att", help="The assembly syntax for x86 code.", rich_help_panel=_WHAT)
    ] = "intel",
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
    """Disassemble a vDSO function and explain how it works.

    On a terminal, the listing shows the path that an ordinary call takes and folds the rare cases. Add -v to see
    every instruction.

    \b
    Examples:
      vdsoscope disasm clock_gettime
      vdsoscope disasm clock_gettime:MONOTONIC
      vdsoscope disasm getcpu --run
      vdsoscope disasm time --dot | dot -Tsvg > time.svg
    """
    if dot and json:
        raise vdsoscope.InputError("--dot and --json cannot be used together", "Choose one format.")
    if dot and (run or ":" in (function or "")):
        raise vdsoscope.InputError(
            "--dot draws every path, and a real call takes only one", "Use --dot without --run or a clock."
        )
    result = vdsoscope.disasm(
        function, run=run, syntax=syntax, abi=abi, pid=pid, file=file, index=index, debug_file=debug_file
    )
    if syntax != "intel" and result.abi not in _X86_ABIS:
        warn(f"--syntax {syntax} is ignored: {result.abi} code has only one syntax.")
    image = ImageChoice(abi, pid, file, index, debug_file)
    if json:
        print_json(result)
    elif dot:
        progress.clear()
        print(vdsoscope.to_dot(result), end="")
    elif result.path and result.call:
        show_path(Screen(), result, result.path, result.call)
        show_next(Screen(), after_path(result.call))
    else:
        show_disasm(Screen(), result)
        show_next(Screen(), after_disasm(result, image, syntax))
