from typing import Annotated

from typer import Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.bench.text import show_bench
from vdsoscope.render.json import print_json
from vdsoscope.render.next_steps import TOP, show_next
from vdsoscope.render.screen import Screen


def command(
    quick: Annotated[bool, Option("--quick", help="Fewer rounds: under 5 s, not 20.")] = False,
    only: Annotated[list[str] | None, Option(metavar="MECHANISM,...", help="Such as vdso,syscall.")] = None,
    indirect: Annotated[bool, Option("--indirect", help="Also time the user code after a kernel entry.")] = False,
    plot: Annotated[str | None, Option(metavar="FILE", help="Draw it, as .png or .svg.")] = None,
    compare: Annotated[str | None, Option(metavar="FILE", help="Set it beside a run saved with --json.")] = None,
    json: options.Json = False,
) -> None:
    """Time each way into, or around, the kernel.

    \b
    Examples:
      vdsoscope bench --quick
      vdsoscope bench --only vdso,syscall --compare before.json
    """
    if plot is not None:
        from vdsoscope.render.bench.plot import check_plot

        check_plot(plot)
    result = vdsoscope.bench(quick=quick, only=only or (), indirect=indirect, compare=compare)
    try:
        if plot is not None:  # first, since a closed pipe ends the command
            vdsoscope.save_plot(result, plot)
    finally:
        if json:
            print_json(result)
        else:
            show_bench(Screen(), result)
            show_next(Screen(), [TOP])
