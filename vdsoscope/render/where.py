"""The text of `where`."""

import collections
from typing import TYPE_CHECKING

from vdsoscope.render.next_steps import Step, as_argument, can_be_read_again
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import compact_instruction
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.where.results import Crash, Place, Whereabouts

_MOST_IN_FULL = 4  # more places than this get a line each
_FAULTS_OF_THE_PROGRAM = ("bad-pointer", "bad-stack", "vsyscall", "elsewhere")


def _name(place: "Place") -> str:
    return f"{place.function}+{place.offset:#x}" if place.function else f"({place.region})"


def _show_code(screen: Screen, place: "Place") -> None:
    digits = len(f"{place.around[-1].address:x}")
    for insn in place.around:
        here = 0 <= place.address - insn.address < len(insn.bytes)
        style = "bold" if here else ""
        lead = f"  {'>' if here else ' '} {insn.address:{digits}x}  ", style or "dim"
        text = compact_instruction(insn.text)
        if insn.brief and not insn.brief.startswith(".L"):  # a label means nothing outside the whole listing
            screen.line(lead, (f"{text:<32} ", style), ("; ", "dim"), (insn.brief, "cyan" if insn.kind else "dim"))
        else:
            screen.line(lead, (text, style))


def _show_place(screen: Screen, place: "Place", times: int) -> None:
    repeated = f", {times:,} times" if times > 1 else ""
    if place.region == "vsyscall":
        where, _, advice = (place.remark or "").partition(". ")
        screen.line((f"{place.address:#x} is {' '.join(filter(None, (place.function, where)))}", "bold"), repeated)
        screen.table([("note", (advice, "yellow"))], indent=2)
        return
    if not place.function:
        screen.line((f"{place.address:#x}", "bold"), f" is {place.remark}{repeated}")
        return
    inferred = " (an inferred name)" if place.inferred else ""
    screen.line((f"{place.address:#x} is {_name(place)}", "bold"), inferred + repeated)
    rows: list[tuple[Cell, Cell]] = []
    if place.remark:
        rows.append(("note", (place.remark, "yellow")))
    if place.block:
        rows.append(("block", place.block))
    rows.append(("reached from", ", ".join(place.exports) or "no export"))
    if place.file:
        rows.append(("source", f"{place.file}:{place.line}"))
    screen.table(rows, indent=2)
    screen.line()
    _show_code(screen, place)


def _show_table(screen: Screen, counted: list[tuple["Place", int]]) -> None:
    rows = []
    for place, times in sorted(counted, key=lambda row: -row[1]):
        source = f"{place.file.rpartition('/')[2]}:{place.line}" if place.file else None
        what = "; ".join(filter(None, (place.block, compact_instruction(place.text or ""), source)))
        marks = "*" * place.inferred + "?" * bool(place.text and place.remark)
        rows.append((f"{times:,}", f"{place.address:#x}", _name(place) + marks, what or place.remark or ""))
    screen.table(rows, (">count", ">address", "function", "block; instruction"))
    screen.line()
    if any(place.inferred for place, _ in counted):
        screen.line(("* vdsoscope inferred this name. It is not a symbol in the vDSO.", "dim"))
    if any(place.text and place.remark for place, _ in counted):
        screen.line(("? This location is uncertain. With --json, its 'remark' says why.", "yellow"))


def _show_crash(screen: Screen, crash: "Crash") -> None:
    if crash.kind == "sent":
        verdict = "The process was stopped by a signal while in the vDSO."
    elif crash.kind == "unknown" and crash.remark:
        verdict = "It is not known whether the crash began in the vDSO."
    elif crash.in_vdso:
        verdict = "The crash was in the vDSO."
    elif crash.kind == "elsewhere" and crash.remark:
        verdict = "The last signal was not in the vDSO, but an earlier one may have led to it."
    elif crash.kind == "elsewhere":
        verdict = "The crash was not in the vDSO."
    else:
        verdict = "The crash was at the vsyscall page, not in the vDSO."
    screen.heading(verdict, gap=False)
    signal = f"{crash.signal_name} in thread {crash.thread}"
    if crash.fault_address is not None:
        signal += f", accessing address {crash.fault_address:#x}"
    if crash.reraised_as:
        signal += f"; a handler caught it, and the process ended with {crash.reraised_as}"
    rows: list[tuple[str, Cell | None]] = [
        ("signal", signal),
        ("at", f"{crash.pc:#x}, {crash.location or 'in no mapped file'}"),
        ("call", " or ".join(crash.calls)),
        ("called from", crash.caller),
        ("cause", None if crash.kind == "elsewhere" else (crash.cause or "unknown", "yellow")),
        ("what to do", crash.remedy),
        ("note", crash.remark),
    ]
    screen.table([(title, cell) for title, cell in rows if cell], indent=2)


def show_where(screen: Screen, result: "Whereabouts", of_core: bool) -> None:
    if result.crash:
        _show_crash(screen, result.crash)
        if result.places:
            screen.line()
    elif of_core:
        screen.line("This core records no crash: it was taken from a running process.")
    times = collections.Counter((place.address, place.remark) for place in result.places)
    distinct = {(place.address, place.remark): place for place in result.places}
    if len(distinct) > _MOST_IN_FULL:
        _show_table(screen, [(place, times[key]) for key, place in distinct.items()])
    else:
        for key, place in distinct.items():
            _show_place(screen, place, times[key])
            if not of_core:
                screen.line()
    if of_core:
        return
    legacy = sum(place.region == "vsyscall" for place in result.places)
    found = f"{count(len(result.places) - legacy, 'address')} in the {result.abi} vDSO of {result.origin}."
    if legacy:
        found = f"{count(legacy, 'address')} in the vsyscall page" + (
            f", and {found}" if legacy < len(result.places) else "."
        )
    screen.line((found, "dim" if result.places else ""))
    if result.mismatched:
        lead = ", because" if result.mismatched == 1 else ". For example,"
        screen.line((f"Could not look up {count(result.mismatched, 'line')}{lead} {result.mismatch}", "yellow"))
    if others := result.passed_over - result.mismatched:
        screen.line((f"Skipped {count(others, 'line')} with no vDSO address.", "dim"))
    if result.unplaced:
        lines = count(result.unplaced, "line")
        advice = "Give --pid or a core file, or add --show-mmap-events to perf script."
        screen.line((f"Could not look up {lines}, because the vDSO's base address is unknown. {advice}", "yellow"))


def after_crash(crash: "Crash", core: str | None, program: str | None) -> list[Step]:
    """`program` is the executable that the core file names."""
    if crash.kind == "seccomp":
        return [Step("see which other calls the seccomp profile breaks", ("audit", "--seccomp", "PROFILE"))]
    if crash.kind in _FAULTS_OF_THE_PROGRAM and core and can_be_read_again(core):
        program = as_argument(program) if program and can_be_read_again(program) else "PROGRAM"
        words = ("-batch", "-ex", "backtrace", program, as_argument(core))
        return [Step("see which line of the program led to the crash", words, "gdb")]
    return []
