"""The subfolders in which glibc looks for a library that suits this CPU, after its sysdeps/x86/cpu-features.c."""

import itertools
from typing import NamedTuple

from vdsoscope.host.machine import cpu_flags, cpu_info

# As /proc/cpuinfo spells them: pni is SSE3, and abm is LZCNT.
_LEVELS = {
    "x86-64-v2": {"cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"},
    "x86-64-v3": {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"},
    "x86-64-v4": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}
_HASWELL = {"avx2", "fma", "bmi1", "bmi2", "abm", "movbe", "popcnt"}
_XEON_PHI = {"avx512cd", "avx512er", "avx512pf"}


class Capabilities(NamedTuple):
    platform: str  # $PLATFORM
    levels: tuple[str, ...]  # folders in glibc-hwcaps, the best first
    legacy: tuple[str, ...]  # in the order in which they nest

    def subfolders(self) -> list[str]:
        """In the order of search. The last is the folder itself."""
        choices = itertools.product(*((f"{name}/", "") for name in self.legacy))
        return list(dict.fromkeys([*(f"glibc-hwcaps/{level}/" for level in self.levels), *map("".join, choices)]))


def _levels() -> tuple[str, ...]:
    flags = cpu_flags()
    return tuple(itertools.takewhile(lambda level: _LEVELS[level] <= flags, _LEVELS))[::-1]


def _x86_64_names() -> tuple[str, list[str]]:
    """The platform and the legacy names, since glibc 2.26. It tells only Intel's CPUs apart."""
    flags = cpu_flags() if cpu_info().get("vendor_id") == "GenuineIntel" else set()
    if flags >= _XEON_PHI:
        return "xeon_phi", ["x86_64"]
    platform = "haswell" if flags >= _HASWELL else "x86_64"
    if flags >= _LEVELS["x86-64-v4"]:
        return platform, ["avx512_1", "x86_64"]
    return platform, ["x86_64"]


def capabilities(abi: str, *, has_levels: bool, has_legacy: bool, names_intel_cpus: bool) -> Capabilities:
    """Of this CPU, for a loader with these features."""
    platform, names = abi, list[str]()
    if abi == "i386":
        platform, names = "i686", ["sse2"]
    elif abi == "aarch64" and "atomics" in cpu_flags():
        names = ["atomics"]
    elif abi == "x86_64" and names_intel_cpus:
        platform, names = _x86_64_names()
    levels = _levels() if has_levels and abi == "x86_64" else ()
    return Capabilities(platform, levels, ("tls", platform, *names) if has_legacy else ())
