"""Give the instructions between the recognised ones the topic that they serve."""

import itertools
from dataclasses import dataclass, field

from vdsoscope.arch.base import CALL, NEXT, RETURN
from vdsoscope.listing.meaning.dataflow import Step
from vdsoscope.listing.meaning.topics import Topic

_LONGEST_GLUE = 16  # instructions
_SHORTEST_READING = 3
_WAITS = {Topic.WAIT_OR_NAMESPACE, Topic.WAIT}
_PARTS_OF_A_WAIT = {*_WAITS, Topic.BEGIN, Topic.MODE, Topic.COARSE}
_ENDINGS = (Topic.RETURN, Topic.FALLBACK)
_TURNINGS = (*_WAITS, Topic.BEGIN, Topic.NAMESPACE)  # what follows these is about something else


@dataclass(eq=False)
class _Block:
    """Straight-line code of one function. A call does not end it."""

    steps: list[Step]
    before: list["_Block"] = field(default_factory=list)
    after: list["_Block"] = field(default_factory=list)
    topics: list[Topic] = field(default_factory=list)  # one a step, once they are known

    def give(self, topic: Topic) -> None:
        self.topics = [topic] * len(self.steps)

    @property
    def is_glue(self) -> bool:
        """It only moves values about, so it belongs with its neighbours."""
        has_own_job = any(step.loads or step.insn.entry or step.insn.counter for step in self.steps)
        return not has_own_job and len(self.steps) <= _LONGEST_GLUE


def _blocks_of(steps: list[Step]) -> list[_Block]:
    by_place = {step.place: step for step in steps}

    def following(step: Step) -> list[Step]:
        if step.insn.flow == CALL:
            return list(filter(None, [by_place.get((step.insn.after, step.place[1]))]))
        return [each for each in step.following if each.place[1] == step.place[1]]

    ways_in = dict.fromkeys(steps, 0)
    for each in itertools.chain.from_iterable(map(following, steps)):
        ways_in[each] += 1
    straight = (step for step in steps if step.insn.flow in (NEXT, CALL))
    goes_on = {
        s: each for s in straight for each in following(s) if ways_in[each] == 1 and each.insn.pc == s.insn.after
    }
    inner = set(goes_on.values())
    blocks = {step: _Block([step]) for step in steps if step not in inner}
    for block in blocks.values():
        while block.steps[-1] in goes_on:
            block.steps.append(goes_on[block.steps[-1]])
        block.after = [blocks[each] for each in following(block.steps[-1]) if each in blocks]
        for later in block.after:
            later.before.append(block)
    return list(blocks.values())


def _is_stray(topic: Topic, steps: list[Step], around: list[Topic]) -> bool:
    """A compiler mixes neighbouring steps, and a heading for each would hide them all."""
    if not around or steps[0].insn.counter or steps[0].insn.entry:
        return False
    if topic is Topic.DATA:
        is_short = len(steps) < _SHORTEST_READING and not {Topic.CHECK, Topic.CHOOSE, Topic.NAMESPACE} & {*around}
        return is_short or Topic.SCALE in around
    return len(steps) == 1 and len(around) == 2 and around[0] == around[1] != Topic.DATA


def _anchors(block: _Block, topics: dict[Step, Topic]) -> dict[Step, Topic]:
    recognised = (step for step in block.steps if step in topics)
    runs = [(topic, list(steps)) for topic, steps in itertools.groupby(recognised, topics.__getitem__)]
    present = {topic for topic, _ in runs}
    if present & _WAITS and present <= _PARTS_OF_A_WAIT:
        return {block.steps[0]: Topic.WAIT_OR_NAMESPACE if Topic.WAIT_OR_NAMESPACE in present else Topic.WAIT}
    kept: dict[Step, Topic] = {}
    for index, (topic, steps) in enumerate(runs):
        if not _is_stray(topic, steps, [runs[at][0] for at in (index - 1, index + 1) if 0 <= at < len(runs)]):
            kept |= dict.fromkeys(steps, topic)
    return kept or {step: topic for topic, steps in runs for step in steps}


def _fill(block: _Block, anchors: dict[Step, Topic]) -> None:
    """An instruction prepares for the next recognised one, and those after the last finish it."""
    topic = next(anchors[step] for step in reversed(block.steps) if step in anchors)
    for step in reversed(block.steps):
        topic = anchors.get(step, topic)
        block.topics.insert(0, topic)


def _only(topics: set[Topic]) -> Topic | None:
    return topics.pop() if len(topics) == 1 else None


def _inherited(block: _Block, looks_ahead: bool) -> Topic | None:
    behind = _only({each.topics[-1] for each in block.before if each.topics})
    ahead = _only({each.topics[0] for each in block.after if each.topics})
    if ahead in _ENDINGS and len(block.after) == 1:
        return ahead
    if behind and behind not in _TURNINGS and not (behind is Topic.COARSE and ahead in _WAITS):
        return behind
    return ahead if looks_ahead else None


def _place_glue(glue: list[_Block], looks_ahead: bool) -> None:
    is_growing = True
    while is_growing:
        is_growing = False
        for block in glue:
            if not block.topics and (topic := _inherited(block, looks_ahead)):
                block.give(topic)
                is_growing = True


def place_all(steps: list[Step], topics: dict[Step, Topic]) -> dict[Step, Topic]:
    blocks = _blocks_of(steps)
    for block in blocks:
        if anchors := _anchors(block, topics):
            _fill(block, anchors)
        elif block.steps[-1].insn.flow == RETURN and not block.steps[-1].place[1]:
            block.give(Topic.RETURN)
    for block in (block for block in blocks if Topic.WAIT in block.topics):
        if any(Topic.WAIT_OR_NAMESPACE in each.topics for each in block.before):
            block.give(Topic.WAIT_OR_NAMESPACE)  # the two are one wait
    glue = [block for block in blocks if block.is_glue]
    _place_glue(glue, looks_ahead=False)
    _place_glue(glue, looks_ahead=True)
    return {step: topic for block in blocks for step, topic in zip(block.steps, block.topics, strict=False)}
