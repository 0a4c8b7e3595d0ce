"""Why a clock that was measured to be slow is slow. Nothing here decides whether it is."""

import re
from typing import NamedTuple

from vdsoscope.host.clocksource import CURRENT, Clocksource

# Sources that a vDSO can read, the likeliest to work first.
_READABLE = ("tsc", "arch_sys_counter", "hyperv_clocksource_tsc_page", "kvm-clock", "xen")
_DEMOTION = re.compile(r"(?im)^.*(?:marking (?:clocksource '\S+' as|tsc) unstable|disabling vdso).*$")


class Clues(NamedTuple):
    source: Clocksource
    arguments: dict[str, str]  # from the kernel's command line: "name=value" by name
    log: str | None
    flags: set[str]
    pvclock_stable: bool | None


def explain(clues: Clues) -> tuple[str, list[str], str]:
    """The cause, its evidence, and the remedy."""
    current, available = clues.source.current, clues.source.available or ()
    evidence = [f"clocksource {current or 'unknown'}; available: {' '.join(available) or 'unknown'}"]
    better = next((name for name in _READABLE if name in available and name != current), None)
    switch = f"As root: echo {better} > {CURRENT} (then run doctor again). " if better else ""
    demotions = [re.sub(r"^<\d+>", "", line) for line in _DEMOTION.findall(clues.log or "")]
    chosen = clues.arguments.get("clocksource")
    if distrust := clues.arguments.get("notsc") or (clues.arguments.get("tsc") == "tsc=unstable" and "tsc=unstable"):
        return (
            f"the kernel was booted with {distrust}",
            evidence,
            f"{switch}Remove {distrust} from the boot arguments, and reboot.",
        )
    if chosen == f"clocksource={current}":
        return f"the kernel was booted with {chosen}", evidence, f"{switch}Remove {chosen} from the boot arguments."
    if current in ("kvm-clock", "xen"):
        evidence += ["the hypervisor's clock page lacks the stable bit"] * (clues.pvclock_stable is False)
        cause = (
            "the hypervisor does not promise a stable clock"
            if clues.pvclock_stable is False
            else "the kernel does not publish this paravirtual clock to the vDSO"
        )
        return cause, evidence + demotions[-2:], f"{switch}Ask the host's operator for a stable, invariant counter."
    if demotions:
        remedy = (
            f"{switch}Reboot, which gives the counter another chance; if it recurs, update the firmware or hypervisor."
        )
        return "the kernel found the CPU's counter unreliable and demoted it", evidence + demotions[-2:], remedy
    if better:
        return "it was chosen after boot, by an administrator or a tuning tool", evidence, switch.strip()
    if "tsc" in clues.flags and (lacking := sorted({"constant_tsc", "nonstop_tsc"} - clues.flags)):
        evidence.append(f"the CPU lacks the flags {' '.join(lacking)}")
        return (
            "the CPU's counter may change rate or stop",
            evidence,
            "In a VM, expose the host's invariant counter (invtsc). Else use a _COARSE clock.",
        )
    if clues.log is None:
        return (
            "the cause is not known",
            [*evidence, "the kernel's log is not readable"],
            "Run doctor with sudo, to look for a watchdog demotion.",
        )
    return (
        "the cause is not known",
        evidence,
        "No faster source is available now. Reboot, or use a _COARSE clock where a few milliseconds will do.",
    )
