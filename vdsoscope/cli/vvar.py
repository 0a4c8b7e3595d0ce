import contextlib
import time
from typing import Annotated

from typer import Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen
from vdsoscope.render.vvar import show_reading, show_vvar


def command(
    watch: Annotated[bool, Option("--watch", help="Print a line twice a second, until Ctrl-C.")] = False,
    json: options.Json = False,
) -> None:
    """Decode the kernel's data page, and check it.

    \b
    Example:
      vdsoscope vvar --watch
    """
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(Screen(), json)
    elif json:
        print_json(vdsoscope.vvar())
    else:
        show_vvar(Screen(), vdsoscope.vvar())


def _watch(screen: Screen, json: bool) -> None:
    from vdsoscope.commands.vvar.report import readings

    for n, page in enumerate(readings()):
        if json:
            print_json(page, indent=None)
        else:
            show_reading(screen, page, first=n == 0)
        screen.stream.flush()
        time.sleep(0.5)
