"""Which events pass the filter of `-e`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdsoscope.calls import AUXILIARY_CLOCKS, CLOCKS, FUNCTIONS, parse_call, parse_clock, short_name
from vdsoscope.engine.actions import CallFilter, Clock, Family
from vdsoscope.engine.names import every_name
from vdsoscope.errors import InputError
from vdsoscope.values import suggest

KINDS = ("vdso", "syscall", "vsyscall", "io_uring")
MOST_CLOCKS = 31  # that the user may name
_TYPE_BITS, _TYPE_OF_DEVICE = 0b111, 0b011  # of a negative clock id


def _family_of(clock: Clock) -> Family | None:
    if not isinstance(clock, int) or clock >= 0:
        return None
    return Family.DEVICE if clock & _TYPE_BITS == _TYPE_OF_DEVICE else Family.CPU_TIME


class _Term(NamedTuple):
    """One item of a list. A field that is None matches anything."""

    kind: str | None = None
    name: str | None = None
    clock: Clock = None

    def matches(self, kind: str, name: str | None, clock: Clock) -> bool:
        return (
            self.kind in (None, kind) and self.name in (None, name) and self.clock in (None, clock, _family_of(clock))
        )


def _reads_of(names: str, *others: Clock) -> list[tuple[str, Clock]]:
    return [("clock_gettime", clock) for clock in (*map(parse_clock, names.split()), *others)]


# The calls that each group stands for. Every clock that the kernel has is in exactly one group.
GROUPS: dict[str, list[tuple[str, Clock]]] = {
    "wall": [("time", None), ("gettimeofday", None), *_reads_of("realtime realtime_coarse realtime_alarm tai")],
    "monotonic": _reads_of(
        "monotonic monotonic_raw monotonic_coarse boottime boottime_alarm", *AUXILIARY_CLOCKS, Family.DEVICE
    ),
    "cputime": _reads_of("process_cputime_id thread_cputime_id", Family.CPU_TIME),
    "random": [("getrandom", None)],
}


def _split(text: str) -> tuple[bool, list[str]]:
    """Whether the list is negated, and its words."""
    text = text.strip().removeprefix("trace=")
    return text.startswith("!"), [word.strip() for word in text.removeprefix("!").split(",")]


def _words_asked_for(only: Sequence[str]) -> list[str]:
    return [word for is_negated, words in map(_split, only) if not is_negated for word in words]


def asks_beyond_the_vdso(only: Sequence[str]) -> bool:
    """Whether the filter names a kind of call that only --all can see."""
    return any(word in KINDS and word != "vdso" for word in _words_asked_for(only))


def groups_asked_for(only: Sequence[str]) -> list[str]:
    return [word for word in _words_asked_for(only) if word in GROUPS]


def _terms_of_call(kind: str | None, name: str, clock: Clock) -> Iterator[_Term]:
    yield _Term(kind, name, clock)
    # A 32-bit libc calls the 64-bit variant when the program calls the plain one.
    yield from (_Term(kind, name + suffix, clock) for suffix in ("64", "_time64") if name + suffix in FUNCTIONS)


def _terms_of_group(group: str) -> Iterator[_Term]:
    for kind in ("vdso", "syscall", "vsyscall"):
        for name, clock in GROUPS[group]:
            yield from _terms_of_call(kind, name, clock)


def _unknown_name(name: str, known: list[str]) -> InputError:
    if name in every_name(True):
        hint = "Add --all for syscalls and io_uring."
    elif f"CLOCK_{name.upper().removeprefix('CLOCK_')}" in CLOCKS.values():
        hint = f"For that clock, write clock_gettime:{name}. For all the clocks of a kind: wall, monotonic or cputime."
    else:
        hint = suggest(name, [*known, *KINDS, *GROUPS])
    return InputError(f"there is no function '{name}' to trace", hint)


def _terms(word: str, known: list[str]) -> Iterator[_Term]:
    name = short_name(word.partition(":")[0])
    if word == "all" or word in KINDS:
        yield _Term(kind=None if word == "all" else word)
    elif word in GROUPS:
        yield from _terms_of_group(word)
    elif name in known:
        yield from _terms_of_call(None, *parse_call(word, known))
    else:
        raise _unknown_name(word if name in GROUPS else name, known)


def _clocks_in(terms: Sequence[_Term]) -> set[int]:
    return {term.clock for term in terms if isinstance(term.clock, int)}


class Selection(CallFilter):
    """A call passes if any list of -e allows it. As in strace, a list that starts with "!" allows all other calls."""

    def __init__(self, only: Sequence[str], with_syscalls: bool) -> None:
        known = every_name(with_syscalls) if only else []
        # A limit on a group watches syscalls that the user has not asked for. Of those, only the group's own pass.
        groups = [] if with_syscalls else groups_asked_for(only)
        self._beyond_the_vdso = [term for group in groups for term in _terms_of_group(group)]
        self._lists = [
            (is_negated, [term for word in words for term in _terms(word, known)])
            for is_negated, words in map(_split, only or ["all"])
        ]
        terms = [term for _, terms in self._lists for term in terms]
        self.clocks = sorted(_clocks_in(terms))
        if len(_clocks_in([term for term in terms if term.kind is None])) > MOST_CLOCKS:  # a group's terms have a kind
            raise InputError(f"-e can name at most {MOST_CLOCKS} clocks", "Give the function without a clock.")

    def passes(self, kind: str, name: str | None, clock: Clock = None) -> bool:
        if kind != "vdso" and self._beyond_the_vdso:
            return any(term.matches(kind, name, clock) for term in self._beyond_the_vdso)
        return any(
            is_negated != any(term.matches(kind, name, clock) for term in terms) for is_negated, terms in self._lists
        )

    def excludes(self, kind: str) -> bool:
        """Whether the filter leaves out every call of that kind."""
        if kind != "vdso" and self._beyond_the_vdso:
            return not any(term.kind == kind for term in self._beyond_the_vdso)
        return not any(
            not any(term in (_Term(), _Term(kind)) for term in terms)
            if is_negated
            else any(term.kind in (None, kind) for term in terms)
            for is_negated, terms in self._lists
        )

    def has_part_of(self, group: str) -> bool:
        """Whether some of the group's vDSO calls pass, and others do not."""
        return len({self.passes("vdso", name, clock) for name, clock in GROUPS[group]}) > 1
