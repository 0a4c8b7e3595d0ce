"""What the texts about one program and about many have in common."""

from collections.abc import Iterable, Sequence

from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.audit.here import Here
from vdsoscope.commands.audit.report import AuditTarget
from vdsoscope.render.screen import Screen

MOST_NAMES = 5
MOST_WARNINGS = 4


def some(names: Iterable[str], most: int = MOST_NAMES) -> str:
    """The first few, each once."""
    unique = list(dict.fromkeys(names))
    if len(unique) <= most + 1:
        return ", ".join(unique)
    return f"{', '.join(unique[:most])} and {len(unique) - most:,} more"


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
        labelled(screen, "slow", f"the vDSO enters the kernel for {some(slow)}: see 'vdsoscope doctor'", "yellow")
    if fast := names.get("user-space"):
        but = " (never for CPU-time clocks)" if any(name.startswith("clock_") for name in fast) else ""
        labelled(screen, "vdso", f"can answer in user space: {some(fast)}{but}")
    if unknown := names.get(None):
        why = "; ".join(here.obstacles) or "see 'vdsoscope verify'"
        labelled(screen, "vdso", f"could not be checked for {some(unknown)}: {why}", "yellow")
    if uses_page and here.vsyscall == "none":
        labelled(screen, "vsyscall", "that page is not mapped, so a call crashes", "red")
    elif uses_page:
        labelled(screen, "vsyscall", "that page is mapped; under vsyscall=none a call would crash", "yellow")
