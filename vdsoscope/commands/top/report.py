"""A run of top: sample, and sum up each interval and the whole."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Self

from vdsoscope.commands.top.charges import charges_of
from vdsoscope.commands.top.results import Top
from vdsoscope.commands.top.sampler import Sampler
from vdsoscope.commands.top.summary import summarise
from vdsoscope.commands.top.tally import Tally
from vdsoscope.errors import InputError
from vdsoscope.host.process import check_proc_is_ours, descendants_of, no_such_process, status_of

USUAL_DURATION = 5.0
SHORTEST_INTERVAL = 0.1
_BATCH_SECONDS = 1.0  # also how soon we learn that the chosen processes have ended
_LONGEST_DURATION = 10 * 365 * 86400
_LARGEST_PID = 1 << 22

Wait = Callable[[float], bool]  # sleeps for up to so many seconds, and says whether the run is to end


def _check_pid(pid: int) -> None:
    status = status_of(pid) if 0 < pid <= _LARGEST_PID else {}
    if not status:
        raise no_such_process(pid)
    if status.get("Tgid", str(pid)) != str(pid):
        raise InputError(f"{pid} is a thread of process {status['Tgid']}", f"Give -p {status['Tgid']}.")
    if "VmSize" not in status and status.get("Threads") == "1":
        raise InputError(
            f"process {pid} has no memory of its own: it is a kernel thread or a zombie",
            "Choose a running user process.",
        )


def check_times(duration: float | None, interval: float | None = None) -> None:
    if duration is not None and not 0 < duration <= _LONGEST_DURATION:
        raise InputError(f"{duration:g} seconds is no usable duration", "Give more than 0, and at most ten years.")
    if interval is not None and not SHORTEST_INTERVAL <= interval < math.inf:
        raise InputError(f"{interval:g} seconds is no usable interval", f"Give {SHORTEST_INTERVAL} or more.")


class Session:
    """Samples from its creation until it is closed, or until `duration` has passed."""

    def __init__(self, pids: Iterable[int], duration: float | None) -> None:
        check_proc_is_ours()
        chosen = list(dict.fromkeys(pids))
        for pid in chosen:
            _check_pid(pid)
        self._sampler = Sampler(chosen, duration)
        self._began = time.monotonic()
        self._end = self._began + (duration or math.inf)
        self._scope = "pids" if chosen else "machine" if self._sampler.sees_machine else "user"
        self._whole = Tally()
        self._has_no_process_left = False
        # We look only now, so that no child is born between the look and the start. A child that was born since the
        # start is sampled, and its first sample takes it off this list.
        found = descendants_of(chosen, but_for=os.getpid()) if chosen else {}
        self._descendants = {pid: name for pid, name in found.items() if pid not in (*chosen, self._sampler.pid)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sampler.close()

    def _collect(self, part: Tally | None) -> None:
        batch, updates = self._sampler.next_batch()
        charged = [(update, charges_of(update.spots)) for update in updates]
        unsampled_cpus = self._sampler.unsampled_cpus()
        for update in updates:
            self._descendants.pop(update.pid, None)
        for tally in filter(None, (self._whole, part)):
            tally.elapsed_ns += batch.elapsed_ns
            tally.lost += batch.lost
            tally.throttled += batch.throttled
            tally.outside += batch.outside
            tally.brief_threads += batch.brief_threads
            tally.has_stopped_cpu |= batch.has_stopped_cpu
            tally.unsampled_cpus |= unsampled_cpus
            for update, charges in charged:
                tally.add(update, charges)
        self._has_no_process_left = self._scope == "pids" and not batch.chosen_left

    def _sample_until(self, deadline: float, wait: Wait, part: Tally | None) -> bool:
        """Says whether the run ended before that."""
        while True:
            left = max(deadline - time.monotonic(), 0)
            is_last = left < 1.5 * _BATCH_SECONDS
            is_stopped = wait(left if is_last else _BATCH_SECONDS)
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
        return summarise(tally, self._sampler, self._scope, interval, self._descendants)


def _sleep(seconds: float) -> bool:
    time.sleep(seconds)
    return False


def top(
    pid: int | Iterable[int] | None = None,
    *,
    duration: float = USUAL_DURATION,
    interval: float | None = None,
    on_interval: Callable[[Top], object] | None = None,
) -> Top:
    """Sample for `duration` seconds which processes spend CPU in the vDSO and in its fallbacks.

    With `pid`, only those processes and the ones that they start meanwhile, and no longer than they run. Otherwise the
    machine, or as much of it as this user may see. With `interval`, the report of every so many seconds goes to
    `on_interval`, or else into the result's `intervals`.
    """
    check_times(duration, interval)
    if on_interval and interval is None:
        raise InputError("on_interval needs an interval", "Give interval=SECONDS.")
    pids = [] if pid is None else [pid] if isinstance(pid, int) else list(pid)
    if pid is not None and not pids:
        raise InputError("the list of pids is empty", "Name a process, or pass None for all of them.")
    parts: list[Top] = []
    with Session(pids, duration) as session:
        if interval:
            for part in session.intervals(interval, _sleep, is_brief=False):
                (on_interval or parts.append)(part)
        else:
            session.run(_sleep)
        return replace(session.whole(), intervals=tuple(parts))
