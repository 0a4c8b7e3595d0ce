"""The ABIs whose images can be named and listed, but whose code cannot be read."""

from typing import Literal

from vdsoscope.arch.base import Arch, Insn
from vdsoscope.errors import InputError


class Opaque(Arch):
    decodes = False

    def __init__(self, abi: str, word: int, endian: Literal["little", "big"]) -> None:
        super().__init__(abi, word, endian, "")
        self.limits = f"vdsoscope cannot disassemble {abi}: there is no listing, and the fallbacks are unknown."

    def decode(self, code: bytes, pc: int) -> Insn:
        raise InputError(
            f"vdsoscope cannot disassemble {self.abi} code",
            "info, symbols and dump still work. Dump the image, and read it with an objdump built for that machine.",
        )
