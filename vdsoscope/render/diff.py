"""The text of `diff`."""

import itertools
from typing import TYPE_CHECKING

from vdsoscope.render.screen import Screen, count, fallback_text

if TYPE_CHECKING:
    from vdsoscope.commands.diff.report import Difference, ExportChange


_COLOURS = {"-": "red", "+": "green", "@": "dim", " ": ""}


def _summary(change: "ExportChange") -> str:
    parts = [f"version {change.version[0]} to {change.version[1]}"] if change.version else []
    parts += ["binding"] * bool(change.binding)
    if change.fallbacks:
        parts.append("fallbacks {} to {}".format(*(fallback_text(side)[0] for side in change.fallbacks)))
    if change.code:
        parts.append("code, -{} +{} lines".format(*(sum(line[0] == sign for line in change.code) for sign in "-+")))
    return "; ".join(parts)


def _show_patches(screen: Screen, result: "Difference") -> None:
    foreign = sum(patch.kind == "patch" for patch in result.patches)
    alternatives = count(len(result.patches) - foreign, "boot-time alternative")
    screen.heading(f"The same build, with {alternatives} and {foreign:,} other patch{'es' * (foreign != 1)}")
    for patch in result.patches:
        label = ("boot-time alternative", "dim") if patch.kind == "alternative" else ("PATCHED", "red")
        screen.line((f"{patch.address:#x} in {patch.place}: ", "bold"), label)
        screen.line(("  - ", "red"), "; ".join(patch.a))
        screen.line(("  + ", "green"), "; ".join(patch.b))
        if patch.leads_to:
            screen.line("  leads to ", (patch.leads_to, "yellow"))


def show_diff(screen: Screen, result: "Difference") -> None:
    for sign, side in (("-", result.a), ("+", result.b)):
        screen.line(
            (f"{sign * 3} ", _COLOURS[sign]), f"{side.source}: {side.abi}, build id {side.build_id or 'unknown'}"
        )
    if result.identical:
        screen.line("No difference" + ("." if result.same_build else " in exports or code, apart from addresses."))
        return
    if result.patches:
        _show_patches(screen, result)
    rows = [(("added", "green"), name, "") for name in result.added]
    rows += [(("removed", "red"), name, "") for name in result.removed]
    rows += [(("changed", "yellow"), change.name, _summary(change)) for change in result.changes]
    if rows:
        screen.heading("Exports")
        screen.table(rows, indent=2)
    for code, changes in itertools.groupby(() if result.patches else result.changes, lambda change: change.code):
        if code:
            screen.heading(", ".join(change.name for change in changes))
        for line in code:
            screen.line((line, _COLOURS[line[0]]))
