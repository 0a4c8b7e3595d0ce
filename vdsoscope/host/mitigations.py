"""The mitigations in force that add to the cost of a kernel entry."""

import os
import re
from dataclasses import dataclass

from vdsoscope.host.helpers import NATIVE_ABI
from vdsoscope.host.live import boot_argument
from vdsoscope.host.machine import cpu_flags, is_gvisor, kernel_log
from vdsoscope.host.process import read_text

_FOLDER = "/sys/devices/system/cpu/vulnerabilities"
# Each sign is matched from the start of "FILE: TEXT". The texts are those of arch/x86/kernel/cpu/bugs.c and
# arch/arm64/kernel/proton-pack.c. Some mitigations are paid for although the kernel says "Vulnerable".
_SIGNS = (
    ("IBRS", r"\w+: Mitigation: IBRS\b", "writes a slow control register on every entry and exit"),
    ("enhanced IBRS", r"\w+: (Mitigation: Enhanced|Vulnerable: eIBRS)",
     "keeps kernel branch prediction apart; adds little to an entry"),
    # "BHI: Retpoline" only says that they cover that flaw too, and "Full AMD retpoline" is LFENCE.
    ("retpolines", r"\w+: Mitigation: (Retpolines|Full generic retpoline|Enhanced[^;,]*\+ Retpolines)",
     "make each indirect call in the kernel a branch misprediction"),
    ("LFENCE", r"spectre_v2: \w+: ([^;,]*LFENCE|Full AMD retpoline)",
     "waits for earlier instructions before each indirect call in the kernel"),
    ("BHB clearing", r"\w+: (.*BHI: SW loop|.*, BHB$|Vulnerable: Unprivileged eBPF enabled)",
     "clears the branch history on every entry"),
    ("branch predictor hardening", r"\w+: Mitigation: Branch predictor hardening",
     "flushes the branch predictor on a context switch and on some faults; adds little to a syscall"),
    ("return-stack untraining", r"\w+: (Mitigation: (untrained return|[Ss]afe RET)|Vulnerable: Safe RET)",
     "resets return prediction on every entry, and slows each function return in the kernel"),
    ("call depth tracking", r"\w+: Mitigation: (Retpolines, )?Stuffing",
     "counts each call and return in the kernel, to refill the return predictor in time"),
    ("aligned thunks", r"\w+: Mitigation: Aligned branch/return thunks",
     "send some of the kernel's indirect calls and returns through a thunk"),
    ("IBPB on entry", r"\w+: Mitigation: IBPB(;|,|$)", "flushes the branch predictor on every entry"),
    ("untraining or IBPB", r"\w+: Vulnerable: untrained return thunk / IBPB",
     "was forced on, and slows every entry, although it does not protect this CPU"),
    # Not where it is done only on the way into a guest.
    ("buffer clearing", r"\w+: \w+: Clear (CPU buffers(?!: VM)|Register File)",
     "overwrites CPU buffers on every return to user space"),
)  # fmt: skip


@dataclass(frozen=True)
class Mitigation:
    """A mitigation in force, what it adds to a kernel entry, and how it was found."""

    name: str
    effect: str
    evidence: str


def _pti() -> tuple[bool | None, str]:
    """The meltdown file is not enough: PTI can be on where it says "Not affected"."""
    if is_gvisor():
        return None, ""  # its CPU flags are CPUID's, without the host kernel's own
    if NATIVE_ABI == "x86_64":
        return ("pti" in cpu_flags() if cpu_flags() else None), "the pti CPU flag"
    log = kernel_log() or ""
    meltdown = read_text(f"{_FOLDER}/meltdown") or ""
    if "PTI" in meltdown or "page table isolation (KPTI)" in log:
        return True, "the meltdown file or the kernel's log"
    if meltdown == "Vulnerable" or "Booting Linux on" in log:  # the log's first line, so it is whole
        return False, "the meltdown file or the kernel's log"
    if forced := (boot_argument("kpti") or "").partition("=")[2]:
        return forced.lower().startswith(("1", "on", "y", "t")), "the kernel's command line"
    return None, ""


def pti() -> bool | None:
    return _pti()[0]


def in_force(vulnerabilities: dict[str, str]) -> list[Mitigation]:
    lines = [f"{file}: {text}" for file, text in vulnerabilities.items()]
    found = []
    for name, sign, effect in _SIGNS:
        if line := next((line for line in lines if re.match(sign, line)), None):
            found.append(Mitigation(name, effect, line))
    return found


def vulnerabilities() -> dict[str, str]:
    """What sysfs says of each. Empty where it is hidden, as in some sandboxes."""
    try:
        files = sorted(os.listdir(_FOLDER))
    except OSError:
        return {}
    return {name: text for name in files if (text := read_text(f"{_FOLDER}/{name}"))}


def mitigations() -> tuple[Mitigation, ...]:
    found = in_force(vulnerabilities())
    on, evidence = _pti()
    return (*[Mitigation("PTI", "switches page tables on every entry and exit", evidence)] * bool(on), *found)
