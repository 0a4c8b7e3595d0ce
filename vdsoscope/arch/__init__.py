"""The ABIs, and the descriptor of each. A family's module is imported only when it is needed."""

import functools
import importlib
import re
from typing import Literal, NamedTuple

from vdsoscope.arch.base import Arch
from vdsoscope.errors import InputError
from vdsoscope.values import suggest


class Abi(NamedTuple):
    machine: int  # e_machine
    bits: int  # ELF class
    endian: Literal["little", "big"]
    descriptor: str  # module.Class
    syscalls: str  # table in the system-calls package


ABIS = {
    "x86_64": Abi(62, 64, "little", "x86.X86", "x86_64"),
    "i386": Abi(3, 32, "little", "x86.X86", "i386"),
    "x32": Abi(62, 32, "little", "x86.X86", "x86_64"),  # its vDSO makes plain 64-bit syscalls
    "aarch64": Abi(183, 64, "little", "aarch64.AArch64", "arm64"),
    "arm": Abi(40, 32, "little", "arm.Arm", "arm"),
    "ppc64le": Abi(21, 64, "little", "ppc.Ppc", "powerpc64"),
    "ppc64": Abi(21, 64, "big", "ppc.Ppc", "powerpc64"),
    "s390x": Abi(22, 64, "big", "s390.S390", "s390x"),
    "s390": Abi(22, 32, "big", "s390.S390", "s390"),
    "riscv64": Abi(243, 64, "little", "riscv.RiscV", "riscv64"),
    "mips64el": Abi(8, 64, "little", "mips.Mips", "mips64"),
    "mipsel": Abi(8, 32, "little", "mips.Mips", "mipso32"),
    "mipsn32el": Abi(8, 32, "little", "mips.Mips", "mips64n32"),
    "loongarch64": Abi(258, 64, "little", "loongarch.LoongArch", "loongarch64"),
}
_EM_MIPS, _MIPS_N32, _MICROMIPS, _MIPS_RELEASE_6 = 8, 0x20, 0x2000000, 9
# Linux's other vDSOs, by e_machine, ELF class and byte order. Their code cannot be read.
_OPAQUE = {
    (20, 32, "big"): "ppc32", (2, 32, "big"): "sparc", (18, 32, "big"): "sparc", (43, 64, "big"): "sparc64",
    (15, 32, "big"): "parisc", (15, 64, "big"): "parisc64", (243, 32, "little"): "riscv32",
    (258, 32, "little"): "loongarch32", (183, 64, "big"): "aarch64_be", (40, 32, "big"): "armeb",
    (42, 32, "little"): "sh", (42, 32, "big"): "sheb", (50, 64, "little"): "ia64", (252, 32, "little"): "csky",
}  # fmt: skip
_OPAQUE_MIPS = re.compile(r"(micro)?mips(64|n32)?(r6)?(el)?")


def abi_of(machine: int, bits: int, endian: str, flags: int) -> str | None:
    if machine == _EM_MIPS and (flags & _MICROMIPS or flags >> 28 >= _MIPS_RELEASE_6):
        return None  # other encodings
    if (machine, bits, endian) == ABIS["mipsn32el"][:3] and flags & _MIPS_N32:
        return "mipsn32el"
    return next((name for name, abi in ABIS.items() if abi[:3] == (machine, bits, endian)), None)


def opaque_abi(machine: int, bits: int, endian: str, flags: int) -> str:
    """A name for what `abi_of` does not know."""
    if machine != _EM_MIPS:
        return _OPAQUE.get((machine, bits, endian), f"machine-{machine}")
    family = "micromips" if flags & _MICROMIPS else "mips"
    width = "64" if bits == 64 else "n32" if flags & _MIPS_N32 else ""
    return family + width + "r6" * (flags >> 28 >= _MIPS_RELEASE_6) + "el" * (endian == "little")


def check_abi(name: str) -> str:
    if name not in ABIS and name not in _OPAQUE.values() and not _OPAQUE_MIPS.fullmatch(name):
        raise InputError(f"there is no ABI '{name}'", suggest(name, list(ABIS)))
    return name


@functools.cache
def descriptor(name: str) -> Arch:
    abi = ABIS[name]
    module, _, cls = abi.descriptor.partition(".")
    family: type[Arch] = getattr(importlib.import_module(f"{__name__}.{module}"), cls)
    return family(name, abi.bits // 8, abi.endian, abi.syscalls)
