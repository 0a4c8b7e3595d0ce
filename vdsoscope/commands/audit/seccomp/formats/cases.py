"""A filter for one architecture, in which the first case that matches a syscall's arguments decides."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp.filters import FAMILIES, X32, Abi, Outcomes, every_abi, may_allow
from vdsoscope.commands.audit.seccomp.formats.common import Reader

COMPARE: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": lambda argument, value: argument & value != 0,
    "in": lambda argument, value: argument & ~value == 0,
}
ALL_BITS = 2**64 - 1
_MOST_NAMED = 5


class Test(NamedTuple):
    argument: int
    operator: str
    value: int | None  # None for a constant that is not known
    mask: int = ALL_BITS

    def holds(self, first_argument: int | None) -> bool | None:
        """None is maybe."""
        if self.argument != 0 or first_argument is None or self.value is None:
            return None
        return COMPARE[self.operator](first_argument & self.mask, self.value & self.mask)


class Case(NamedTuple):
    tests: tuple[Test, ...]  # all must hold
    action: int


Cases = Mapping[str, Sequence[Case]]  # by syscall


class CaseFilter(NamedTuple):
    """`readings` has the cases as each of the format's compilers reads them. A call may meet any of those."""

    readings: Sequence[Cases]
    otherwise: Outcomes

    def _decide(self, cases: Sequence[Case], first_argument: int | None) -> Outcomes:
        possible = set()
        for case in cases:
            answers = [test.holds(first_argument) for test in case.tests]
            if False not in answers:
                possible.add(case.action)
            if all(answers):
                return frozenset(possible)
        return self.otherwise | possible

    def outcomes(self, abi: Abi, syscall: str, first_argument: int | None = None) -> Outcomes:
        if abi == X32:  # it passes the check of the architecture, and then none of its numbers match
            return self.otherwise
        return frozenset().union(*(self._decide(cases.get(syscall, ()), first_argument) for cases in self.readings))


def abi_of(names: Collection[str], family: Sequence[Abi], reader: Reader) -> Abi:
    """The file does not say what it is compiled for, so take the nearest ABI that has the most of its syscalls."""
    candidates = [*family, *(abi for each in FAMILIES.values() for abi in each)]
    abi = min(candidates, key=lambda abi: sum(name not in abi.numbers for name in names))
    if abi != family[0]:
        reader.warn(f"The filter names syscalls that {family[0].name} lacks, so it was checked for {abi.name}.")
    if unknown := sorted(name[:60] for name in names if name not in abi.numbers):
        named = ", ".join(unknown[:_MOST_NAMED]) + (" and more" if len(unknown) > _MOST_NAMED else "")
        reader.warn(f"The filter names {named}, which {abi.name} does not have, so its compiler may refuse it.")
    return abi


def abis_that_run(abi: Abi, default: int) -> list[Abi]:
    return [abi, X32] if may_allow(default) and X32 in every_abi([abi]) else [abi]
