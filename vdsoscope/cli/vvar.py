import contextlib
import time
from typing import Annotated

from typer import Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.json import print_json
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen
from vdsoscope.render.vvar import after_vvar, show_reading, show_vvar


def command(
    watch: Annotated[bool, Option("--watch", help="Print a line twice a second, until Ctrl-C.")] = False,
    pid: Annotated[int | None, Option("--pid", "-p", metavar="PID", help="Use this process's time namespace.")] = None,
    json: options.Json = False,
) -> None:
    """Decode [vvar], the page that the vDSO reads the time from.

    Computes each clock from the page, and compares the result with real calls.

    \b
    Examples:
      vdsoscope vvar --watch
      vdsoscope vvar --pid 1234
    """
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(Screen(), pid, json)
    elif json:
        print_json(vdsoscope.vvar(pid=pid))
    else:
        page = vdsoscope.vvar(pid=pid)
        show_vvar(Screen(), page)
        show_next(Screen(), after_vvar(page))


def _watch(screen: Screen, pid: int | None, json: bool) -> None:
    from vdsoscope.commands.vvar.report import readings

    for n, page in enumerate(readings(pid)):
        if json:
            print_json(page, indent=None)
        else:
            show_reading(screen, page, first=n == 0)
        screen.stream.flush()
        time.sleep(0.5)
