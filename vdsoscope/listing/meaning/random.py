"""Recognise the parts of getrandom(buffer, length, flags, state, state's size)."""

from collections import defaultdict

from vdsoscope.arch.base import CALL
from vdsoscope.host.datapage.layouts import NAMESPACE_MODE
from vdsoscope.listing.graph import spread
from vdsoscope.listing.meaning.dataflow import Argument, Dataflow, Load, Step
from vdsoscope.listing.meaning.effects import Memory, Operation
from vdsoscope.listing.meaning.topics import Findings, SidePath, Topic

_BUFFER, _FLAGS, _STATE, _STATE_SIZE = Argument(0), Argument(2), Argument(3), Argument(4)
_CHACHA_CONSTANT = b"expand 32-byte k"
_PIECES_OF_CONSTANT = {0x7865, 0x6170}  # as aarch64 builds its first word
_FEWEST_VECTOR_STEPS = 40
_FLAG_SIZE, _GENERATION_SIZE = 1, 8
READY_ROLE, GENERATION_ROLE = "whether the generator is ready", "the generator's generation"
_ROLES = {_FLAG_SIZE: READY_ROLE, _GENERATION_SIZE: GENERATION_ROLE}
_MOST_BYTES = 0x7FFFF000
_MINUS_ONE = {-1, 2**64 - 1}
_TESTS = (Operation.COMPARE, Operation.AND)


def _chacha(flow: Dataflow) -> set[Step]:
    """The callees that work in vector registers, in an image that has the cipher's constant."""
    callees = defaultdict[tuple[int, ...], set[Step]](set)
    for step in (step for step in flow.steps if step.place[1]):
        callees[step.place[1]].add(step)
    found = set[Step]()
    for steps in callees.values():
        constants = {constant for step in steps for constant in step.constants}
        has_constant = _CHACHA_CONSTANT in flow.vdso.data or constants >= _PIECES_OF_CONSTANT
        if has_constant and sum(step.effect.is_vector for step in steps) >= _FEWEST_VECTOR_STEPS:
            found |= steps
    return found


def _check_note(step: Step) -> str | None:
    if _STATE_SIZE in step.copies and step.constants:
        is_query = bool(_MINUS_ONE.intersection(step.constants)) or step.insn.mnemonic.endswith("cmn")
        return "a size of ~0 is libc's query" if is_query else f"a state has {step.constants[0]} bytes"
    if _STATE in step.sources and _STATE not in step.copies:
        return "the state must fit within one page"
    return "rejects unknown flags" if _FLAGS in step.copies and any(step.constants) else None


def _note(step: Step, topic: Topic | None) -> str | None:
    if step.constants == (_MOST_BYTES,):
        return "the most bytes that one call returns"
    if topic is Topic.CLAIM:
        return "marks the state as in use" if step.stores else "is the state in use?"
    if topic is Topic.RELEASE:
        return "marks the state as free"
    if step.operation is Operation.COMPARE and any(
        isinstance(s, Load) and s.size == _GENERATION_SIZE for s in step.copies
    ):
        return "is the state's generation the same?"
    return _check_note(step) if topic is Topic.CHECK else None


def _size_read(step: Step) -> int | None:
    return step.loads[0].size if step.loads else None


class _Random:
    def __init__(self, flow: Dataflow) -> None:
        self.flow, self.chacha = flow, _chacha(flow)
        reading = [step for step in flow.steps if _size_read(step) in _ROLES]
        self.after_data = spread(reading, lambda step: step.following)
        self.before_data = spread(reading, lambda step: step.preceding)
        self.first_readings = flow.reached(lambda step, _: _size_read(step) != _GENERATION_SIZE)
        answers = (step for step in flow.steps if step.stores and step not in self.after_data)
        self.query = spread(answers, lambda step: step.following)
        marks = (store for step in self.after_data if step.constants == (1,) for store in step.stores)
        self.in_use_at = {store.displacement for store in marks if store.size == 1 and _STATE in store.pointer.copies}

    def _of_store(self, step: Step) -> Topic | None:
        store = step.stores[0]
        if step not in self.after_data:
            return Topic.QUERY if _STATE in store.pointer.sources else None
        if _STATE in store.pointer.copies and store.displacement in self.in_use_at:
            return Topic.CLAIM if step.constants == (1,) else Topic.RELEASE
        return Topic.COPY if _BUFFER in store.pointer.sources else None

    def _reads_mark(self, step: Step) -> bool:
        places = (each for _, sources in step.effect.transfers for each in sources if isinstance(each, Memory))
        return any(each.where is None and each.size == 1 and each.displacement in self.in_use_at for each in places)

    def topic(self, step: Step) -> Topic | None:
        if step in self.chacha:
            return Topic.CHACHA
        if step.insn.flow == CALL and self.chacha.intersection(step.following):
            return Topic.GENERATE
        if step.insn.entry:
            return Topic.RESEED if step in self.before_data else None
        if _size_read(step) == _FLAG_SIZE:
            return Topic.READY
        if _size_read(step) == _GENERATION_SIZE:
            return Topic.GENERATION if step in self.first_readings else Topic.RECHECK
        if NAMESPACE_MODE in step.constants and any(isinstance(each, Load) for each in step.copies):
            return Topic.NAMESPACE
        if step.stores:
            return self._of_store(step)
        if self._reads_mark(step):
            return Topic.CLAIM
        is_check = step.operation in _TESTS and step.sources and step not in self.after_data | self.query
        return Topic.CHECK if is_check else None


def recognise(flow: Dataflow) -> Findings:
    random, found = _Random(flow), Findings()
    found.side_paths = dict.fromkeys(random.chacha, SidePath.CHACHA)
    for step in flow.steps:
        if topic := random.topic(step):
            found.topics[step] = topic
        if note := _note(step, topic):
            found.notes[step] = note
        found.roles |= {load: _ROLES[load.size] for load in step.loads if load.size in _ROLES}
    return found
