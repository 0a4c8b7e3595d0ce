from typing import Annotated

from typer import Argument, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.cli.render import Screen, count, print_json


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
        return
    screen = Screen()
    title = f"{result.call} by {result.mechanism} runs"
    if not result.functions:
        screen.line(f"{title} ", ("no kernel function: it never enters the kernel.", "green"))
        return
    screen.heading(f"{title} {count(len(result.functions), 'kernel function')}", gap=False)
    timed = result.tracer == "function_graph"
    for function in result.functions:
        time = "" if function.ns is None else f"{function.ns:,} ns"
        screen.line((f"{time:>12}" * timed + "  ", "dim"), "  " * function.depth + function.name)
    note = (
        "Times include callees and ftrace's own cost." if timed else "No times: an instance here has no function_graph."
    )
    screen.line((f"{note} Entry code and inlined functions cannot be traced.", "dim"))
