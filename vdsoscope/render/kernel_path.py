"""The text of `kernel-path`."""

from typing import TYPE_CHECKING

from vdsoscope.render.screen import Screen
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.kernel_path.report import KernelPath


def show_kernel_path(screen: Screen, result: "KernelPath") -> None:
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
        "Times include callees and ftrace's own cost."
        if timed
        else "No times are shown, because this kernel has no function_graph tracer for private ftrace instances."
    )
    screen.line((f"{note} Entry code and inlined functions cannot be traced.", "dim"))
