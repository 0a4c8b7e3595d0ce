"""The text of `disasm FUNCTION --run`."""

import collections
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vdsoscope.render.arithmetic import arithmetic_rows
from vdsoscope.render.screen import Screen
from vdsoscope.render.words import KIND_COLOURS, compact_instruction
from vdsoscope.values import count, spell_result

if TYPE_CHECKING:
    from vdsoscope.listing.results import PathStep, SteppedCall

_SHORTEST_FOLD = 8  # instructions
_TEXT_WIDTH = 32
_MASKS = 2**61  # larger values are masks or negative, and read better in hex


def _runs(path: Sequence["PathStep"]) -> Iterator[tuple[bool, list["PathStep"]]]:
    """The path in runs, each with whether it only repeats instructions and can be folded."""
    first = {step.address: n for n, step in reversed(list(enumerate(path)))}
    for repeats, run in itertools.groupby(enumerate(path), lambda at: first[at[1].address] < at[0] and not at[1].kind):
        steps = [step for _, step in run]
        yield repeats and len(steps) >= _SHORTEST_FOLD, steps


def _show_step(screen: Screen, step: "PathStep", digits: int) -> None:
    colour, note = KIND_COLOURS[step.kind], step.note
    if step.decides:
        colour, note = "red", f"{note}: turns off to the syscall"
    elif not note and step.value is not None:
        note = hex(step.value) if step.value >= _MASKS else str(step.value)
    text = compact_instruction(step.text)
    style = colour or ("green" if step.note and " = " in step.note else "dim")
    screen.line(
        (f"  {step.address:{digits}x}  ", "dim"),
        (f"{text:<{_TEXT_WIDTH}} ", colour),
        ((note or "").replace("CLOCK_", ""), style),
    )


def _show_steps(screen: Screen, path: Sequence["PathStep"]) -> None:
    digits = len(f"{max(step.address for step in path):x}")
    margin = " " * (digits + 4)
    block, source = None, None
    for folded, steps in _runs(path):
        if folded:
            rounds = max(collections.Counter(step.address for step in steps).values())
            span = f"{min(step.address for step in steps):x} to {max(step.address for step in steps):x}"
            again = f"{span} again, up to {rounds} times" if rounds > 1 else f"{span} again"
            screen.line(margin, (f"... {count(len(steps), 'instruction')} folded: {again}", "yellow"))
            continue
        for step in steps:
            if step.block != block:
                block = step.block
                screen.line((block or "", "bold"))
            if step.file and (step.file, step.line) != source:
                source = step.file, step.line
                screen.line(margin, (f"{os.path.basename(step.file)}:{step.line}", "dim"))
            _show_step(screen, step, digits)


def _remarks(call: "SteppedCall") -> Iterator[str]:
    if call.clock_assumed:
        yield f"No clock was given, so this is {call.clock}. For another, write {call.function}:CLOCK."
    if call.function == "getrandom":
        yield "Values that may derive from the key or the random bytes are not shown."
    if call.discarded:
        yield (
            f"Left out: {count(call.discarded, 'earlier call')} that a tick fell in. Stepping is slow, and a tick "
            "makes the seqlock retry."
        )
    if call.on_copy:
        yield "This one ran on a copy of the vDSO and its data, taken just before, with the real counter."


def show_path(screen: Screen, path: Sequence["PathStep"], call: "SteppedCall") -> None:
    name = f"{call.function}({call.clock or ''})"
    screen.heading(f"One real call of {name}, with what each step read or made", gap=False)
    screen.line()
    _show_steps(screen, path)
    screen.heading("The result")
    outputs = ", ".join(f"{output} = {value}" for output, value in call.outputs.items())
    screen.line("  ", f"{name} returned {spell_result(call.returned)}")
    if outputs:
        screen.line("  ", (outputs, "green"))
    entries = f"{len(call.syscalls)} kernel {'entry' if len(call.syscalls) == 1 else 'entries'}"
    which = f" ({', '.join(call.syscalls)})" if call.syscalls else ""
    screen.line(f"  {count(len(path), 'instruction')} run, ", (entries + which, "red" if call.syscalls else "green"))
    if call.arithmetic:
        screen.heading("The arithmetic")
        terms = call.arithmetic
        screen.table(arithmetic_rows(terms, terms.delta, terms.paravirtual), indent=2)
    screen.heading("Why it needs a syscall" if call.syscalls else "Why there is no syscall")
    screen.line("  ", call.reason)
    if remarks := " ".join(_remarks(call)):
        screen.line()
        screen.line((remarks, "dim"))
