"""The one adapter to capstone. All that is needed of it is each instruction's size and text."""

import functools
from typing import Any, Literal

Encoding = Literal["x86-64", "x86-32", "a64", "arm", "thumb", "mips", "ppc-little", "ppc-big", "riscv", "s390"]


@functools.cache
def _engine(encoding: Encoding, att: bool = False) -> Any:
    import capstone as cs  # slow to import, and many commands decode nothing

    family, mode = {
        "x86-64": (cs.CS_ARCH_X86, cs.CS_MODE_64),
        "x86-32": (cs.CS_ARCH_X86, cs.CS_MODE_32),
        "a64": (cs.CS_ARCH_ARM64, cs.CS_MODE_ARM),
        "arm": (cs.CS_ARCH_ARM, cs.CS_MODE_ARM),
        "thumb": (cs.CS_ARCH_ARM, cs.CS_MODE_THUMB),
        "mips": (cs.CS_ARCH_MIPS, cs.CS_MODE_MIPS64),
        "ppc-little": (cs.CS_ARCH_PPC, cs.CS_MODE_64),
        "ppc-big": (cs.CS_ARCH_PPC, cs.CS_MODE_64 | cs.CS_MODE_BIG_ENDIAN),
        "riscv": (cs.CS_ARCH_RISCV, cs.CS_MODE_RISCV64 | cs.CS_MODE_RISCVC),
        "s390": (cs.CS_ARCH_SYSZ, cs.CS_MODE_BIG_ENDIAN),
    }[encoding]
    engine = cs.Cs(family, mode)
    if att:
        engine.syntax = cs.CS_OPT_SYNTAX_ATT
    return engine


def decode(encoding: Encoding, code: bytes, address: int, att: bool = False, skip: int = 0) -> tuple[int, str, str]:
    """Size, mnemonic and operands of the instruction after the first `skip`; size 0 if capstone does not know it."""
    found = list(_engine(encoding, att).disasm_lite(code, address, skip + 1))
    if len(found) <= skip:
        return 0, "", ""
    _, size, mnemonic, operands = found[skip]
    return size, mnemonic, operands.strip()


def sweep(encoding: Encoding, code: bytes, address: int) -> list[tuple[int, int, str, str]]:
    """The address, size, mnemonic and operands of each instruction, up to the first that capstone does not know."""
    return list(_engine(encoding).disasm_lite(code, address))


def boundaries(encoding: Encoding, code: bytes) -> list[int]:
    """The offset of each instruction, up to the first that capstone does not know."""
    return [offset for offset, _, _, _ in _engine(encoding).disasm_lite(code, 0)]
