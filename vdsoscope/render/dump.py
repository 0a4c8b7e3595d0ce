"""What `dump` says once it has written a file."""

from typing import TYPE_CHECKING

from vdsoscope.render.screen import Screen
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.dump.report import Dump


def _show_functions(screen: Screen, result: "Dump") -> None:
    functions = result.functions or ()
    if not functions:
        screen.heading("It has no internal functions: its symbol table has the exports alone")
        return
    screen.heading(f"Symbols for {count(len(functions), 'internal function')}")
    rows = [(hex(f.address), f"{f.size:,}", f.name, ("inferred" * f.inferred, "dim")) for f in functions]
    screen.table(rows, (">address", ">bytes", "name", ""), indent=2)
    if result.debug_file:
        screen.line(f"The true names are from {result.debug_file}")
    else:
        screen.line("For the kernel's own names, install its debug package or give --debug-file.")


def _show_commands(screen: Screen, title: str, commands: tuple[str, ...]) -> None:
    screen.heading(title)
    for command in commands:
        screen.command(command)


def show_dump(screen: Screen, result: "Dump") -> None:
    what = f"Wrote the {result.abi} vDSO to {result.path}" if result.path else f"Read the {result.abi} vDSO"
    screen.line(f"{what}: {result.size:,} bytes")
    screen.line((f"sha256 {result.sha256}", "dim"))
    if result.functions is None:
        return
    _show_functions(screen, result)
    if result.gdb_commands:
        _show_commands(screen, "For gdb (add your program, core or -p PID to the last line)", result.gdb_commands)
        _show_commands(
            screen, "For perf report (as the user who runs it, before or after recording)", result.perf_commands
        )
    elif not result.build_id:
        screen.heading("gdb and perf cannot use it: they find symbols by build id, and this image has none")
