"""The text of an audit of many programs, as a summary."""

import os
from collections import Counter

from vdsoscope.commands.audit.findings import KINDS
from vdsoscope.commands.audit.here import Here
from vdsoscope.commands.audit.inputs.targets import TYPES
from vdsoscope.commands.audit.report import AuditTarget
from vdsoscope.render.audit.parts import labelled, show_this_machine, some
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.values import count

_MOST_LISTED = 12  # programs that get a line each
_NOUNS = {"program": "program", "library": "library", "windows": "Windows file", "script": "script"}


def _kinds_of(target: AuditTarget, own: bool) -> list[str]:
    """Those of its own code, or those that only its libraries have."""
    found = {(finding.kind, finding.own) for finding in target.findings}
    return [kind for kind in KINDS if (kind, own) in found and (own or (kind, True) not in found)]


def _a_line_each(screen: Screen, targets: list[AuditTarget]) -> None:
    rows: list[tuple[Cell, ...]] = []
    for target in targets:
        kinds = " ".join(_kinds_of(target, own=True)) or "-"
        if others := _kinds_of(target, own=False):
            kinds += f" (in its libraries: {' '.join(others)})"
        rows.append((target.path, (kinds, "cyan")))
    screen.table(rows, indent=2)


def _name(target: AuditTarget) -> str:
    """What is found in a script is its interpreter's."""
    return os.path.basename(target.interpreter or target.path)


def _best_examples(targets: list[AuditTarget], kind: str) -> list[AuditTarget]:
    """Those with findings of this kind: own code before a library's, programs before the rest, then by the sites."""

    def rank(target: AuditTarget) -> tuple[bool, bool, int, int]:
        sites = sum(finding.own for finding in target.findings if finding.kind == kind)
        return target.type == "script", not sites, TYPES.index(target.type or "program"), -sites

    return sorted((target for target in targets if any(f.kind == kind for f in target.findings)), key=rank)


def _a_line_a_kind(screen: Screen, targets: list[AuditTarget]) -> None:
    rows: list[tuple[Cell, ...]] = []
    for kind in KINDS:
        if found := _best_examples(targets, kind):
            files = [target for target in found if target.type != "script"]
            own = sum(kind in _kinds_of(target, own=True) for target in files)
            counts = (own, len(files) - own, len(found) - len(files))
            examples = [*dict.fromkeys(map(_name, found))][:3]
            rows.append(((kind, "cyan"), *(f"{n:,}" for n in counts), ", ".join(examples)))
    if rows:
        screen.table(rows, header=("kind", ">own code", ">libraries only", ">scripts", "examples"), indent=2)


def _census(targets: list[AuditTarget]) -> str:
    numbers = Counter(target.type for target in targets)
    counts = (count(numbers[each], _NOUNS[each]) for each in TYPES if numbers[each])
    return ", ".join(counts).replace("librarys", "libraries")


def show_in_brief(screen: Screen, here: Here, targets: list[AuditTarget]) -> None:
    with_findings = sum(bool(target.findings) for target in targets)
    screen.heading(f"{_census(targets)}; {with_findings:,} with findings", gap=False)
    if len(targets) <= _MOST_LISTED:
        _a_line_each(screen, targets)
    else:
        _a_line_a_kind(screen, targets)
    if slow := [_name(t) for t in targets if any(finding.own for finding in t.needless_syscalls)]:
        labelled(
            screen, "slow", f"These make clock syscalls that the vDSO could answer: {some(screen, slow, 3)}", "yellow"
        )
    show_this_machine(screen, here, targets)
    _warnings_in_brief(screen, targets)


def _warnings_in_brief(screen: Screen, targets: list[AuditTarget]) -> None:
    scripts = [os.path.basename(target.path) for target in targets if target.interpreter]
    windows = [os.path.basename(target.path) for target in targets if target.type == "windows"]
    warned: dict[str, list[str]] = {}
    for target in targets:
        for warning in target.warnings:
            if warning not in target.blind_spots and not (
                target.type in ("script", "windows") and warning in target.gaps
            ):
                warned.setdefault(warning, []).append(os.path.basename(target.path))
    open_ended = sum(bool(target.blind_spots) for target in targets if not target.interpreter)
    if warned or open_ended or scripts or windows:
        screen.heading("Warnings", gap=False)
    for warning in sorted(warned, key=lambda warning: -len(warned[warning])):
        screen.line("  ", (f"{some(screen, warned[warning], 1)}: {warning}", "yellow"))
    if scripts:
        text = f"{count(len(scripts), 'script')}: only the interpreter was audited, not what the script runs"
        screen.line("  ", (text, "yellow"))
    if windows:
        text = "a Windows file is searched only for syscall stubs and shared data, and its DLLs are not read"
        screen.line("  ", (f"{some(screen, windows, 1)}: {text}", "yellow"))
    if open_ended:
        text = f"{count(open_ended, 'file')} can load or start other code at run time, which was not audited"
        screen.line("  ", (text, "yellow"))
