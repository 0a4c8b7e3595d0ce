"""Which events pass the filter of `-e`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdsoscope.calls import CLOCKS, FUNCTIONS, parse_call, short_name
from vdsoscope.commands.trace.names import every_name
from vdsoscope.errors import InputError
from vdsoscope.values import suggest

KINDS = ("vdso", "syscall", "vsyscall", "io_uring")
MOST_CLOCKS = 31


class _Term(NamedTuple):
    """None matches anything."""

    kind: str | None = None
    name: str | None = None
    clock: int | None = None

    def matches(self, kind: str, name: str | None, clock: int | None) -> bool:
        return self.kind in (None, kind) and self.name in (None, name) and self.clock in (None, clock)


def _split(text: str) -> tuple[bool, list[str]]:
    """Whether the list is negated, and its words."""
    text = text.strip().removeprefix("trace=")
    return text.startswith("!"), [word.strip() for word in text.removeprefix("!").split(",")]


def asks_beyond_the_vdso(only: Sequence[str]) -> bool:
    """Whether it names a kind that only --all can see."""
    lists = (words for is_negated, words in map(_split, only) if not is_negated)
    return any(word in KINDS and word != "vdso" for words in lists for word in words)


def _terms(word: str, known: list[str]) -> Iterator[_Term]:
    if word == "all" or word in KINDS:
        yield _Term(kind=None if word == "all" else word)
        return
    name = short_name(word.partition(":")[0])
    if name not in known:
        hint = "Add --all for syscalls and io_uring." if name in every_name(True) else suggest(name, [*known, *KINDS])
        if f"CLOCK_{name.upper().removeprefix('CLOCK_')}" in CLOCKS.values():
            hint = f"For that clock, write clock_gettime:{name}."
        raise InputError(f"there is no function '{name}' to trace", hint)
    clock = parse_call(word, known)[1]
    yield _Term(None, name, clock)
    # A 32-bit libc calls the 64-bit variant when the program calls the plain one.
    yield from (_Term(None, name + suffix, clock) for suffix in ("64", "_time64") if name + suffix in FUNCTIONS)


class Selection:
    """An event passes if any list lets it. As in strace, "!" before a list means all but those."""

    def __init__(self, only: Sequence[str], with_syscalls: bool) -> None:
        known = every_name(with_syscalls) if only else []
        self._lists = [
            (is_negated, [term for word in words for term in _terms(word, known)])
            for is_negated, words in map(_split, only or ["all"])
        ]
        self.clocks = sorted({term.clock for _, terms in self._lists for term in terms if term.clock is not None})
        if len(self.clocks) > MOST_CLOCKS:
            raise InputError(f"-e can name at most {MOST_CLOCKS} clocks", "Give the function without a clock.")

    def passes(self, kind: str, name: str | None, clock: int | None = None) -> bool:
        """None stands for any name or clock that the filter does not mention."""
        return any(
            is_negated != any(term.matches(kind, name, clock) for term in terms) for is_negated, terms in self._lists
        )

    def excludes(self, kind: str) -> bool:
        """Whether it has left out that whole kind, by naming kinds."""
        return not any(
            not any(term in (_Term(), _Term(kind)) for term in terms)
            if is_negated
            else any(term.kind in (None, kind) for term in terms)
            for is_negated, terms in self._lists
        )

    def may_pass(self, kind: str, name: str) -> bool:
        """With some clock or other."""
        return any(self.passes(kind, name, clock) for clock in (None, *self.clocks))
