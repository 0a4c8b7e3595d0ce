from typing import Annotated

from typer import Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.host.helpers import leave_no_cores
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen
from vdsoscope.render.verify import show_verify


def command(
    abi: Annotated[str | None, Option("--abi", metavar="ABI", help="Call the vDSO of this ABI, such as i386.")] = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="CALL", help="Exit 1 unless FUNCTION[:CLOCK] stays in user space. Repeatable."),
    ] = None,
    witness: Annotated[
        str | None, Option(metavar="seccomp|sud", help="How the kernel reports syscalls. Default: one that works.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Prove which calls stay in user space.

    \b
    Example:
      vdsoscope verify --require clock_gettime:monotonic
    """
    leave_no_cores()
    result = vdsoscope.verify(abi=abi, require=require or (), witness=witness)
    if json:
        print_json(result)
    else:
        show_verify(Screen(), result, any_required=bool(require))
    raise Exit(not result.has_passed)
