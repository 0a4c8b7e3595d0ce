"""Recognise the parts of the functions that read a clock, or the CPU's number."""

from collections.abc import Callable, Iterable

from vdsoscope.calls import AUXILIARY_CLOCKS, CLOCKS, Function
from vdsoscope.host.datapage.layouts import NAMESPACE_MODE
from vdsoscope.image.vdso import PAGE
from vdsoscope.listing.graph import spread
from vdsoscope.listing.meaning.dataflow import CLOCK_BIT, COUNTER, SCALED, Argument, Dataflow, Load, Step
from vdsoscope.listing.meaning.effects import Operation
from vdsoscope.listing.meaning.topics import OFFSET_ROLE, Findings, SidePath, Topic

_X86_MODES = {0: "none, so a syscall", 1: "the TSC", 2: "KVM's or Xen's clock", 3: "Hyper-V's clock"}
_ARM_MODES = {0: "none, so a syscall", 1: "the architected timer", 2: "that timer, for 64-bit code"}
_PARAVIRTUAL_MODES = {2: Topic.PVCLOCK, 3: Topic.HVCLOCK}
_SECOND = 10**9
_CARRY_NOTES = {
    _SECOND: "10^9 ns is one second",
    _SECOND - 1: "10^9 - 1: a second or more?",
    **dict.fromkeys((-_SECOND, 2**32 - _SECOND, 2**64 - _SECOND), "subtracts 10^9 ns, one second"),
}
_FOR_MICROSECONDS = {1000, 0x10624DD3, 0x20C49BA5E353F7CF}  # the last two are 2^n / 1000
_COUNT_SIZE = 4
_TESTS = (Operation.COMPARE, Operation.AND)
_CLOCK_ID = Argument(0)
_TIME_ZONE = Argument(1)  # of gettimeofday
_ALL_ONES = {-1, 2**32 - 1, 2**64 - 1}
_AUXILIARY_MASK = sum(1 << clock for clock in AUXILIARY_CLOCKS)


def _loads(sources: Iterable[object]) -> set[Load]:
    return {source for source in sources if isinstance(source, Load)}


def _clock_names(mask: int) -> str:
    known = {**CLOCKS, **dict.fromkeys(AUXILIARY_CLOCKS, "AUX")}
    names = (known.get(bit, str(bit)).removeprefix("CLOCK_") for bit in range(32) if mask >> bit & 1)
    return " ".join(dict.fromkeys(names))


