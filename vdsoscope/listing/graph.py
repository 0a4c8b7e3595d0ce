"""Find what can be reached in a graph of steps or of addresses."""

from collections.abc import Callable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node")


def spread(starts: Iterable[_Node], neighbours: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """`starts`, and all that can be reached from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = set(neighbours(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found
