"""What an instruction does with values, in the terms that x86 and aarch64 share."""

import enum
from typing import NamedTuple

from vdsoscope.arch.state import Value

FLAGS = "flags"


class Operation(enum.Enum):
    COPY = enum.auto()  # or a choice between two values
    COMPARE = enum.auto()
    AND = enum.auto()  # or a test of bits
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()  # or divide
    SHIFT_LEFT = enum.auto()  # for both, the count is the last source
    SHIFT_RIGHT = enum.auto()
    PAUSE = enum.auto()
    BARRIER = enum.auto()
    OTHER = enum.auto()


class Memory(NamedTuple):
    where: Value
    size: int
    registers: tuple[str, ...]  # that make the address
    displacement: int


Operand = str | int | Memory  # a whole register, a constant, or a place


class Transfer(NamedTuple):
    targets: tuple[Operand, ...]
    sources: tuple[Operand, ...]


class Effect(NamedTuple):
    operation: Operation
    transfers: tuple[Transfer, ...] = ()  # which happen at once
    taken_if_equal: bool | None = None  # for a branch on equality, or on bits being zero
    is_vector: bool = False
