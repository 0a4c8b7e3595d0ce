"""The text of `disasm`."""

import collections
import itertools
import os
from typing import TYPE_CHECKING

from vdsoscope.calls import short_name
from vdsoscope.listing.graph import spread
from vdsoscope.listing.results import KERNEL_ENTRY, NO_COUNTER_HEADING
from vdsoscope.render.disasm.housekeeping import fold_housekeeping
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import KIND_COLOURS, compact_instruction, fallback_text, listed
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.listing.results import DisassembledFunction, Disassembly, Instruction


_TEXT_WIDTH = 30


class _Listing:
    """Every instruction, in order of address."""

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
            said = f"at boot, these {here[0].size} bytes may be patched to: {', or '.join(texts)}"
            self._screen.line((f"  {'':{self._digits}}  ; ", "dim"), (said, "dim"))

    def _new_source_line(self, insn: "Instruction") -> str | None:
        before, self._source = self._source, (insn.file, insn.line)
        return f"{os.path.basename(insn.file)}:{insn.line}" if insn.file and self._source != before else None

    def _show_instruction(self, insn: "Instruction", remark: str | None) -> None:
        text, note = compact_instruction(insn.text), insn.brief
        head, _, last = text.rpartition(" ")
        if insn.target in self._names and last.lstrip("#")[:1].isdigit():
            text = f"{head} {self._names[insn.target]}"
            note = (note or "").removeprefix(self._names[insn.target]).removeprefix(", which ").removeprefix("; ")
        note = "; ".join(filter(None, (note, remark, self._new_source_line(insn))))
        asked_for = self._result.asked_for
        is_asked_for = asked_for is not None and 0 <= asked_for - insn.address < len(insn.bytes)
        address = f"{'>' if is_asked_for else ' '} {insn.address:{self._digits}x}  ", "bold" if is_asked_for else "dim"
        colour = KIND_COLOURS[insn.kind]
        if note:
            self._screen.line(address, (f"{text:<{_TEXT_WIDTH}} ", colour), ("; ", "dim"), (note, colour or "dim"))
        else:
            self._screen.line(address, text)

    def _show_name(self, function: "DisassembledFunction") -> None:
        self._screen.line((f"{function.name}:", "bold"), (" (name inferred)" * function.inferred, "dim"))

    def _show_heading(self, block: str | None) -> None:
        if block:
            self._screen.line(("# ", "green"), (block, "green"))

    def _show_label(self, insn: "Instruction") -> None:
        if insn.label:
            self._screen.line((f"{insn.label}:", "yellow"))

    def _show_function(self, function: "DisassembledFunction") -> None:
        self._show_name(function)
        block, is_first = None, True
        for insn in function.instructions:
            is_shown = insn.reached or not insn.padding
            if is_shown and insn.block != block:
                block = insn.block
                if not is_first:
                    self._screen.line()
                self._show_heading(block)
            self._show_label(insn)
            self._show_alternatives(insn)
            if is_shown:
                self._show_instruction(insn, None if insn.reached else "not reached")
                is_first = False

    def show(self) -> None:
        for number, function in enumerate(self._result.functions):
            if number:
                self._screen.line()
            self._show_function(function)


