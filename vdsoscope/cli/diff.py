from typing import Annotated

from typer import Argument, Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.diff import show_diff
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen

_OLD = "The old vDSO: a dump, a core file, a kernel image, 'live' for this machine's, or pid:PID for a process's."


def command(
    a: Annotated[str, Argument(metavar="A", help=_OLD)],
    b: Annotated[str, Argument(metavar="B", help="The new vDSO, given in the same way as A.")],
    abi: Annotated[
        str | None, Option("--abi", metavar="ABI", help="Compare only the vDSOs of this ABI, such as i386.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Show all changed code and every patch, however long.")] = False,
    json: options.Json = False,
) -> None:
    """Compare two vDSOs, or the vDSOs of two kernels.

    It lists the functions that were added, removed or changed. Two copies of the same build are compared byte for
    byte, which finds patches in a running process. The exit status is 1 if anything differs.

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
    raise Exit(not result.identical)
