from typing import Annotated

from typer import Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.json import print_json
from vdsoscope.render.maps import after_maps, show_maps
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen


def command(
    pid: Annotated[int | None, Option("--pid", "-p", metavar="PID", help="Show this running process.")] = None,
    json: options.Json = False,
) -> None:
    """Show where the vDSO and its data pages are mapped.

    Also shows the auxiliary vector, through which libc finds the vDSO.

    \b
    Example:
      vdsoscope maps --pid 1234
    """
    result = vdsoscope.maps(pid=pid)
    if json:
        print_json(result)
    else:
        show_maps(Screen(), result)
        show_next(Screen(), after_maps(result))
