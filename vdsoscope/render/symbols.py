"""The text of `symbols`."""

import itertools
from typing import TYPE_CHECKING

from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import fallback_text

if TYPE_CHECKING:
    from vdsoscope.commands.symbols.report import Symbols


def show_symbols(screen: Screen, result: "Symbols") -> None:
    by_version = sorted(result.symbols, key=lambda symbol: symbol.version or "")
    for n, (version, members) in enumerate(itertools.groupby(by_version, lambda symbol: symbol.version)):
        label = f"symbol version {version}" if version else "with no symbol version"
        screen.heading(f"Exports of the {result.abi} vDSO, {label}", n > 0)
        rows: list[tuple[Cell, ...]] = []
        for _, (first, *aliases) in itertools.groupby(members, lambda symbol: symbol.address):
            rows.append((hex(first.address), str(first.size), first.name, fallback_text(first.fallbacks)))
            rows += [("", "", (f"  alias: {alias.name} ({alias.bind.lower()})", "dim"), "") for alias in aliases]
        screen.table(rows, (">address", ">size", "name", "syscall that it can make"))
    if result.limits:
        screen.line((result.limits, "yellow"))
