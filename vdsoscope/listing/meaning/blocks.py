"""Give the instructions between the recognised ones the topic that they serve."""

import itertools

from vdsoscope.arch.base import CALL, NEXT, RETURN
from vdsoscope.listing.meaning.dataflow import Step
from vdsoscope.listing.meaning.topics import Topic

_LONGEST_GLUE = 16  # instructions
_SHORTEST_READING = 3
_WAITS = (Topic.WAIT_OR_NAMESPACE, Topic.WAIT)

Block = list[Step]


def _basic_blocks(steps: list[Step]) -> list[Block]:
    def starts_block(step: Step) -> bool:
        before = step.preceding
        return len(before) != 1 or before[0].insn.flow != NEXT or before[0].insn.after != step.insn.pc

    blocks = [[step] for step in steps if starts_block(step)]
    for block in blocks:
        while following := next((each for each in block[-1].following if not starts_block(each)), None):
            block.append(following)
    return blocks


def _runs(block: Block, topics: dict[Step, Topic]) -> list[tuple[Topic, list[Step]]]:
    recognised = (step for step in block if step in topics)
    return [(topic, list(steps)) for topic, steps in itertools.groupby(recognised, topics.__getitem__)]


def _without_strays(block: Block, topics: dict[Step, Topic]) -> dict[Step, Topic]:
    """A compiler mixes neighbouring steps, and a heading for each would hide them all."""
    runs = _runs(block, topics)
    present = {topic for topic, _ in runs}
    if present & {*_WAITS} and present <= {*_WAITS, Topic.BEGIN, Topic.COARSE}:
        return {block[0]: next(topic for topic in _WAITS if topic in present)}
    kept = {}
    for index, (topic, steps) in enumerate(runs):
        around = [runs[at][0] for at in (index - 1, index + 1) if 0 <= at < len(runs)]
        is_minor = topic is Topic.DATA and (Topic.SCALE in around or len(steps) < _SHORTEST_READING)
        is_between = len(around) == 2 and around[0] == around[1] != Topic.DATA and len(steps) == 1
        if not around or not (is_minor or is_between) or steps[0].insn.counter:
            kept |= dict.fromkeys(steps, topic)
    return kept or {step: topic for topic, steps in runs for step in steps}


def _fill(block: Block, anchors: dict[Step, Topic]) -> dict[Step, Topic]:
    """An instruction prepares for the next recognised one, and those after the last finish it."""
    topic = next(anchors[step] for step in reversed(block) if step in anchors)
    filled = {}
    for step in reversed(block):
        topic = filled[step] = anchors.get(step, topic)
    return filled


def _is_glue(block: Block) -> bool:
    """It only moves values about, so it belongs with its neighbours."""
    has_own_job = any(step.loads or step.insn.entry or step.insn.counter for step in block)
    return not has_own_job and (len(block) <= _LONGEST_GLUE or block[-1].insn.flow == CALL)


def _agreed(neighbours: list[Step], placed: dict[Step, Topic]) -> Topic | None:
    known = {placed[step] for step in neighbours if step in placed}
    return known.pop() if len(known) == 1 else None


def place_all(steps: list[Step], topics: dict[Step, Topic]) -> dict[Step, Topic]:
    placed: dict[Step, Topic] = {}
    glue = []
    for block in _basic_blocks(steps):
        if anchors := _without_strays(block, topics):
            placed |= _fill(block, anchors)
        elif block[-1].insn.flow == RETURN and not block[-1].place[1]:
            placed |= dict.fromkeys(block, Topic.RETURN)
        elif _is_glue(block):
            glue.append(block)
    for looks_ahead in (False, True):
        is_growing = True
        while is_growing:
            is_growing = False
            for block in (block for block in glue if block[0] not in placed):
                if topic := _agreed(block[-1].following if looks_ahead else block[0].preceding, placed):
                    placed |= dict.fromkeys(block, topic)
                    is_growing = True
    return placed
