"""A run of top: sample, and sum up each interval and the whole."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Self

from vdsoscope.commands.top import limits
from vdsoscope.commands.top.charges import charges_of
from vdsoscope.commands.top.choice import Choice
from vdsoscope.commands.top.members import Members
from vdsoscope.commands.top.results import Top
from vdsoscope.commands.top.sampler import Sampler
from vdsoscope.commands.top.summary import summarise
from vdsoscope.commands.top.tally import Tally
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap

USUAL_DURATION = 5.0
SHORTEST_INTERVAL = 0.1
_BATCH_SECONDS = 1.0  # also how soon we learn that the chosen processes have ended
_LONGEST_DURATION = 10 * 365 * 86400
_MOST_SEARCHES = 20  # a process that cannot be sampled may have new children at every search
_UNSETTLED = Gap("new processes", "they were started faster than top could find them", "Sample the whole machine.")

Wait = Callable[[float], bool]  # sleeps for up to so many seconds, and says whether the run is to end


def check_times(duration: float | None, interval: float | None = None) -> None:
    if duration is not None and not 0 < duration <= _LONGEST_DURATION:
        raise InputError(
            f"a duration of {duration:g} s is out of range", "Give more than 0 seconds, and at most ten years."
        )
    if interval is not None and not SHORTEST_INTERVAL <= interval < math.inf:
        raise InputError(f"an interval of {interval:g} s is out of range", f"Give {SHORTEST_INTERVAL} or more.")


class Session:
    """Samples from its creation until it is closed, or until `duration` has passed."""

    def __init__(self, choice: Choice, duration: float | None) -> None:
        self._choice = choice
        self._whole = Tally()
        self._has_no_process_left = False
        self._members: Members | None = None
        with contextlib.ExitStack() as stack:
            self._sampler = Sampler(choice.pids, choice.is_everything, duration)
            stack.callback(self._sampler.close)
            if choice.cgroup_folders:
                self._members = stack.enter_context(contextlib.closing(Members(choice.cgroup_folders, self._sampler)))
            self._lasting_gaps = [] if self._choose_existing() else [_UNSETTLED]
            if refusal := self._sampler.begin():
                raise limits.no_processes(choice.only_pid, refusal)
            self._began = time.monotonic()
            if self._members:
                self._members.begin()
            self._descendants = self._descendants_left_out()
            self._resources = stack.pop_all()
        self._end = self._began + (duration or math.inf)
        self._scope = "pids" if not choice.is_everything else "machine" if self._sampler.sees_machine else "user"

    def _choose_existing(self) -> bool:
        """A process may fork just before it is chosen, so we search until none is new. Says whether it came to that."""
        for _ in range(_MOST_SEARCHES):
            new = self._sampler.choose(self._choice.descendants()) if self._choice.tree else 0
            if self._members:
                self._members.forget_the_past()
                new += self._members.choose_new()
            if not new:
                return True
        return False

    def _descendants_left_out(self) -> dict[int, str]:
        # We look only now, so that no child is born between the look and the start. A child that was born since the
        # start is sampled, and its first sample takes it off this list.
        found = {} if self._choice.tree else self._choice.descendants()
        chosen = {*self._choice.pids, self._sampler.pid, *(self._members.pids if self._members else ())}
        return {pid: name for pid, name in found.items() if pid not in chosen}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _collect(self, part: Tally | None) -> None:
        tallies = [self._whole, part] if part else [self._whole]
        if self._members:
            self._members.scan(tallies, self._end)
        batch, updates = self._sampler.next_batch()
        charged = [(update, charges_of(update.spots)) for update in updates]
        unsampled_cpus = self._sampler.unsampled_cpus()
        for update in updates:
            self._descendants.pop(update.pid, None)
        for tally in tallies:
            tally.elapsed_ns += batch.elapsed_ns
            tally.lost += batch.lost
            tally.throttled += batch.throttled
            tally.outside += batch.outside
            tally.brief_threads += batch.brief_threads
            tally.has_stopped_cpu |= batch.has_stopped_cpu
            tally.unsampled_cpus |= unsampled_cpus
            for update, charges in charged:
                tally.add(update, charges)
        self._has_no_process_left = self._scope == "pids" and not (batch.chosen_left or self._members)

    def _sample_until(self, deadline: float, wait: Wait, part: Tally | None) -> bool:
        """Says whether the run ended before that."""
        while True:
            left = max(deadline - time.monotonic(), 0)
            rest = min(self._members.rest, _BATCH_SECONDS) if self._members else _BATCH_SECONDS
            is_last = left < 1.5 * rest
            is_stopped = wait(left if is_last else rest)
            self._collect(part)
            if is_stopped or self._has_no_process_left:
                return True
            if is_last:
                return False

    def run(self, wait: Wait) -> None:
        self._sample_until(self._end, wait, None)

    def intervals(self, interval: float, wait: Wait, is_brief: bool) -> Iterator[Top]:
        """They add up to the whole, so the last may be short. Brief ones have all that the text shows."""
        deadline, number = self._began, 0
        while True:
            # After a stall, one late interval stands for all that were missed.
            deadline = max(deadline + interval, time.monotonic() + interval / 2)
            is_last = deadline > self._end - SHORTEST_INTERVAL / 2
            part, number = Tally(is_brief), number + 1
            is_over = self._sample_until(self._end if is_last else deadline, wait, part)
            yield self._summary(part, number)
            if is_over or is_last:
                return

    def whole(self) -> Top:
        return self._summary(self._whole, None)

    def _summary(self, tally: Tally, interval: int | None) -> Top:
        gaps = [*self._lasting_gaps, *(self._members.gaps_in(tally) if self._members else ())]
        return summarise(tally, self._sampler, self._scope, interval, self._descendants, gaps)
