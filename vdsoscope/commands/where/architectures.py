"""The architecture that a crash log says its process had."""

import re
from collections.abc import Iterable

_HEADER = re.compile(
    r"\bABI: '(\w+)'"  # Android
    r"|^(?:# Java VM|vm_info): .{0,300}\blinux-(\w+)"  # the JVM
    r"|^CPU(?:: |\|)(\w+)(?:\||$)"  # minidump_stackwalk, also with -m
)
# The ABIs that each name may stand for.
_ABIS = {
    "amd64": ("x86_64",),
    "x86_64": ("x86_64",),
    "x86": ("i386",),
    "arm64": ("aarch64",),
    "aarch64": ("aarch64",),
    "arm": ("arm",),
    "ppc64": ("ppc64", "ppc64le"),
    "ppc64le": ("ppc64le",),
    "s390": ("s390", "s390x"),
    "s390x": ("s390x",),
    "riscv64": ("riscv64",),
    "mips": ("mipsel", "mipsn32el"),
    "mips64": ("mips64el",),
    "loongarch64": ("loongarch64",),
}


def other_architecture(lines: Iterable[str], abi: str) -> str | None:
    """The first one named that is not `abi`, as the log spells it."""
    for line in lines:
        if ("ABI: " in line or "CPU" in line or "linux-" in line) and (found := _HEADER.search(line.strip())):
            name = found[found.lastindex or 0]
            if name in _ABIS and abi not in _ABIS[name]:
                return name
    return None
