import itertools
from typing import Annotated

from typer import Exit, Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.cli.render import Cell, Screen, clock_list, print_json

_VERDICTS = {"user-space": ("user space", "green"), "kernel": ("kernel", "yellow"), "not-called": ("not called", "dim")}
_VALUES: dict[bool | None, Cell] = {True: "correct", False: ("WRONG", "red"), None: ("unchecked", "dim")}


def command(
    abi: options.Abi = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="CALL", help="Exit 1 unless FUNCTION[:CLOCK] stays in user space. Repeatable."),
    ] = None,
    witness: Annotated[
        str | None, Option(metavar="seccomp|sud", help="How the kernel reports syscalls. Default: one that works.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Prove which calls stay out of the kernel.

    \b
    Example:
      vdsoscope verify --require clock_gettime:monotonic
    """
    result = vdsoscope.verify(abi=abi, require=require or (), witness=witness)
    if json:
        print_json(result)
    else:
        screen = Screen()
        screen.line(f"{result.abi} vDSO, clocksource {result.clocksource or 'unknown'}, witness {result.witness}")
        for function, rows in itertools.groupby(result.calls, lambda row: row.function):
            screen.heading(function)
            alike: dict[tuple[str, bool | None, tuple[str, ...], str | None, str | None], list[str | None]] = {}
            for row in rows:
                alike.setdefault((row.verdict, row.correct, row.syscalls, row.error, row.reason), []).append(row.clock)
            for (verdict, correct, syscalls, error, reason), clocks in alike.items():
                label, colour = _VERDICTS[verdict]
                value = _VALUES[correct] if verdict != "not-called" or correct is False else ""
                lead: list[Cell] = [
                    "  ",
                    (f"{label:<12}", colour),
                    value,
                    " " * (11 - len(value if isinstance(value, str) else value[0])),
                ]
                how = f"syscall {', '.join(syscalls)}{f' gives {error}' if error else ''}: " if syscalls else ""
                details: list[Cell] = [text for text in (clock_list(clocks),) if text]
                details += [(how + reason, "dim")] if reason else []
                for n, detail in enumerate(details or [""]):
                    screen.line(*([" " * 25] if n else lead), detail)
        screen.line()
        for failure in result.failures:
            screen.line(("FAILED  ", "red"), failure)
        if not result.failures:
            stay = sum(row.verdict == "user-space" for row in result.calls)
            enter = sum(row.verdict == "kernel" for row in result.calls)
            met = " Every required call stays in user space." if require else ""
            screen.line(f"{stay} calls stay in user space and {enter} enter the kernel; no result is wrong.{met}")
    raise Exit(bool(result.failures))
