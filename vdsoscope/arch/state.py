"""What is known of the registers and the stack at one instruction."""

from collections.abc import Callable
from typing import NamedTuple

NUMBER = "number"
ADDRESS = "address"  # made from the program counter
INDEXED = "indexed"  # an ADDRESS plus something unknown
STACK = "stack"  # an offset from the stack pointer at entry
CALLERS = "caller's"  # whatever the caller passed
LINK = "link"  # the address that the export returns to

_MAX_CHOICES = 8


class Known(NamedTuple):
    kind: str
    choices: frozenset[int]

    @property
    def only(self) -> int | None:
        return next(iter(self.choices)) if len(self.choices) == 1 else None


Value = Known | None


def known(kind: str, value: int) -> Known:
    return Known(kind, frozenset((value,)))


def number(value: int) -> Known:
    return known(NUMBER, value)


def _bounded(kind: str, choices: frozenset[int]) -> Value:
    if len(choices) <= _MAX_CHOICES:
        return Known(kind, choices)
    return known(INDEXED, min(choices)) if kind == ADDRESS else None


def add(a: Value, b: Value) -> Value:
    for base, other in ((a, b), (b, a)):
        if base and base.kind not in (CALLERS, LINK) and other and other.kind == NUMBER:
            return _bounded(base.kind, frozenset(x + y for x in base.choices for y in other.choices))
    for base in (a, b):
        if base and base.kind in (ADDRESS, INDEXED):
            return Known(INDEXED, base.choices)
    return None


def offset(value: Value, by: int) -> Value:
    return add(value, number(by)) if by else value


def join(a: Value, b: Value) -> Value:
    if a == b:
        return a
    if a is None or b is None:
        return None
    if a.kind == b.kind != STACK:
        return _bounded(a.kind, a.choices | b.choices)
    if {a.kind, b.kind} == {ADDRESS, INDEXED}:
        return _bounded(INDEXED, a.choices | b.choices)
    return None


class State:
    """Registers by name and stack slots by offset. What is absent is unknown."""

    __slots__ = ("cells", "constant", "touched")

    def __init__(self, cells: dict[str | int, Known], constant: Callable[[int, int], int | None] | None = None) -> None:
        self.cells = cells
        self.constant = constant  # reads so many bytes of the image, which no code writes
        # The last instruction's use of a pc-derived address: "read", "write" or "address".
        self.touched: tuple[str, Known] | None = None

    def get(self, cell: str | int) -> Value:
        return self.cells.get(cell)

    def set(self, cell: str | int, value: Value) -> None:
        if value is None:
            self.cells.pop(cell, None)
        else:
            self.cells[cell] = value

    def forget(self, *cells: str) -> None:
        for cell in cells:
            self.cells.pop(cell, None)

    def touch(self, how: str, where: Value) -> None:
        if where and where.kind in (ADDRESS, INDEXED):
            self.touched = how, where

    def copy(self) -> "State":
        return State(dict(self.cells), self.constant)

    def load(self, where: Value, size: int = 0) -> Value:
        self.touch("read", where)
        if size and self.constant and where and where.kind == ADDRESS and where.only is not None:
            return None if (value := self.constant(where.only, size)) is None else number(value)
        return self.get(where.only) if where and where.kind == STACK and where.only is not None else None

    def store(self, where: Value, value: Value, size: int) -> None:
        self.touch("write", where)
        if where and where.kind == STACK:
            for slot in where.choices:
                for overlapped in range(slot - slot % 4, slot + size, 4):
                    self.cells.pop(overlapped, None)
            if where.only is not None and size >= 4:
                self.set(where.only, value)

    def merge(self, cells: dict[str | int, Known]) -> bool:
        """Keep only what also holds with `cells`, and say whether that changed anything."""
        changed = False
        for cell, mine in list(self.cells.items()):
            theirs = cells.get(cell)
            if theirs is not mine and (both := join(mine, theirs)) != mine:
                self.set(cell, both)
                changed = True
        return changed
