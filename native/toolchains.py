"""The two ways to compile the helpers: with the machine's own compiler, or with zig for a portable wheel."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass

MACHINES = ("x86_64", "aarch64")
PORTABLE_VARIABLE = "VDSOSCOPE_PORTABLE_MACHINE"  # native/wheels.py sets it for the build's hooks
WHEELS_GLIBC = (2, 28)  # the oldest for which symbolic has wheels
_AS_GCC_DOES = ("-g0", "-fomit-frame-pointer")


@dataclass(frozen=True)
class SystemCompiler:
    """gcc or clang. Each method gives the start of a command."""

    machine: str
    command: tuple[str, ...]

    def tag(self) -> str:
        return f"linux_{self.machine}"

    def hosted(self) -> list[str]:
        return [*self.command]

    def static(self) -> list[str]:
        """glibc's loader reads the counter, so where that is forbidden only a static launcher lives to say so."""
        found = subprocess.run([*self.command, "-print-file-name=libc.a"], capture_output=True, text=True)
        if os.path.isabs(found.stdout.strip()):
            return [*self.command, "-static"]
        return [*self.command]

    def bare(self, abi: str) -> list[str]:
        return [*self.command, *{"i386": ["-m32"], "aarch64": ["-mno-outline-atomics"]}.get(abi, [])]

    def for_hook(self, abi: str) -> list[str]:
        # Go keeps its goroutine in x28, and looks there when a signal arrives outside the vDSO.
        return [*self.bare(abi), "-mgeneral-regs-only", *["-ffixed-x28"] * (abi == "aarch64")]


@dataclass(frozen=True)
class Zig:
    """It has the headers and libraries of every target, so that nothing of this machine gets into a helper."""

    machine: str

    def tag(self) -> str:
        return f"manylinux_{WHEELS_GLIBC[0]}_{WHEELS_GLIBC[1]}_{self.machine}"

    def hosted(self) -> list[str]:
        """Not with musl, which keeps glibc's SIGRTMIN for itself, and so would change what a traced command gets."""
        return [*self._command(self.machine, "gnu.2.17"), *_AS_GCC_DOES, "-fPIE", "-pie", "-s"]

    def static(self) -> list[str]:
        return [*self._command(self.machine, "musl"), "-static", "-s"]

    def bare(self, abi: str) -> list[str]:
        return [*self._command(abi, "none"), *_AS_GCC_DOES]

    def for_hook(self, abi: str) -> list[str]:
        """zig names every feature of the CPU to clang, which overrides -mgeneral-regs-only and -ffixed-x28."""
        if abi == "aarch64":
            return [*self.bare(abi), "-mcpu=baseline-neon-fp_armv8+reserve_x28"]
        return [*self.bare(abi), "-mcpu=baseline-sse-sse2-mmx-x87"]

    def _command(self, abi: str, libc: str) -> list[str]:
        target = f"{abi.replace('i386', 'x86')}-linux-{libc}"
        return [sys.executable, "-m", "ziglang", "cc", "-target", target]


Toolchain = SystemCompiler | Zig


def chosen() -> Toolchain | None:
    """None on a machine that has no helpers. Reading files needs none, and the live commands say what is missing."""
    if machine := os.environ.get(PORTABLE_VARIABLE):
        return Zig(machine)
    if platform.system() != "Linux" or platform.machine() not in MACHINES:
        return None
    command = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(command[0]):
        raise SystemExit(
            f"vdsoscope needs a C compiler to build from source, and '{command[0]}' was not found.\n"
            "  Install gcc or set CC, or install a wheel that 'make wheels' has written on another machine."
        )
    return SystemCompiler(platform.machine(), tuple(command))
