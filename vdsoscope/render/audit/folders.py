"""The text of an audit of many programs, on one screen however many they are."""

import os

from vdsoscope.commands.audit.findings import KINDS
from vdsoscope.commands.audit.here import Here
from vdsoscope.commands.audit.report import AuditTarget
from vdsoscope.render.audit.parts import MOST_WARNINGS, labelled, show_this_machine, some
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.values import count

_MOST_LISTED = 12  # programs that get a line each


def _kinds_of(target: AuditTarget, own: bool) -> list[str]:
    """Those of its own code, or those that only its libraries have."""
    found = {(finding.kind, finding.own) for finding in target.findings}
    return [kind for kind in KINDS if (kind, own) in found and (own or (kind, True) not in found)]


def _a_line_each(screen: Screen, targets: list[AuditTarget]) -> None:
    rows: list[tuple[Cell, ...]] = []
    for target in targets:
        kinds = " ".join(_kinds_of(target, own=True)) or "-"
        if others := _kinds_of(target, own=False):
            kinds += f" (libraries: {' '.join(others)})"
        rows.append((target.path, (kinds, "cyan")))
    screen.table(rows, indent=2)


def _a_line_a_kind(screen: Screen, targets: list[AuditTarget]) -> None:
    own: dict[str, list[str]] = {kind: [] for kind in KINDS}
    by_library: dict[str, list[str]] = {kind: [] for kind in KINDS}
    for target in sorted(targets, key=lambda target: target.interpreter is not None):  # programs are better examples
        for kind in _kinds_of(target, own=True):
            own[kind].append(os.path.basename(target.path))
        for kind in _kinds_of(target, own=False):
            by_library[kind].append(os.path.basename(target.path))
    rows = [
        ((kind, "cyan"), f"{len(own[kind]):,}", f"{len(by_library[kind]):,}", ", ".join([*dict.fromkeys(names)][:3]))
        for kind in KINDS
        if (names := own[kind] + by_library[kind])
    ]
    if rows:
        screen.table(rows, header=("kind", ">own code", ">libraries only", "such as"), indent=2)


def show_in_brief(screen: Screen, here: Here, targets: list[AuditTarget]) -> None:
    with_findings = sum(bool(target.findings) for target in targets)
    screen.heading(f"{count(len(targets), 'program')}, {with_findings:,} with findings", gap=False)
    if len(targets) <= _MOST_LISTED:
        _a_line_each(screen, targets)
    else:
        _a_line_a_kind(screen, targets)
    if slow := [os.path.basename(t.path) for t in targets if any(finding.own for finding in t.needless_syscalls)]:
        labelled(screen, "slow", f"syscalls where the vDSO would serve, in {some(slow, 3)}", "yellow")
    show_this_machine(screen, here, targets)
    _warnings_in_brief(screen, targets)


def _warnings_in_brief(screen: Screen, targets: list[AuditTarget]) -> None:
    scripts = [os.path.basename(target.path) for target in targets if target.interpreter]
    warned: dict[str, list[str]] = {}
    for target in targets:
        for warning in target.warnings:
            if warning not in target.blind_spots and not (target.interpreter and warning in target.gaps):
                warned.setdefault(warning, []).append(os.path.basename(target.path))
    open_ended = sum(bool(target.blind_spots) for target in targets if not target.interpreter)
    if warned or open_ended or scripts:
        screen.heading("Warnings", gap=False)
    for warning in sorted(warned, key=lambda warning: -len(warned[warning]))[:MOST_WARNINGS]:
        screen.line("  ", (f"{some(warned[warning], 1)}: {warning}", "yellow"))
    if len(warned) > MOST_WARNINGS:
        screen.line("  ", (f"and {len(warned) - MOST_WARNINGS:,} more, which --verbose lists", "yellow"))
    if scripts:
        screen.line(
            "  ", (f"{count(len(scripts), 'script')}: only the interpreter is audited, not what it runs", "yellow")
        )
    if open_ended:
        screen.line("  ", (f"{open_ended:,} can load or start other code, which is not audited", "yellow"))
