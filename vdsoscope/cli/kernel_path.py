from typing import Annotated

from typer import Argument, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.json import print_json
from vdsoscope.render.kernel_path import show_kernel_path
from vdsoscope.render.screen import Screen


def command(
    call: Annotated[
        str,
        Argument(
            metavar="CALL", help="The call to trace: a vDSO FUNCTION[:CLOCK], getpid, write, or nop (for io_uring)."
        ),
    ],
    mechanism: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Make the call with this mechanism, such as vdso, libc or syscall. "
            "Default: vdso if the vDSO has the function, otherwise syscall.",
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Show the kernel functions that a call runs (needs root).

    Makes the call in a helper process, records it with ftrace, and prints the kernel functions as a tree.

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
