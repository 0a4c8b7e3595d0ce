"""What the texts of the audits have in common."""

from collections.abc import Iterable, Sequence

from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.audit.here import Here
from vdsoscope.commands.audit.report import AuditTarget
from vdsoscope.gates import Gap
from vdsoscope.render.screen import Screen
from vdsoscope.render.words import listed

MOST_NAMES = 5


def some(screen: Screen, names: Iterable[str], most: int = MOST_NAMES) -> str:
    """Each name once. A short screen gets the first few, and a count of the rest."""
    unique = list(dict.fromkeys(names))
    if not screen.is_short or len(unique) <= most + 1:
        return listed(unique) if unique else ""
    return f"{', '.join(unique[:most])} and {len(unique) - most:,} more"


def gap_lines(gaps: Iterable[Gap]) -> list[str]:
    """Gaps that differ only in their subjects share a line, which names every subject."""
    alike: dict[tuple[str, str], list[str]] = {}
    for gap in gaps:
        alike.setdefault((gap.reason, gap.remedy), []).append(gap.subject)
    return [str(Gap(", ".join(subjects), reason, remedy)) for (reason, remedy), subjects in alike.items()]


def labelled(screen: Screen, label: str, text: str, colour: str = "cyan") -> None:
    screen.line("  ", (f"{label:<13}", colour), text)


def show_this_machine(screen: Screen, here: Here, targets: Sequence[AuditTarget]) -> None:
    """What is true of the machine. It says nothing of which calls a program makes, or with which clocks."""
    wanted = {(t.abi, f.name) for t in targets for f in t.findings if f.kind == "vdso" and f.name in FUNCTIONS}
    names: dict[str | None, list[str]] = {}
    for abi, name in sorted(wanted, key=str):
        label = f"{name} ({abi})" if len(here.verdicts) > 1 else name or ""
        verdict = here.verdicts.get(abi, {}).get(name or "")
        names.setdefault(verdict if verdict in ("kernel", "user-space") else None, []).append(label)
    uses_page = any(finding.kind == "vsyscall" for target in targets for finding in target.findings)
    if names or uses_page:
        screen.heading("On this machine", gap=False)
    if slow := names.get("kernel"):
        text = f"The vDSO falls back to a syscall for {some(screen, slow)}. Run 'vdsoscope doctor' to see why."
        labelled(screen, "slow", text, "yellow")
    if fast := names.get("user-space"):
        but = " CPU-time clocks always need a syscall." if any(name.startswith("clock_") for name in fast) else ""
        labelled(screen, "vdso", f"The vDSO answers {some(screen, fast)} in user space.{but}")
    if unknown := names.get(None):
        why = "; ".join(here.obstacles) or "see 'vdsoscope verify'"
        labelled(screen, "vdso", f"The vDSO could not be checked for {some(screen, unknown)}: {why}.", "yellow")
    if uses_page and here.vsyscall == "none":
        labelled(screen, "vsyscall", "The vsyscall page is not mapped, so a call to it crashes.", "red")
    elif uses_page:
        text = "The vsyscall page is mapped. On a host booted with vsyscall=none, a call to it would crash."
        labelled(screen, "vsyscall", text, "yellow")
