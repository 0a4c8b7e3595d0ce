"""Why a clock that was measured to be slow is slow. Nothing here decides whether it is."""

import re
from typing import NamedTuple

from vdsoscope.commands.doctor.finding import with_privilege
from vdsoscope.errors import UnavailableError
from vdsoscope.host.clocksource import CURRENT, Clocksource, clocksource
from vdsoscope.host.datapage import paravirtual
from vdsoscope.host.datapage.sampler import Sampler
from vdsoscope.host.live import boot_argument
from vdsoscope.host.machine import cpu_flags, kernel_log, user_mode_emulator
from vdsoscope.image.vdso import Vdso

# Sources that a vDSO can read, the likeliest to work first.
_READABLE = ("tsc", "arch_sys_counter", "hyperv_clocksource_tsc_page", "kvm-clock", "xen")
_PARAVIRTUAL = ("kvm-clock", "xen")
_COARSE = "use a _COARSE clock where a resolution of a few milliseconds is enough"
_INVARIANT = "Ask the host's operator for a stable, invariant counter."

# The watchdog's own line, in its two spellings, and that of arch/x86/kernel/tsc.c, which gives any other reason.
_DEMOTION = r"Marking clocksource '?tsc(-early)?'? (as )?unstable|Marking TSC unstable due to"
# drivers/clocksource/arm_arch_timer.c. Erratum 1418040 takes the counter from 32-bit programs only.
_ERRATUM = r"Enabling (?:global|local) workaround for (?!ARM erratum 1418040)(.*erratum.*)"
_XEN_REFUSAL = r"xen: \w+_PVCLOCK not supported"
# By the reason that follows "Marking TSC unstable due to": the cause and the remedy.
_DISTRUST = {
    "boot parameter": (
        "a boot argument told the kernel not to trust the CPU's counter",
        "Remove tsc=unstable or notsc from the boot arguments, and reboot.",
    ),
    "running on Hyper-V": ("Hyper-V does not promise this guest an invariant counter", _INVARIANT),
    "TSCs unsynchronized|check_tsc_sync_source failed|UV BIOS": (
        "the kernel found that the CPUs' counters are not synchronised",
        "Update the firmware. In a VM, expose the host's invariant counter (invtsc).",
    ),
    "TSC halt|cpufreq changes": (
        "the CPU's counter stops when idle, or changes rate",
        f"Turn off deep idle states and frequency scaling, or {_COARSE}.",
    ),
    "could not calculate TSC khz": (
        "the kernel could not find the rate of the CPU's counter",
        "Update the firmware or hypervisor, or give the rate with tsc_early_khz= at boot.",
    ),
}


class Clues(NamedTuple):
    source: Clocksource
    arguments: dict[str, str]  # from the kernel's command line: "name=value" by name
    log: str | None
    flags: set[str]
    pvclock_stable: bool | None
    emulator: str | None = None


def _pvclock_is_stable(vdso: Vdso) -> bool | None:
    try:
        with Sampler(vdso) as sampler:
            page = sampler.pages.get(paravirtual.clock_pages(vdso).get("pvclock", 0))
    except UnavailableError:
        return None
    return paravirtual.is_stable(page) if page else None


def gather_clues(vdso: Vdso) -> Clues:
    arguments = {name: word for name in ("clocksource", "tsc", "notsc") if (word := boot_argument(name))}
    return Clues(clocksource(), arguments, kernel_log(), cpu_flags(), _pvclock_is_stable(vdso), user_mode_emulator())


def _logged(clues: Clues, pattern: str) -> list[str]:
    """The last few lines that match, without their priority."""
    lines = (line for line in (clues.log or "").split("\n") if re.search(pattern, line))
    return [re.sub(r"^<\d+>", "", line) for line in lines][-2:]


