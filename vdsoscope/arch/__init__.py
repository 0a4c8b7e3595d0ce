"""The ABIs, and the descriptor of each. A family's module is imported only when it is needed."""

import functools
import importlib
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
}


def abi_of(machine: int, bits: int, endian: str, flags: int) -> str | None:
    return next((name for name, abi in ABIS.items() if abi[:3] == (machine, bits, endian)), None)


def check_abi(name: str) -> str:
    if name not in ABIS:
        raise InputError(f"there is no ABI '{name}'", suggest(name, list(ABIS)))
    return name


@functools.cache
def descriptor(name: str) -> Arch:
    abi = ABIS[name]
    module, _, cls = abi.descriptor.partition(".")
    family: type[Arch] = getattr(importlib.import_module(f"{__name__}.{module}"), cls)
    return family(name, abi.bits // 8, abi.endian, abi.syscalls)
