"""The text of `verify`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vdsoscope.calls import is_left_alone
from vdsoscope.render.next_steps import DOCTOR, Step, show_next
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import clock_list, how_syscalls_were_caught, listed
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.verify.report import CallVerdict, Verification

_SECTIONS = {"user-space": "Stay in user space", "kernel": "Enter the kernel", "not-called": "Not called"}


def _remark(row: "CallVerdict") -> Cell:
    """Empty for a call that just works."""
    is_own_syscall = row.syscalls in ((), (row.function,))
    parts = [
        "WRONG RESULT" if row.correct is False else None,
        None if is_own_syscall else f"makes the syscall {', '.join(row.syscalls)}",
        row.reason,
        row.error and f"here the call fails with {row.error}{', as the syscall does' * bool(row.correct)}",
    ]
    style = "red" if row.correct is False else "yellow" if row.correct is None else "dim"
    return "; ".join(filter(None, parts)), style


def _show_section(screen: Screen, rows: list["CallVerdict"]) -> None:
    """Functions share a line if they have the same clocks and the same remark."""
    clocks: dict[tuple[str, Cell], list[str | None]] = {}
    for row in rows:
        clocks.setdefault((row.function, _remark(row)), []).append(row.clock)
    functions: dict[tuple[str, Cell], list[str]] = {}
    for (function, remark), names in clocks.items():
        functions.setdefault((clock_list(names), remark), []).append(function)
    for (clock_names, remark), alike in functions.items():
        if clock_names:
            if not clock_names[0].isalpha():
                clock_names = f"with clock id {listed(clock_names.split(), 'or')}"
            screen.line("  ", (f"{', '.join(alike)}  ", "cyan"), clock_names)
        else:
            screen.line("  ", (", ".join(alike), "cyan"))
        if remark[0]:
            screen.line("    ", remark)


def _results(rows: Sequence["CallVerdict"]) -> str:
    judged = [row.correct for row in rows if row.verdict != "not-called" or row.correct is False]
    correct, wrong, unchecked = (judged.count(each) for each in (True, False, None))
    if judged and correct == len(judged):
        return f"All {correct} results are correct."
    parts = [
        f"{count(correct, 'result')} {'is' if correct == 1 else 'are'} correct",
        wrong and f"{wrong} {'is' if wrong == 1 else 'are'} wrong",
        unchecked and f"{unchecked} could not be checked",
    ]
    return "; ".join(part for part in parts if part) + "."


def _is_routine(row: "CallVerdict", result: "Verification") -> bool:
    return row.correct is not False and (row.clock in result.unused_clocks or is_left_alone(row.function))


def _show_left_out(screen: Screen, rows: list["CallVerdict"]) -> None:
    calls = [row for row in rows if row.clock]
    unchecked = sum(row.correct is None for row in calls)
    said = [f"Add -v to see {count(len(calls), 'call')} with invalid or disabled clock ids."] if calls else []
    if unchecked:
        said.append(f"The results of {unchecked} of those could not be checked.")
    if functions := len(rows) - len(calls):
        said.append(f"-v also lists {count(functions, 'function')} that cannot safely be called.")
    if said:
        screen.line((" ".join(said), "dim"))


def _show_calls(screen: Screen, result: "Verification") -> None:
    left_out = [row for row in result.calls if screen.is_short and _is_routine(row, result)]
    shown = [row for row in result.calls if row not in left_out]
    stay, enter = (sum(row.verdict == verdict for row in shown) for verdict in ("user-space", "kernel"))
    screen.line((f"{stay} calls stay in user space and {enter} enter the kernel. {_results(shown)}", "bold"))
    for verdict, title in _SECTIONS.items():
        if rows := [row for row in shown if row.verdict == verdict]:
            screen.heading(title)
            _show_section(screen, rows)
    screen.line()
    setting = f"{result.abi} vDSO, clocksource {result.clocksource or 'unknown'}"
    screen.line((f"{setting}. {how_syscalls_were_caught(result.witness)}", "dim"))
    _show_left_out(screen, left_out)


def _next_steps(result: "Verification") -> list[Step]:
    if any(row.correct is False for row in result.calls):
        return [Step("find out why a result is wrong", ("doctor",))]
    verdicts = {row.clock: row.verdict for row in result.calls if row.function == "clock_gettime"}
    return [DOCTOR] if verdicts.get("CLOCK_MONOTONIC") == "kernel" else []


def show_verify(screen: Screen, result: "Verification", required: Sequence[str] = ()) -> None:
    """`required` has the calls as the user wrote them. A short answer about those leaves the other calls out."""
    for failure in result.failures:
        screen.line(("FAILED  ", "red"), failure)
    if required and not result.failures:
        screen.line(("PASSED  ", "green"), f"{listed(required)} {'stay' if required[1:] else 'stays'} in user space.")
    if required and screen.is_short:
        results = _results([row for row in result.calls if not _is_routine(row, result)]).lower()
        screen.line((f"For the valid clock ids, {results} -v lists every call.", "dim"))
    else:
        if required or result.failures:
            screen.line()
        _show_calls(screen, result)
    show_next(screen, _next_steps(result))
