import os
from typing import Annotated

from typer import Argument

from vdsoscope.cli import options
from vdsoscope.render.json import print_json
from vdsoscope.render.next_for_images import (
    ImageChoice,
    after_where,
)
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen
from vdsoscope.render.where import show_where


def command(
    addresses: Annotated[
        list[str] | None,
        Argument(
            metavar="[ADDRESS]...", help="0x7a3, [vdso]+0x7a3, SYMBOL+0x1c, a core file or a log. Default: stdin."
        ),
    ] = None,
    abi: options.Abi = None,
    pid: options.Pid = None,
    file: options.File = None,
    index: options.Index = None,
    debug_file: options.DebugFile = None,
    json: options.Json = False,
) -> None:
    """Name an address in the vDSO, or explain a crash there.

    \b
    Examples:
      vdsoscope where '[vdso]+0x7a3'
      perf script | vdsoscope where
      vdsoscope where core
    """
    from vdsoscope.commands.where.inputs import read_log, sort_words
    from vdsoscope.commands.where.report import look_up
    from vdsoscope.commands.where.source import open_source

    given = sort_words(addresses or [], file)
    with open_source(abi, pid, given.file, index) as source:
        logs = given.logs
        if not (logs or given.addresses or source.core or given.file == "-" or os.isatty(0)):
            logs = ["-"]
        lines = [line for path in logs for line in read_log(path)]
        # An empty stdin that nobody asked for is a missing argument.
        result = look_up(source, given.addresses, lines if lines or given.logs else None, debug_file)
        program = source.core.program if source.core and result.crash else None
        if result.abi != getattr(source.image, "abi", result.abi):  # the lines have picked the 32-bit image
            abi = result.abi
    if json:
        print_json(result)
    else:
        show_where(Screen(), result, of_core=source.core is not None and not (logs or given.addresses))
        show_next(Screen(), after_where(result, ImageChoice(abi, pid, given.file, index, debug_file), program))
