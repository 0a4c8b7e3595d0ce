import os
from typing import Annotated

from typer import Argument

from vdsoscope.cli import options
from vdsoscope.render.json import print_json
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen
from vdsoscope.render.where import after_crash, show_where


def command(
    addresses: Annotated[
        list[str] | None,
        Argument(
            metavar="[ADDRESS]...",
            help="An address such as 0x7a3, [vdso]+0x7a3 or SYMBOL+0x1c, or the path of a core file or a log. "
            "Default: read a log from stdin.",
        ),
    ] = None,
    abi: options.Abi = None,
    pid: options.Pid = None,
    file: options.File = None,
    index: options.Index = None,
    debug_file: options.DebugFile = None,
    json: options.Json = False,
) -> None:
    """Look up an address in the vDSO, or explain a crash there.

    Shows the function and the instruction at each address. It also finds the addresses in backtraces, crash logs and
    perf output. Given only a core file, it says whether the crash was in the vDSO, and why.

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
    if json:
        print_json(result)
    else:
        show_where(Screen(), result, of_core=source.core is not None and not (logs or given.addresses))
        if result.crash:
            show_next(Screen(), after_crash(result.crash, given.file, program))
