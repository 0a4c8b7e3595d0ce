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
        screen.heading(f"{result.abi} exports, {f'version {version}' if version else 'without a version'}", n > 0)
        rows: list[tuple[Cell, ...]] = []
        for _, (first, *aliases) in itertools.groupby(members, lambda symbol: symbol.address):
            rows.append((hex(first.address), str(first.size), first.name, fallback_text(first.fallbacks)))
            rows += [("", "", (f"  = {alias.name} ({alias.bind.lower()})", "dim"), "") for alias in aliases]
        screen.table(rows, (">address", ">size", "name", "can end in the syscall"))
    if result.limits:
        screen.line((result.limits, "yellow"))