def _switch(clues: Clues) -> str:
    """How to change to a faster source, or nothing if none is worth a try."""
    useless = {clues.source.current}
    if _logged(clues, _DEMOTION):
        useless.add("tsc")  # without high-resolution timers it is still listed
    if clues.pvclock_stable is False:
        useless.update(_PARAVIRTUAL)
    for name in _READABLE:
        if name in (clues.source.available or ()) and name not in useless:
            return f"As root: echo {name} > {CURRENT} (then run doctor again). "
    return ""


def _demoted(demotions: list[str]) -> tuple[str, str]:
    for reason, answer in _DISTRUST.items():
        if re.search(f"due to ({reason})", demotions[-1]):
            return answer
    return (
        "the kernel found the CPU's counter unreliable and stopped using it",
        "Reboot, which gives the counter another chance; if it recurs, update the firmware or hypervisor.",
    )


def _unknown(clues: Clues) -> tuple[str, list[str], str]:
    cause = "the cause is not known"
    if clues.log is None:
        remedy = f"Run doctor {with_privilege('CAP_SYSLOG')}, to look in the kernel's log."
        return cause, ["the kernel's log is not readable"], remedy
    if "Linux version" not in clues.log:
        remedy = "Look for 'unstable' and 'workaround' in 'journalctl -k -b'."
        return cause, ["the kernel's log no longer reaches back to the boot"], remedy
    return cause, [], f"No faster source is available now. Reboot, or {_COARSE}."


def _cause(clues: Clues) -> tuple[str, list[str], str]:
    current, switch, demotions = clues.source.current, _switch(clues), _logged(clues, _DEMOTION)
    if clues.emulator:
        return (
            f"the vDSO of {clues.emulator} turns them into syscalls",
            [],
            "Run doctor directly on the machine, to compare.",
        )
    if current == "arch_sys_counter" and (errata := _logged(clues, _ERRATUM)):
        name = re.findall(_ERRATUM, errata[-1])[0]
        cause = f"the CPU's counter has a flaw ({name}), and only the kernel can work around it"
        return cause, errata, f"No setting can fix this hardware. Instead, {_COARSE}."
    for distrust in ("notsc", "tsc=unstable"):
        if distrust in clues.arguments.values():
            remedy = f"{switch}Remove {distrust} from the boot arguments, and reboot."
            return f"the kernel was booted with {distrust}", [], remedy
    chosen = clues.arguments.get("clocksource")
    if chosen == f"clocksource={current}" and (switch or current not in _READABLE):
        return f"the kernel was booted with {chosen}", [], f"{switch}Remove {chosen} from the boot arguments."
    if current in _PARAVIRTUAL:
        seen = _logged(clues, _XEN_REFUSAL)
        if clues.pvclock_stable is False:
            seen.append("the hypervisor's clock page lacks the stable bit")
        cause = "the kernel does not publish this paravirtual clock to the vDSO"
        if clues.pvclock_stable is False or any("tsc unstable" in line for line in seen):
            cause = "the hypervisor does not promise a stable clock"
        return cause, seen + demotions, switch + _INVARIANT
    if current == "hyperv_clocksource_msr" and not switch:
        return "Hyper-V offers no clock page, only a register that the kernel must read", demotions, _INVARIANT
    if demotions:
        cause, remedy = _demoted(demotions)
        return cause, demotions, switch + remedy
    if switch:
        return (
            "this clocksource was probably chosen after boot, by an administrator or a tuning tool",
            [],
            switch.strip(),
        )
    if "tsc" in clues.flags and (lacking := sorted({"constant_tsc", "nonstop_tsc"} - clues.flags)):
        remedy = f"In a VM, expose the host's invariant counter (invtsc). Otherwise, {_COARSE}."
        return "the CPU's counter may change rate or stop", [f"the CPU lacks the flags {' '.join(lacking)}"], remedy
    return _unknown(clues)


def explain(clues: Clues) -> tuple[str, list[str], str]:
    """The cause, its evidence, and the remedy."""
    cause, evidence, remedy = _cause(clues)
    available = " ".join(clues.source.available or ["unknown"])
    return cause, [f"clocksource {clues.source.current or 'unknown'}; available: {available}", *evidence], remedy
