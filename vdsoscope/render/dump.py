"""What `dump` says once it has written a file."""

from typing import TYPE_CHECKING

from vdsoscope.render.screen import Screen
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.dump.report import Dump


def _show_what_it_is(screen: Screen, result: "Dump") -> None:
    screen.line()
    screen.line(
        "The vDSO is an ELF shared library that the kernel maps into every process, "
        "so that calls such as reading the clock need no syscall."
    )
    if result.exports:
        screen.line(f"This one exports {count(len(result.exports), 'function')}:")
        screen.line("  ", ", ".join(result.exports))


def _show_functions(screen: Screen, result: "Dump") -> None:
    functions = result.functions or ()
    if not functions:
        screen.heading("This vDSO has no internal functions, so only its exports were given symbols")
        return
    screen.heading(f"Added symbols for {count(len(functions), 'internal function')}")
    rows = [(hex(f.address), f"{f.size:,}", f.name, ("inferred" * f.inferred, "dim")) for f in functions]
    screen.table(rows, (">address", ">bytes", "name", ""), indent=2)
    if result.debug_file:
        screen.line(f"The kernel's own names were read from {result.debug_file}")
    else:
        screen.line(
            "These names were inferred from the code. "
            "To get the kernel's own names, install its debug package or use --debug-file."
        )


def _show_commands(screen: Screen, title: str, commands: tuple[str, ...]) -> None:
    screen.heading(title)
    for command in commands:
        screen.command(command)


def show_dump(screen: Screen, result: "Dump") -> None:
    what = f"Wrote the {result.abi} vDSO to {result.path}" if result.path else f"Read the {result.abi} vDSO"
    screen.line(f"{what}: {result.size:,} bytes")
    screen.line((f"sha256 {result.sha256}", "dim"))
    if result.functions is None:
        _show_what_it_is(screen, result)
        return
    _show_functions(screen, result)
    if result.gdb_commands:
        _show_commands(
            screen, "To use them in gdb (add your program, core file or -p PID to the last line):", result.gdb_commands
        )
        _show_commands(
            screen, "To use them in perf report (run these as the user who runs perf):", result.perf_commands
        )
    elif not result.build_id:
        screen.heading("gdb and perf cannot use this file: they need a build id, and this vDSO has none")
