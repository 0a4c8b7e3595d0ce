"""The text of `disasm`."""

import os
from typing import TYPE_CHECKING

from vdsoscope.calls import short_name
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import KIND_COLOURS, compact_instruction, fallback_text

if TYPE_CHECKING:
    from vdsoscope.listing.results import DisassembledFunction, Disassembly, Instruction


_TEXT_WIDTH = 30


class _Listing:
    def __init__(self, screen: Screen, result: "Disassembly") -> None:
        self._screen, self._result = screen, result
        self._names: dict[int, str] = {function.address: function.name for function in result.functions}
        self._names |= {i.address: i.label for function in result.functions for i in function.instructions if i.label}
        self._digits = len(f"{max(self._names, default=0):x}")
        self._source: tuple[str | None, int | None] = None, None

    def _show_alternatives(self, insn: "Instruction") -> None:
        here = [each for each in self._result.alternatives if each.address == insn.address]
        texts = ("; ".join(i.text for i in each.instructions) or "no-ops" for each in here)
        if here:
            said = f"at boot, {here[0].size} bytes here may become: {', or '.join(texts)}"
            self._screen.line((f"  {'':{self._digits}}  ; ", "dim"), (said, "dim"))

    def _new_source_line(self, insn: "Instruction") -> str | None:
        before, self._source = self._source, (insn.file, insn.line)
        return f"{os.path.basename(insn.file)}:{insn.line}" if insn.file and self._source != before else None

    def _show_instruction(self, insn: "Instruction") -> None:
        text, note = compact_instruction(insn.text), insn.brief
        head, _, last = text.rpartition(" ")
        if insn.target in self._names and last.lstrip("#")[:1].isdigit():
            text = f"{head} {self._names[insn.target]}"
            note = (note or "").removeprefix(self._names[insn.target]).removeprefix(", which ").removeprefix("; ")
        note = "; ".join(filter(None, (note, None if insn.reached else "not reached", self._new_source_line(insn))))
        asked_for = self._result.asked_for
        is_asked_for = asked_for is not None and 0 <= asked_for - insn.address < len(insn.bytes)
        address = f"{'>' if is_asked_for else ' '} {insn.address:{self._digits}x}  ", "bold" if is_asked_for else "dim"
        colour = KIND_COLOURS[insn.kind]
        if note:
            self._screen.line(address, (f"{text:<{_TEXT_WIDTH}} ", colour), ("; ", "dim"), (note, colour or "dim"))
        else:
            self._screen.line(address, text)

    def show(self, function: "DisassembledFunction") -> None:
        self._screen.line((f"{function.name}:", "bold"), (" (name inferred)" * function.inferred, "dim"))
        block, is_first = None, True
        for insn in function.instructions:
            is_shown = insn.reached or not insn.padding
            if is_shown and insn.block != block:
                block = insn.block
                if not is_first:
                    self._screen.line()
                if block:
                    self._screen.line(("# ", "green"), (block, "green"))
            if insn.label:
                self._screen.line((f"{insn.label}:", "yellow"))
            self._show_alternatives(insn)
            if is_shown:
                self._show_instruction(insn)
                is_first = False


def _show_explanation(screen: Screen, result: "Disassembly") -> None:
    screen.heading(f"How {short_name(result.functions[0].name)} works", gap=False)
    for number, sentence in enumerate(result.explanation, 1):
        screen.line(f"  {number}. ", sentence)
    screen.line()


def _show_summary(screen: Screen, result: "Disassembly") -> None:
    screen.heading("Summary")
    is_understood = result.explanation and not result.limits
    pages = ", ".join(result.data_pages) or ("none" if is_understood else "no page that could be resolved")
    if "page -" in pages:
        pages += " (counted back from the image)"
    rows: list[tuple[str, Cell]] = [
        ("reads the counters", ", ".join(result.counters) or "none"),
        ("reads the data pages", pages),
        ("falls back to", fallback_text(result.fallbacks)),
    ]
    if patched_in := {i.text for each in result.alternatives for i in each.instructions if i.kind}:
        rows.append(("may be patched to use", ", ".join(sorted(patched_in))))
    if result.debug_file:
        rows.append(("names and lines from", result.debug_file))
    screen.table(rows, indent=2)
    for said in filter(None, (result.limits, result.remark)):
        screen.line((said, "yellow"))


def show_disasm(screen: Screen, result: "Disassembly") -> None:
    if result.explanation:
        _show_explanation(screen, result)
    listing = _Listing(screen, result)
    for number, function in enumerate(result.functions):
        if number:
            screen.line()
        listing.show(function)
    _show_summary(screen, result)
    # The opening lines have long scrolled away.
    if len(result.explanation) > 1:
        screen.line()
        screen.line(" ".join(result.explanation[:2]))
