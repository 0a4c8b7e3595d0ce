"""Find the path that an ordinary clock read takes, and name the side paths that a short listing folds."""

import itertools
from collections import deque
from collections.abc import Callable

from vdsoscope.arch.base import JUMP, RETURN
from vdsoscope.listing.graph import spread
from vdsoscope.listing.meaning.dataflow import Dataflow, Step
from vdsoscope.listing.meaning.topics import Findings, SidePath, Topic

# A side path that was not recognised by itself is named after the step at which it leaves the common path.
_LEAVING_AT = {
    Topic.BEGIN: SidePath.WAIT,
    Topic.SCALE: SidePath.OVERFLOW,
    Topic.RETRY: SidePath.RETRY,
    Topic.CARRY: SidePath.CARRY,
    Topic.CHOOSE: SidePath.OTHER_CLOCKS,
}


def _shortest(start: Step, is_goal: Callable[[Step], bool], avoided: set[Step]) -> list[Step] | None:
    came_from: dict[Step, Step] = {start: start}
    pending = deque([start])
    while pending:
        step = pending.popleft()
        if is_goal(step):
            path = [step]
            while path[-1] is not start:
                path.append(came_from[path[-1]])
            return path[::-1]
        for each in step.following:
            if each not in came_from and each not in avoided:
                came_from[each] = step
                pending.append(each)
    return None


def _returns_to_caller(step: Step) -> bool:
    _, calls = step.place
    return step.insn.flow == RETURN and not calls


def common_path(flow: Dataflow, found: Findings, topics: dict[Step, Topic]) -> list[Step]:
    """The shortest way through the function that reads the counter and scales it. It is empty if there is none.

    Overflow and carries only ever add instructions, so the shortest way is the one without them. It must pass
    through a read of the counter, or it would take the shorter error return of a helper that does the reading.
    """
    avoided = {*found.side_paths, *(step for step, topic in topics.items() if topic is Topic.FALLBACK)}
    reads = [step for step in flow.steps if step.reads_time and step not in avoided]
    paths = []
    for read, scaling in itertools.product(reads, found.scalings):
        before = flow.root and _shortest(flow.root, {read}.__contains__, avoided)
        between = _shortest(read, {scaling}.__contains__, avoided)
        after = _shortest(scaling, _returns_to_caller, avoided)
        if before and between and after:
            paths.append(before + between[1:] + after[1:])
    return min(paths, key=len, default=[])


def side_paths(path: list[Step], found: Findings, topics: dict[Step, Topic]) -> dict[Step, SidePath]:
    """What each step off the common path is for. The fallback is left out, since a listing always shows it."""
    named = dict(found.side_paths)
    known = {*path, *(step for step, topic in topics.items() if topic is Topic.FALLBACK and step not in named)}
    # A jump to the fallback that only a side path reaches is part of that side path.
    known -= {step for step in known if step.insn.flow == JUMP and step.preceding and known.isdisjoint(step.preceding)}
    leaving_at = dict(_LEAVING_AT)
    if SidePath.PARAVIRTUAL in named.values():
        leaving_at[Topic.MODE] = SidePath.PARAVIRTUAL
    # The later branches first: an early one, such as the choice of the clock, also leads into their code.
    for step in reversed(path):
        name = leaving_at.get(topics[step], SidePath.OTHER) if step in topics else SidePath.OTHER
        for each in spread([step], lambda at: (s for s in at.following if s not in known)) - known:
            named.setdefault(each, name)
    return named
