"""The text of `disasm`."""

from typing import TYPE_CHECKING

from vdsoscope.render.screen import Screen, fallback_text

if TYPE_CHECKING:
    from vdsoscope.listing.results import Disassembly


_COLOURS = {"kernel-entry": "red", "counter-read": "magenta", "vvar-access": "cyan", None: ""}


def show_disasm(screen: Screen, result: "Disassembly") -> None:
    names = {function.address: function.name for function in result.functions}
    names |= {i.address: i.label for function in result.functions for i in function.instructions if i.label}
    digits = len(f"{max(names, default=0):x}")
    for n, function in enumerate(result.functions):
        screen.heading(f"{function.name}:", gap=n > 0)
        for insn in function.instructions:
            if insn.label:
                screen.line((f"{insn.label}:", "yellow"))
            for each in result.alternatives:
                if each.address == insn.address:
                    texts = "; ".join(f"{i.text}{f' ({i.note})' if i.kind else ''}" for i in each.instructions)
                    screen.line(
                        (f"  {'':{digits}}  ; ", "dim"),
                        (f"at boot, {each.size} bytes here may become: {texts or 'no-ops'}", "green"),
                    )
            if insn.padding and not insn.reached:
                continue
            text, note = insn.text.replace(" ptr ", " "), insn.note
            head, _, last = text.rpartition(" ")
            if insn.target in names and last.lstrip("#")[:1].isdigit():
                text = f"{head} {names[insn.target]}"
                note = (note or "").removeprefix(names[insn.target]).removeprefix(", which ")
            note = "; ".join(filter(None, (note, None if insn.reached else "not reached")))
            address = f"  {insn.address:{digits}x}  ", "dim"
            if note:
                colour = _COLOURS[insn.kind]
                screen.line(address, (f"{text:<32} ", colour), ("; ", "dim"), (note, colour or "dim"))
            else:
                screen.line(address, text)
    screen.heading("Summary")
    rows = [
        ("reads the counters", ", ".join(result.counters) or "none"),
        ("reads kernel data in", ", ".join(result.data_pages) or "no page that could be resolved"),
        ("falls back to", fallback_text(result.fallbacks)),
    ]
    if patched_in := {i.text for each in result.alternatives for i in each.instructions if i.kind}:
        rows.append(("may be patched to use", ", ".join(sorted(patched_in))))
    screen.table(rows, indent=2)
    if result.limits:
        screen.line((result.limits, "yellow"))
