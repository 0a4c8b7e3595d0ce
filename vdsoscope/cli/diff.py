from typing import Annotated

from typer import Argument, Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.diff import show_diff
from vdsoscope.render.json import print_json
from vdsoscope.render.next_for_images import (
    after_diff,
)
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen

_SIDE = "A dump, a core file, a kernel image, live or pid:PID."


def command(
    a: Annotated[str, Argument(metavar="A", help=_SIDE)],
    b: Annotated[str, Argument(metavar="B", help="Likewise.")],
    abi: Annotated[
        str | None, Option("--abi", metavar="ABI", help="Only the images of this ABI, such as i386.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Show all changed code and every patch, however long.")] = False,
    json: options.Json = False,
) -> None:
    """Compare two vDSOs or kernels; exit 1 if they differ.

    \b
    Examples:
      vdsoscope diff old-vmlinuz new-vmlinuz
      vdsoscope diff old-vmlinuz new-vmlinuz --abi i386 --full
      vdsoscope diff live pid:1234
    """
    result = vdsoscope.diff(a, b, abi=abi, full=full)
    if json:
        print_json(result)
    else:
        show_diff(Screen(), result, full)
        show_next(Screen(), after_diff(result, b))
    raise Exit(not result.identical)
