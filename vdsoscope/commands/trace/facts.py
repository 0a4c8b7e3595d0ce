"""What the engine has reported so far, added up. A report is made from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vdsoscope._native import protocol
from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.trace.costs import Costs
from vdsoscope.commands.trace.problems import LEFT_BEHIND, WordedProblem, Wording, worded
from vdsoscope.commands.trace.request import Request
from vdsoscope.engine.problems import ProcessProblem
from vdsoscope.engine.session import Session
from vdsoscope.gates import Gap

_MOST_READINGS = 400
_MOST_PROBLEMS = 10_000  # a long trace may meet any number of processes that cannot be hooked


class Counts(NamedTuple):
    calls: int = 0
    fell_back: int = 0


class Change(NamedTuple):
    key: protocol.CountKey
    before: Counts
    after: Counts


class Totals:
    """The tracer's counts, added up by key, and what they were at the end of the last interval."""

    def __init__(self) -> None:
        self._totals: dict[bytes, Counts] = {}
        self._before: dict[bytes, Counts] = {}  # only for the keys that have changed in this interval
        self.intervals = 0
        self.last_times = protocol.IntervalMessage()

    def add(self, count: protocol.CountMessage) -> None:
        key = bytes(count.key)
        before = self._totals.get(key, Counts())
        self._before.setdefault(key, before)
        self._totals[key] = Counts(before.calls + count.calls, before.fell_back + count.fell_back)

    def whole(self) -> Iterator[Change]:
        for key, total in self._totals.items():
            yield Change(protocol.CountKey.from_buffer_copy(key), Counts(), total)

    def close_interval(self, times: protocol.IntervalMessage) -> list[Change]:
        changed, self._before = self._before, {}
        self.intervals += 1
        self.last_times = times
        return [Change(protocol.CountKey.from_buffer_copy(key), was, self._totals[key]) for key, was in changed.items()]


class History:
    """The number of calls over time, in bounded memory.

    Each reading is a running total, so dropping one only joins two spans and loses no call.
    """

    def __init__(self) -> None:
        self._readings = [(0, 0)]
        self._shortest_span_ns = 1

    def add(self, elapsed_ns: int, calls: int) -> None:
        if elapsed_ns - self._readings[-1][0] < self._shortest_span_ns:
            return
        self._readings.append((elapsed_ns, calls))
        if len(self._readings) > _MOST_READINGS:
            self._shortest_span_ns = 2 * elapsed_ns // _MOST_READINGS
            readings, self._readings = self._readings[1:], self._readings[:1]
            for reading in readings:
                self.add(*reading)

    def ending_with(self, elapsed_ns: int, calls: int) -> tuple[tuple[int, int], ...]:
        """Return the readings with this final one. A very short last span is noisy, so it joins the one before."""
        readings = [(time, min(count, calls)) for time, count in self._readings if time < elapsed_ns]
        if len(readings) > 1 and 2 * (elapsed_ns - readings[-1][0]) < readings[-1][0] - readings[-2][0]:
            readings.pop()
        return (*readings, (elapsed_ns, calls))


@dataclass
class Facts:
    request: Request
    session: Session
    costs: Costs = field(default_factory=Costs)
    totals: Totals = field(default_factory=Totals)
    history: History = field(default_factory=History)
    programs: dict[int, str] = field(default_factory=dict)  # names by pid
    threads: dict[int, str] = field(default_factory=dict)  # names by tid
    executables: dict[int, str] = field(default_factory=dict)  # paths by number
    stacks: dict[int, list[int]] = field(default_factory=dict)  # frames by the stack's number
    problems: dict[WordedProblem, None] = field(default_factory=dict)  # a set that keeps its order
    unnamed_problems: int = 0  # those beyond _MOST_PROBLEMS
    calls_of_unknown_threads: int = 0  # left out of a count of one thread, though they may be its own
    left_behind: dict[Wording, list[WordedProblem]] = field(default_factory=dict)  # where parts of the hook stay
    cgroup_gaps: dict[Gap, None] = field(default_factory=dict)
    unobserved_abis: set[int] = field(default_factory=set)  # we do not know which reads their vDSO serves

    def add_count(self, count: protocol.CountMessage) -> None:
        observation, key = self.request.observation, count.key
        if observation.thread is not None:
            if key.tid == 0:
                self.calls_of_unknown_threads += count.calls
            if key.tid != observation.thread:
                return
            if "thread" not in observation.by:
                key.tid = 0
                key.pid = key.pid if "process" in observation.by else 0
        self.totals.add(count)

    def add_problem(self, reported: ProcessProblem) -> WordedProblem:
        problem = worded(reported)
        if reported.kind in LEFT_BEHIND:
            self.left_behind.setdefault(problem.wording, []).append(problem)
        elif len(self.problems) < _MOST_PROBLEMS or problem in self.problems:
            self.problems[problem] = None
        else:
            self.unnamed_problems += 1
        return problem

    def has_problem(self, pid: int) -> bool:
        return any(problem.pid == pid for problem in self.problems)

    def forget_unused_names(self) -> None:
        """Call this only when every count so far has come. The tracer names a process again if it counts later."""
        keys = [change.key for change in self.totals.whole()] if self.programs else []
        self.programs = {key.pid: self.programs[key.pid] for key in keys if key.pid in self.programs}
        self.threads = {key.tid: self.threads[key.tid] for key in keys if key.tid in self.threads}

    def hooked(self) -> set[str]:
        """The functions whose calls can be seen, whether or not the filter wants them."""
        if self.request.observation.no_vdso:
            return set(FUNCTIONS)
        return {name for plan in self.session.plans_in_use() for name in plan.hooked}

    def blind(self) -> set[str]:
        """The wanted functions whose calls are counted, but whose fallbacks are not all seen."""
        blind = {name for plan in self.session.plans_in_use() for name in plan.blind}
        return blind & self.request.observation.wanted_functions()

    def left_alone(self) -> list[tuple[str, str]]:
        """The name of each export that is not hooked, with the reason."""
        return list(dict.fromkeys(pair for plan in self.session.plans_in_use() for pair in plan.left_alone))
