from typing import Annotated

from typer import Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.bench.text import show_bench
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen


def command(
    quick: Annotated[bool, Option("--quick", help="Run for under 5 seconds instead of about 20.")] = False,
    only: Annotated[
        list[str] | None, Option(metavar="MECHANISM,...", help="Time only these mechanisms, such as vdso,syscall.")
    ] = None,
    indirect: Annotated[
        bool, Option("--indirect", help="Also measure how much a syscall slows the code that runs after it.")
    ] = False,
    plot: Annotated[str | None, Option(metavar="FILE", help="Save a chart as a .png or .svg file.")] = None,
    compare: Annotated[
        str | None, Option(metavar="FILE", help="Compare with an earlier run that was saved with --json.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Measure what a vDSO call costs, compared with a syscall.

    It also times the other ways to call the kernel, such as io_uring or a syscall under seccomp or ptrace. Add -v for
    every mechanism, function and clock.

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
