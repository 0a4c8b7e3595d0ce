"""Match two functions instruction by instruction, and spell out what does not match."""

import collections
import difflib
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdsoscope.commands.diff.normal_form import Line
from vdsoscope.commands.diff.results import Hunk, HunkLine
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.annotate import list_code
from vdsoscope.listing.results import Instruction
from vdsoscope.values import Address

_MOST_MATCHED = 5000  # instructions; a real function has under 1,000, and the matching takes quadratic time
_MOST_ALIKE = 100_000  # pairs of equal lines; past it the time is cubic, so the commonest lines are not matched on
_CONTEXT = 2


class Row(NamedTuple):
    """An index into each function, or into only the one that has the instruction."""

    old: int | None
    new: int | None

    @property
    def sign(self) -> str:
        return "+" if self.old is None else "-" if self.new is None else " "


def _pairs(old: list[str], new: list[str]) -> dict[int, int]:
    shortest = min(len(old), len(new))
    head = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    tail = next((n for n in range(shortest - head) if old[~n] != new[~n]), shortest - head)
    blocks = [(0, 0, head), (len(old) - tail, len(new) - tail, tail)]
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(left), len(right)) <= _MOST_MATCHED:
        counts = collections.Counter(right)
        repetitive = sum(counts[key] for key in left) > _MOST_ALIKE
        matcher = difflib.SequenceMatcher(None, left, right, autojunk=repetitive)
        blocks += [(head + i, head + j, size) for i, j, size in matcher.get_matching_blocks()]
    return {i + n: j + n for i, j, size in sorted(blocks) for n in range(size)}


def _without_strays(pairs: dict[int, int], old: list[Line], new: list[Line]) -> dict[int, int]:
    """A data page may move, but the reads of it then move together. One that leaves the others has changed."""
    moves = collections.defaultdict[frozenset[int], collections.Counter[frozenset[int]]](collections.Counter)
    for i, j in pairs.items():
        moves[old[i].pages][new[j].pages] += 1
    usual = {was: max(now, key=lambda each: (now[each], each == was)) for was, now in moves.items()}
    return {i: j for i, j in pairs.items() if new[j].pages == usual[old[i].pages]}


def match(old: list[Line], new: list[Line]) -> list[Row]:
    pairs = _without_strays(_pairs([line.key for line in old], [line.key for line in new]), old, new)
    matched = set(pairs.values())

    def leads_elsewhere(i: int, j: int) -> bool:
        """Where either target has itself changed, that is to blame, and not the branch."""
        was, now = old[i].target, new[j].target
        return was is not None and was in pairs and now in matched and pairs[was] != now

    rows, i_next, j_next = [], 0, 0
    for i, j in (*(pair for pair in pairs.items() if not leads_elsewhere(*pair)), (len(old), len(new))):
        rows += [Row(n, None) for n in range(i_next, i)] + [Row(None, n) for n in range(j_next, j)] + [Row(i, j)]
        i_next, j_next = i + 1, j + 1
    return rows[:-1]


def _groups(signs: Sequence[str]) -> Iterator[list[int]]:
    """The runs of what has changed, with a little around each."""
    near = {n + step for n, sign in enumerate(signs) if sign != " " for step in range(-_CONTEXT, _CONTEXT + 1)}
    return (list(run) for shown, run in itertools.groupby(range(len(signs)), near.__contains__) if shown)


def _spelt(lines: list[Line], index: int, sign: str) -> str:
    line = lines[index]
    if line.target is not None:
        return f"{sign}  {line.key}{lines[line.target].label}"
    if sign == " " and line.key != line.text:
        return f"{sign}  {line.key}"
    return f"{sign}  {line.text}" + (f"  ; {line.place}" if line.place else "")


def unified(old: list[Line], new: list[Line], rows: list[Row]) -> tuple[str, ...]:
    """Branches go by label, and the lines that agree have no distances, so that they are true of both sides."""
    text, coming, labelled = [], 0, -1  # the last two: indexes into `new`
    for row in rows:
        lines, index = (old, row.old or 0) if row.new is None else (new, row.new)
        if label := lines[index].label:
            if row.new is None and labelled < coming < len(new) and new[coming].label:
                text.append(f" {new[coming].label}:")  # the label stays, on what comes in this one's place
                labelled = coming
            elif row.new != labelled:
                text.append(f"{row.sign}{label}:")
        text.append(_spelt(lines, index, row.sign))
        coming += row.new is not None
    return tuple(line for run in _groups([line[0] for line in text]) for line in ("@@", *(text[n] for n in run)))


class Notes:
    """What the listing of one image says of each address."""

    def __init__(self, vdso: Vdso) -> None:
        self._vdso = vdso

    @functools.cached_property
    def _listed(self) -> dict[int, tuple[str, Instruction]]:
        functions = list_code(self._vdso, None).functions if self._vdso.arch.decodes else ()
        return {insn.address: (function.name, insn) for function in functions for insn in function.instructions}

    def heading(self, line: Line) -> tuple[str | None, str | None]:
        function, insn = self._listed.get(line.address, (None, None))
        return function, insn.block if insn else None

    def note(self, line: Line) -> str | None:
        _, insn = self._listed.get(line.address, (None, None))
        note = re.sub(r"^\.L\d+(?:; |, which |$)", "", insn.brief or "") if insn else None  # no labels are shown
        return note or line.place


def hunks(old: list[Line], new: list[Line], rows: list[Row], notes: tuple[Notes, Notes]) -> tuple[Hunk, ...]:
    found = []
    for run in _groups([row.sign for row in rows]):
        lines, heading = [], None
        for row in (rows[n] for n in run):
            line, side = (old[row.old or 0], notes[0]) if row.new is None else (new[row.new], notes[1])
            lines.append(HunkLine(row.sign, Address(line.address), line.text, side.note(line)))
            if row.sign != " " and heading is None:
                heading = side.heading(line)
        function, block = heading or (None, None)
        found.append(Hunk(function, block, tuple(lines)))
    return tuple(found)
