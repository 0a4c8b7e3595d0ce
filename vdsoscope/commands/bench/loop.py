"""One row's loop, kept long enough to be timed."""

from typing import NamedTuple

from vdsoscope.host.timing.stopwatch import Stopwatch
from vdsoscope.host.timing.workshop import CannotRun, Job, Workshop

_ROUND_NS = 1_000_000  # short, so that some rounds escape every interrupt
_OVERHEADS_IN_A_ROUND = 50  # where reading the clock is slow, rounds are longer
_FEWEST_CALLS = 8
_MOST_CALLS = 1 << 30
_MOST_GROWTH = 16  # at a time: a loop that is lost in the overhead says little of its calls


class Sample(NamedTuple):
    """One operation, in one round."""

    ns: float
    cycles: float


class Loop:
    def __init__(self, workshop: Workshop, job: Job, stopwatch: Stopwatch) -> None:
        self._workshop = workshop
        self._job = job
        self._stopwatch = stopwatch
        self._overhead_ns = min(map(stopwatch.ns, job.caller.run(*[job.request(0)] * 5)))
        self._round_ns = max(_ROUND_NS, _OVERHEADS_IN_A_ROUND * self._overhead_ns)
        self._calls = _FEWEST_CALLS
        self.time_a_round()

    def time_a_round(self) -> Sample:
        """An interrupt can make a short loop look long enough once, so every round is held to its length."""
        while self._calls <= _MOST_CALLS:
            reply = self._workshop.run(self._job, self._calls // 8, self._calls)  # the first warms up
            ns = self._stopwatch.ns(reply) - self._overhead_ns
            if ns >= self._round_ns / 2:
                operations = self._calls * self._job.case.batch
                return Sample(ns / operations, reply.cycles / operations)
            self._calls = int(self._calls * self._round_ns / max(ns, self._round_ns / _MOST_GROWTH))
        raise CannotRun("the clock does not advance while it runs")
