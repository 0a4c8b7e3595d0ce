"""The text of `verify`."""

import itertools
from typing import TYPE_CHECKING

from vdsoscope.render.next_steps import DOCTOR, Step, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import clock_list
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.verify.report import Verification


_VERDICTS = {"user-space": ("user space", "green"), "kernel": ("kernel", "yellow"), "not-called": ("not called", "dim")}
_VALUES: dict[bool | None, Cell] = {True: "correct", False: ("WRONG", "red"), None: ("unchecked", "dim")}


def show_verify(screen: Screen, result: "Verification", any_required: bool) -> None:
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
        met = " Every required call stays in user space." if any_required else ""
        unchecked = sum(row.verdict != "not-called" and row.correct is None for row in result.calls)
        values = (
            f"{count(unchecked, 'result')} could not be checked, and no other is wrong"
            if unchecked
            else "no result is wrong"
        )
        screen.line(f"{stay} calls stay in user space and {enter} enter the kernel; {values}.{met}")
    show_next(screen, [_next_step(result)])


def _next_step(result: "Verification") -> Step:
    if any(row.correct is False for row in result.calls):
        return Step("find out why a result is wrong", ("doctor",))
    verdicts = {row.clock: row.verdict for row in result.calls if row.function == "clock_gettime"}
    if verdicts.get("CLOCK_MONOTONIC") == "kernel":
        return DOCTOR
    return Step("see what a kernel entry costs", ("bench", "--quick", "--only", "vdso,syscall"))
