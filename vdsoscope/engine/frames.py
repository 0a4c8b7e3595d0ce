"""One frame of a stack. It is apart from callers/, which is slow to import, so that any result may hold one."""

import os
from dataclasses import dataclass

from vdsoscope.values import Address

NOT_UNWOUND = "[could not be unwound further]"


@dataclass(frozen=True)
class Caller:
    """The place in a program that made a call, past libc's and the runtime's wrappers. `str()` gives a short name."""

    symbol: str | None
    object: str | None  # None: generated code
    address: Address | None  # within the call, as the object was linked; None without a symbol: not unwound
    file: str | None = None
    line: int | None = None
    language: str = "native"  # or python, javascript, java or generated, whose frames have no address
    inlined: bool = False  # into the next frame outwards

    def __str__(self) -> str:
        if self.address is None:
            return self.symbol or NOT_UNWOUND
        name = os.path.basename(self.object) if self.object else None
        return self.symbol or (f"{name}+{self.address:#x}" if name else f"[generated code at {self.address:#x}]")
