"""The mitigations in force that add to the cost of a kernel entry."""

import os
import re
from dataclasses import dataclass

from vdsoscope.host.helpers import NATIVE_ABI
from vdsoscope.host.live import boot_argument
from vdsoscope.host.machine import cpu_flags, kernel_log
from vdsoscope.host.process import read_text

_FOLDER = "/sys/devices/system/cpu/vulnerabilities"
# Some are in force even where the kernel says "Vulnerable", for want of microcode.
_SIGNS = (
    ("IBRS", r"Mitigation: IBRS\b", "writes a slow control register on every entry and exit"),
    ("enhanced IBRS", r"Mitigation: Enhanced", "keeps kernel branch prediction apart; adds little to an entry"),
    ("retpolines", r"(?i)(: |\+ |generic )retpoline", "make each indirect call in the kernel a sure misprediction"),
    ("BHB clearing", r"BHI: (SW loop|Retpoline)|(?<!not) BHB$", "runs a long chain of branches on every entry"),
    ("return-stack untraining", r"(?i)untrained return|safe ret|Mitigation: Stuffing",
     "retrains the return predictor on every entry, and sends each return through a thunk"),
    ("IBPB on entry", r"Mitigation: IBPB(;|$)", "flushes the branch predictor on every entry"),
    ("buffer clearing", r"Clear (CPU buffers|Register File)", "overwrites CPU buffers on every return to user space"),
)  # fmt: skip


@dataclass(frozen=True)
class Mitigation:
    """A mitigation in force, what it adds to a kernel entry, and how it was found."""

    name: str
    effect: str
    evidence: str


def _pti() -> tuple[bool | None, str]:
    """The meltdown file is not enough: PTI can be on where it says "Not affected"."""
    if NATIVE_ABI == "x86_64":
        return ("pti" in cpu_flags() if cpu_flags() else None), "the pti CPU flag"
    log = kernel_log() or ""
    if "PTI" in (read_text(f"{_FOLDER}/meltdown") or "") or "page table isolation (KPTI)" in log:
        return True, "the meltdown file or the kernel's log"
    forced = (boot_argument("kpti") or "").partition("=")[2]
    if forced or "Booting Linux on" in log:
        return forced in ("1", "on", "y"), "the kernel's command line"
    return None, ""


def pti() -> bool | None:
    return _pti()[0]


def in_force(vulnerabilities: dict[str, str]) -> list[Mitigation]:
    found = []
    for name, sign, effect in _SIGNS:
        if file := next((file for file, text in vulnerabilities.items() if re.search(sign, text)), None):
            found.append(Mitigation(name, effect, f"{file}: {vulnerabilities[file]}"))
    return found


def mitigations() -> tuple[Mitigation, ...]:
    files = sorted(os.listdir(_FOLDER)) if os.path.isdir(_FOLDER) else []
    found = in_force({name: read_text(f"{_FOLDER}/{name}") or "" for name in files})
    on, evidence = _pti()
    return (*[Mitigation("PTI", "switches page tables on every entry and exit", evidence)] * bool(on), *found)
