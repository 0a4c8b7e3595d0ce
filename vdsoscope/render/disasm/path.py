"""The text of `disasm FUNCTION --run`."""

import collections
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vdsoscope.render.arithmetic import arithmetic_rows, scaling_in_words
from vdsoscope.render.disasm.housekeeping import fold_housekeeping
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import KIND_COLOURS, compact_instruction
from vdsoscope.values import count, spell_result

if TYPE_CHECKING:
    from vdsoscope.listing.results import Disassembly, Instruction, PathStep, SteppedCall

_SHORTEST_FOLD = 8  # instructions
_TEXT_WIDTH = 30
_MASKS = 2**61  # larger values are masks or negative, and read better in hex


def _runs(path: Sequence["PathStep"]) -> Iterator[tuple[bool, list["PathStep"]]]:
    """The path in runs, each with whether it only repeats instructions and can be folded."""
    first = {step.address: n for n, step in reversed(list(enumerate(path)))}
    for repeats, run in itertools.groupby(enumerate(path), lambda at: first[at[1].address] < at[0] and not at[1].kind):
        steps = [step for _, step in run]
        yield repeats and len(steps) >= _SHORTEST_FOLD, steps


def _outcome(step: "PathStep") -> str:
    """A bare number is always the instruction's result, so a comparison, which has none, shows no number."""
    if step.decides:
        return f"{step.note}, which leads to the syscall"
    if step.note:
        return step.note.replace("CLOCK_", "")
    if step.value is None or step.compares:
        return ""
    return hex(step.value) if step.value >= _MASKS else str(step.value)


def _show_step(screen: Screen, step: "PathStep", digits: int, purpose: str | None) -> None:
    colour = "red" if step.decides else KIND_COLOURS[step.kind]
    outcome = _outcome(step)
    style = colour or ("green" if " = " in outcome else "dim")
    said = " ".join(filter(None, (outcome, purpose and f"; {purpose}")))
    text: Cell = f"{compact_instruction(step.text):<{_TEXT_WIDTH}} ", colour
    screen.line((f"  {step.address:{digits}x}  ", "dim"), text, (said, style))


def _show_steps(screen: Screen, path: Sequence["PathStep"], listed: dict[int, "Instruction"]) -> None:
    digits = len(f"{max(step.address for step in path):x}")
    margin = " " * (digits + 4)
    block, source = None, None
    for repeats, steps in _runs(path):
        if repeats and screen.is_short:
            rounds = max(collections.Counter(step.address for step in steps).values())
            span = f"{min(step.address for step in steps):x} to {max(step.address for step in steps):x}"
            again = f"{span} again, up to {rounds} times" if rounds > 1 else f"{span} again"
            screen.line(margin, (f"... {count(len(steps), 'instruction')} folded: {again} (see -v)", "yellow"))
            continue
        for step, folded in fold_housekeeping(
            steps, lambda step: listed.get(step.address) if screen.is_short else None
        ):
            if step.block != block:
                block = step.block
                screen.line((block or "", "bold"))
            if folded:
                screen.line((f"  {step.address:{digits}x}  {folded}", "dim"))
                continue
            if step.file and (step.file, step.line) != source:
                source = step.file, step.line
                screen.line(margin, (f"{os.path.basename(step.file)}:{step.line}", "dim"))
            _show_step(screen, step, digits, listed[step.address].purpose if step.address in listed else None)


def _remarks(call: "SteppedCall", is_short: bool) -> Iterator[str]:
    if call.clock_assumed:
        yield f"No clock was given, so this call used {call.clock}. To choose one, write {call.function}:CLOCK."
    if call.function == "getrandom":
        yield "Values that could reveal the key or the random bytes are not shown."
    if call.discarded and not is_short:
        yield (
            f"vdsoscope discarded {count(call.discarded, 'earlier attempt')}, because the kernel updated the time "
            "while the call was being stepped."
        )
    if call.on_copy:
        yield "The kernel kept updating [vvar] during the steps, so this call ran on a copy of that page."


def show_path(screen: Screen, result: "Disassembly", path: Sequence["PathStep"], call: "SteppedCall") -> None:
    name = f"{call.function}({call.clock or ''})"
    screen.heading(f"One real call of {name}, step by step", gap=False)
    screen.line(("Each line shows the instruction's result, or the field that it read or wrote.", "dim"))
    screen.line()
    _show_steps(screen, path, {insn.address: insn for function in result.functions for insn in function.instructions})
    screen.heading("The result")
    outputs = ", ".join(f"{output} = {value}" for output, value in call.outputs.items())
    screen.line(f"  Returned {spell_result(call.returned)}", (f", with {outputs}" if outputs else "", "green"))
    entries = count(len(call.syscalls), "syscall") + (f" ({', '.join(call.syscalls)})" if call.syscalls else "")
    screen.line(f"  Ran {count(len(path), 'instruction')} and ", (entries, "red" if call.syscalls else "green"))
    if call.arithmetic:
        screen.heading("The arithmetic")
        terms = call.arithmetic
        screen.table(arithmetic_rows(terms, terms.delta, terms.paravirtual), indent=2)
        if words := scaling_in_words(terms):
            screen.line("  ", words)
    screen.heading("Why it needs a syscall" if call.syscalls else "Why there is no syscall")
    screen.line("  ", call.reason)
    if remarks := " ".join(_remarks(call, screen.is_short)):
        screen.line()
        screen.line((remarks, "dim"))