class _ShortListing(_Listing):
    """The common path in the order in which it runs, then the fallback, then a line for each side path."""

    def __init__(self, screen: Screen, result: "Disassembly") -> None:
        super().__init__(screen, result)
        self._function_of = {i.address: function for function in result.functions for i in function.instructions}
        self._code = {int(i.address): i for function in result.functions for i in function.instructions if i.reached}
        in_order = dict.fromkeys([*result.common_path, *self._code])
        self._shown = [self._code[at] for at in in_order if at in self._code and not self._code[at].side_path]
        self._targets = {insn.target for insn in self._shown}
        self._fallbacks = {insn.block for insn in self._shown if insn.kind == KERNEL_ENTRY}

    def _falls_back(self, insn: "Instruction") -> bool:
        return insn.block == NO_COUNTER_HEADING or (not insn.side_path and insn.block in self._fallbacks)

    def _destinations(self, start: "Instruction") -> list[str]:
        """The side path of `start`, the other side paths that it leads to, and the fallback if it leads there."""

        def onward(address: int) -> list[int]:
            insn = self._code[address]
            return [at for at in insn.successors if at in self._code] if insn.side_path == start.side_path else []

        reached = [self._code[address] for address in sorted(spread([int(start.address)], onward))]
        names = list(dict.fromkeys(insn.side_path for insn in (start, *reached) if insn.side_path))
        if any(map(self._falls_back, reached)):
            names.append("the fallback")
        return names

    def _way_out(self, insn: "Instruction") -> str | None:
        """Which folded code a branch leads to."""
        for address in insn.successors:
            following = self._code.get(address)
            if following and following.side_path:
                condition = "if taken" if address == insn.target else "if not taken"
                return f"{condition}: {listed(self._destinations(following), 'or')}"
        return None

    def _show_code(self) -> None:
        function, block = None, None
        for insn, folded in self._with_folds():
            is_new_function = self._function_of[insn.address] is not function
            if function and (is_new_function or insn.block != block):
                self._screen.line()
            if is_new_function:
                function = self._function_of[insn.address]
                self._show_name(function)
            if insn.block != block:
                block = insn.block
                self._show_heading(block)
            if insn.address in self._targets:
                self._show_label(insn)
            self._show_alternatives(insn)
            if folded:
                self._screen.line((f"  {insn.address:{self._digits}x}  {folded}", "dim"))
            elif not insn.padding:
                self._show_instruction(insn, self._way_out(insn))

    def _with_folds(self) -> list[tuple["Instruction", str | None]]:
        """A fold never swallows a label, a boot patch, or the first instruction of a function that is called."""
        starts = self._targets | {each.address for each in self._result.alternatives}
        is_start = (insn.address in starts for insn in self._shown)
        stretches = itertools.groupby(zip(itertools.accumulate(is_start), self._shown, strict=True), lambda at: at[0])
        return [
            each
            for _, stretch in stretches
            for each in fold_housekeeping((insn for _, insn in stretch), lambda insn: insn)
        ]

    def show(self) -> None:
        self._show_code()
        sizes = collections.Counter(insn.side_path for insn in self._code.values() if insn.side_path)
        self._screen.heading("Left out of this listing (-v shows every instruction)")
        self._screen.table([(name, count(size, "instruction")) for name, size in sizes.most_common()], indent=2)


def _can_be_short(result: "Disassembly") -> bool:
    """Only one export's listing is folded, and never when an address was asked for, since that may be anywhere."""
    has_side_paths = any(insn.side_path for function in result.functions for insn in function.instructions)
    return has_side_paths and bool(result.explanation) and result.asked_for is None


def _page_list(pages: tuple[str, ...]) -> str:
    """Each mapping is named once, as in "[vvar] pages 0, 1; [vvar_vclock] page 0"."""
    numbers = collections.defaultdict(list)
    for page in pages:
        mapping, _, number = page.rpartition(" page ")
        numbers[mapping].append(number)
    return "; ".join(f"{name} page{'s' * (len(each) > 1)} {', '.join(each)}" for name, each in numbers.items())


def _show_summary(screen: Screen, result: "Disassembly", is_short: bool) -> None:
    screen.heading("Summary")
    is_understood = result.explanation and not result.limits
    pages = _page_list(result.data_pages) or ("none" if is_understood else "no page that could be resolved")
    rows: list[tuple[str, Cell]] = [
        ("CPU counter", ", ".join(result.counters) or "none"),
        ("data pages", pages),
        ("fallback syscall", fallback_text(result.fallbacks)),
    ]
    patched_in = {i.text for each in result.alternatives for i in each.instructions if i.kind}
    if patched_in and not is_short:  # a short listing has just shown each patch in its place
        rows.append(("may be patched in at boot", ", ".join(sorted(patched_in))))
    if result.debug_file:
        rows.append(("names and lines from", result.debug_file))
    screen.table(rows, indent=2)
    for said in filter(None, (result.limits, result.remark)):
        screen.line((said, "yellow"))


def _show_explanation(screen: Screen, result: "Disassembly") -> None:
    screen.heading(f"How {short_name(result.functions[0].name)} works")
    answer, *details = result.explanation
    screen.line("  ", answer)
    for number, sentence in enumerate(details, 1):
        screen.line(f"  {number}. ", sentence)


def show_disasm(screen: Screen, result: "Disassembly") -> None:
    """The explanation comes last, where it stays on the screen. Its first sentence also opens the listing."""
    is_short = screen.is_short and _can_be_short(result)
    if len(result.explanation) > 1:
        screen.line((result.explanation[0], "bold"))
        if is_short and result.common_path:
            screen.line("This listing shows the code that a typical call runs, then the fallback.")
    if any("page -" in page for page in result.data_pages):  # a file does not say where the mappings start
        screen.line('"[vvar] page -N" is the page of kernel data that lies N pages below the vDSO.')
    if len(result.explanation) > 1:
        screen.line()
    (_ShortListing if is_short else _Listing)(screen, result).show()
    _show_summary(screen, result, is_short)
    if result.explanation:
        _show_explanation(screen, result)