class _Clocks:
    def __init__(self, flow: Dataflow, function: Function) -> None:
        self.flow, self.function, self.found = flow, function, Findings()
        self.loads = {load for step in flow.steps for load in step.loads}
        self.begins, self.repeats = self._seqlock()
        self.modes = self._modes()
        self.namespace_marks = {s for step in flow.steps if step.constants == (NAMESPACE_MODE,) for s in step.copies}
        self.paravirtual = self._paravirtual()
        self.foreign = {load for step in self.paravirtual for load in step.loads}
        self.begins -= self.foreign
        self.found.sequence_offsets = {offset for load in self.begins for offset in load.offsets}
        self.found.in_namespace = self._only_in_mode(NAMESPACE_MODE)
        self.factors = self._factors()
        self.while_odd = self._while_odd()

    def _seqlock(self) -> tuple[set[Load], set[Load]]:
        """A count is a word whose lowest bit is tested, and which is later compared with a second reading."""
        tests = (step for step in self.flow.steps if step.operation is Operation.AND and step.constants == (1,))
        tested = {load for step in tests for load in _loads(step.copies) if load.size == _COUNT_SIZE}
        begins, repeats = set[Load](), set[Load]()
        for step in (step for step in self.flow.steps if step.operation is Operation.COMPARE):
            first, second = _loads(step.copies) & tested, _loads(step.copies) - tested
            if any(one.offsets & other.offsets for one in first for other in second):
                begins |= first
                repeats |= second
        return begins, repeats

    def _modes(self) -> set[Load]:
        """The word after the count, if it is held against constants. `time` has no count, and looks for one value."""
        after_count = {offset + _COUNT_SIZE for load in self.begins for offset in load.offsets}
        tests = [step for step in self.flow.steps if step.operation in _TESTS]
        return {
            load
            for step in tests
            for load in _loads(step.copies)
            if load.size == _COUNT_SIZE and (load.offsets <= after_count or step.constants == (NAMESPACE_MODE,))
        }

    def _only_in_mode(self, mode: int) -> set[Step]:
        return self.flow.only_through(
            (branch, if_equal)
            for test, branch, if_equal in self.flow.decisions()
            if test.operation is Operation.COMPARE and test.constants == (mode,) and test.copies & self.modes
        )

    def _only_if_not_zero(self, is_test: Callable[[Step], bool]) -> set[Step]:
        """The steps that run only after such a test has found a bit set, or a pointer that is not null."""
        return self.flow.only_through(
            (branch, following)
            for test, branch, if_zero in self.flow.decisions()
            for following in branch.following
            if is_test(test) and following is not if_zero
        )

    def _while_odd(self) -> set[Step]:
        return self._only_if_not_zero(lambda test: test.operation is Operation.AND and bool(test.copies & self.begins))

    def _paravirtual(self) -> dict[Step, Topic]:
        modes = {} if self.flow.vdso.abi == "aarch64" else _PARAVIRTUAL_MODES
        return {step: topic for mode, topic in modes.items() for step in self._only_in_mode(mode)}

    def _factors(self) -> dict[Load, str]:
        """The loads that the counter is scaled by."""
        roles: dict[Load, str] = {}
        for step in (step for step in self.flow.steps if step not in self.paravirtual and step.operands):
            last = _loads(step.operands[-1].copies) - self.foreign
            if step.operation is Operation.SHIFT_RIGHT:
                roles |= dict.fromkeys(last, "the shift")
            elif COUNTER in step.sources and SCALED not in step.sources and step.operation is Operation.MULTIPLY:
                factors = _loads(source for operand in step.operands[:2] for source in operand.copies)
                roles |= dict.fromkeys(factors - self.foreign, "the multiplier")
            elif COUNTER in step.operands[0].sources and step.operation is Operation.SUBTRACT:
                roles |= dict.fromkeys(last, "the counter at the last tick")
        return roles

    def _coarse(self) -> set[Step]:
        """What lies behind a seqlock from which no counter is read."""
        before_counter = spread((step for step in self.flow.steps if step.reads_time), lambda step: step.preceding)
        begins = [step for step in self.flow.steps if self.begins.intersection(step.loads)]
        if not before_counter:
            return set()
        return self.flow.only_through(
            (e, step) for step in begins if step not in before_counter for e in step.preceding
        )

    def _auxiliary(self) -> set[Step]:
        return self._only_if_not_zero(lambda test: CLOCK_BIT in test.copies and test.constants == (_AUXILIARY_MASK,))

    def _time_zone(self) -> set[Step]:
        if self.function.name != "gettimeofday":
            return set()
        return self._only_if_not_zero(lambda test: test.copies == {_TIME_ZONE})

    def _side_paths(self, coarse: set[Step]) -> dict[Step, SidePath]:
        """Where two apply, as to a coarse clock in a time namespace, the later one here names it."""
        return {
            **dict.fromkeys(coarse, SidePath.COARSE),
            **dict.fromkeys(self._time_zone(), SidePath.TIME_ZONE),
            **dict.fromkeys(self.found.in_namespace, SidePath.NAMESPACE),
            **dict.fromkeys(self._auxiliary(), SidePath.AUXILIARY),
            **dict.fromkeys(self.paravirtual, SidePath.PARAVIRTUAL),
        }

    def _is_offset(self, step: Step) -> bool:
        """In a namespace the usual page holds the offsets, and the time lies in another."""
        if step not in self.found.in_namespace or not step.loads:
            return False
        usual = (each for each in self.flow.steps if each not in self.found.in_namespace)
        pages = {offset // PAGE for each in usual for load in self.begins & {*each.loads} for offset in load.offsets}
        return all(offset // PAGE in pages for load in step.loads for offset in load.offsets)

    def _is_failure_to_read(self, step: Step) -> bool:
        """A helper that reads the counter returns all ones if it cannot."""
        _, calls = step.place
        if not calls or step.operation is not Operation.COPY or step.sources or _ALL_ONES.isdisjoint(step.constants):
            return False
        return any(each.reads_time and each.place[1] == calls for each in self.flow.steps)

    def _of_seqlock(self, step: Step) -> tuple[Topic, str | None] | None:
        copies, is_test = step.copies, step.operation in _TESTS
        if step.operation is Operation.PAUSE and self.begins:
            return Topic.WAIT, "tells the CPU that this is a wait"
        if not (is_test or step.loads):
            return None
        if copies & self.repeats:
            return Topic.RETRY, "compares with the first read of seq" if is_test else None
        if copies & self.begins:
            return Topic.BEGIN, "if odd, the kernel is writing" if is_test else None
        if copies & self.modes:
            return self._of_mode(step)
        return None

    def _of_mode(self, step: Step) -> tuple[Topic, str | None] | None:
        if step.operation not in _TESTS:
            return (Topic.MODE, None) if step.copies.isdisjoint(self.namespace_marks) else None
        if step.constants == (NAMESPACE_MODE,):
            topic = Topic.WAIT_OR_NAMESPACE if step in self.while_odd else Topic.NAMESPACE
            return topic, "this mode marks a time namespace"
        mode = step.constants[0] if step.constants else 0
        name = (_ARM_MODES if self.flow.vdso.abi == "aarch64" else _X86_MODES).get(mode)
        is_equality = step.operation is Operation.COMPARE or not step.constants
        return Topic.MODE, f"mode {mode} is {name}" if name and is_equality else None

    def _of_clock_id(self, step: Step) -> tuple[Topic, str | None] | None:
        if not self.function.takes_clock or not step.sources or not step.sources <= {_CLOCK_ID, CLOCK_BIT}:
            return None
        constant = step.constants[0] if len(step.constants) == 1 else None
        if step.operation is Operation.SHIFT_LEFT and step.operands[-1].copies and constant == 1:
            return Topic.CHOOSE, CLOCK_BIT
        is_masked = step.operation is Operation.AND and (CLOCK_BIT in step.copies or step.insn.mnemonic == "bt")
        if is_masked and constant is not None and constant > 0:
            return Topic.CHOOSE, f"mask of clock ids: {_clock_names(constant)}"
        if step.operation is Operation.COMPARE and _CLOCK_ID in step.copies and constant is not None:
            name = f", {CLOCKS[constant]}" if constant in CLOCKS else ""
            return Topic.CHOOSE, f"compares the clock id with {constant}{name}"
        return (Topic.CHOOSE, None) if step.operation in _TESTS else None

    def _of_arithmetic(self, step: Step) -> tuple[Topic, str | None] | None:
        sources, operation = step.sources, step.operation
        if operation is Operation.COPY or step.effect.transfers == () or not step.effect.transfers[0].targets:
            return None
        if note := next((_CARRY_NOTES[each] for each in step.constants if each in _CARRY_NOTES), None):
            return Topic.CARRY, note
        if operation is Operation.MULTIPLY and SCALED in sources and _FOR_MICROSECONDS.intersection(step.constants):
            return Topic.MICROSECONDS, "divides by 1000"
        roles = {self.factors.get(load) for load in _loads(step.copies)}
        if operation is Operation.SHIFT_RIGHT and "the shift" in roles:
            return Topic.SCALE, "shifts down to nanoseconds"
        if SCALED in sources:
            return None
        if operation is Operation.MULTIPLY and "the multiplier" in roles:
            self.found.scalings.append(step)
            return Topic.SCALE, "cycles * mult"
        if operation is Operation.SUBTRACT and "the counter at the last tick" in roles:
            return Topic.SCALE, "subtracts it from the counter"
        if _loads(sources) & self.factors.keys():
            return Topic.SCALE, None
        return (Topic.COUNTER, None) if COUNTER in sources else None

    def _recognise(self, step: Step) -> tuple[Topic, str | None] | None:
        if step in self.paravirtual:
            return self.paravirtual[step], None
        if step.insn.counter:
            return Topic.CPU if self.function.name == "getcpu" else Topic.COUNTER, None
        if self._is_failure_to_read(step):
            return Topic.NO_COUNTER, None
        if found := self._of_seqlock(step) or self._of_clock_id(step):
            return found
        if self._is_offset(step):
            return Topic.OFFSET, None
        if found := self._of_arithmetic(step):
            return found
        if any(isinstance(source, Argument) for store in step.stores for source in store.pointer.copies):
            return Topic.STORE, None
        if set(step.loads) - self.modes:
            return Topic.DATA, None
        is_null_test = step.operation in _TESTS and step.constants in ((), (0,)) and step.copies == step.sources
        is_of_arguments = bool(step.sources) and all(isinstance(source, Argument) for source in step.sources)
        return (Topic.CHECK, "checks for a null pointer") if is_null_test and is_of_arguments else None

    def _times(self) -> dict[Load, str]:
        """Under a seqlock that the clocks share, what the clock id picks is its time, or a namespace's offset."""
        if not self.begins or any(load.is_indexed for load in self.begins):
            return {}
        roles: dict[Load, str] = {}
        for step in self.flow.steps:
            if self.found.topics.get(step) is Topic.OFFSET:
                roles |= dict.fromkeys(step.loads, OFFSET_ROLE)
            elif self.function.takes_clock and _CLOCK_ID in step.index.sources:
                roles |= {load: "the time at the last tick" for load in step.loads if load.is_indexed}
        return roles

    def findings(self) -> Findings:
        coarse, found = self._coarse(), self.found
        for step in self.flow.steps:
            topic, note = self._recognise(step) or (None, None)
            if step in coarse and topic in (Topic.BEGIN, Topic.DATA, Topic.STORE, Topic.RETRY):
                topic = Topic.COARSE
            if topic:
                found.topics[step] = topic
            if note:
                found.notes[step] = note
        found.side_paths = self._side_paths(coarse)
        found.by_page = {step for step in self.flow.steps if set() < step.index.sources <= self.modes}
        found.roles = self._times() | self.factors
        found.roles |= dict.fromkeys((self.begins | self.repeats) - self.foreign, "the seqlock's seq")
        found.roles |= dict.fromkeys(self.modes, "the clock mode")
        return found


def recognise(flow: Dataflow, function: Function) -> Findings:
    return _Clocks(flow, function).findings()
