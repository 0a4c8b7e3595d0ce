"""One line in the place of a function's pushes, pops and clearing of registers."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from vdsoscope.listing.housekeeping import CLEAR, POP, PUSH
from vdsoscope.render.words import listed

if TYPE_CHECKING:
    from vdsoscope.listing.results import Instruction

_Item = TypeVar("_Item")
_SHORTEST_FOLD = 3  # instructions


def _summary(kinds: list[str | None]) -> str:
    verbs = [kind for kind in (PUSH, POP, CLEAR) if kind in kinds]
    work = f"{listed(verbs)} registers" if verbs else "adjust the stack"
    return f"... {len(kinds)} instructions that {work} (see -v)"


def fold_housekeeping(
    items: Iterable[_Item], instruction_of: Callable[[_Item], "Instruction | None"]
) -> Iterator[tuple[_Item, str | None]]:
    """Each item that stays, with None; and the first item of each folded run, with the line that stands for the run."""

    def kind_of(item: _Item) -> str | None:
        insn = instruction_of(item)
        return insn.housekeeping if insn else None

    for is_housekeeping, grouped in itertools.groupby(items, lambda item: kind_of(item) is not None):
        run = list(grouped)
        if is_housekeeping and len(run) >= _SHORTEST_FOLD:
            yield run[0], _summary(list(map(kind_of, run)))
        else:
            yield from ((item, None) for item in run)
