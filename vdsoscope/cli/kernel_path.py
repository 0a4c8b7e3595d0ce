from typing import Annotated

from typer import Argument, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.json import print_json
from vdsoscope.render.kernel_path import after_kernel_path, show_kernel_path
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen


def command(
    call: Annotated[str, Argument(metavar="CALL", help="FUNCTION[:CLOCK], getpid, write or nop.")],
    mechanism: Annotated[
        str | None, Option(metavar="NAME", help="One of bench's. Default: vdso, or else syscall.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Show the kernel functions that a call runs (root).

    \b
    Examples:
      vdsoscope kernel-path clock_gettime:process_cputime_id
      vdsoscope kernel-path gettimeofday --mechanism syscall
    """
    result = vdsoscope.kernel_path(call, mechanism=mechanism)
    if json:
        print_json(result)
    else:
        show_kernel_path(Screen(), result)
        show_next(Screen(), after_kernel_path(result))
