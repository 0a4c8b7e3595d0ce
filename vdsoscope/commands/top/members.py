"""Keep the sampler's choice up to date with the members of some cgroups, and tell what may have slipped through.

The sampler follows forks by itself. What we look for is a process that comes into a cgroup from outside.
"""

import math
import os
import time
from collections.abc import Iterator, Sequence

from vdsoscope.commands.top.sampler import Sampler
from vdsoscope.commands.top.tally import Tally
from vdsoscope.gates import Gap
from vdsoscope.host.cgroups import Cgroups, cpu_stat_files, has_unlisted_members
from vdsoscope.host.process import read_text

_SHORTEST_REST = 0.2  # seconds between two scans
_REST_RATIO = 200  # after a scan, we rest for this many times its CPU time
_LONGEST_TICK = 0.01  # the kernel splits CPU time into user and system time by its ticks
# How far the samples may fall short of the cgroups' own account of their CPU time, by bias and by chance.
_TOLERATED_SHARE = 0.1
_TOLERATED_DEVIATIONS = 5

_SAMPLE_MORE = "Use -p to add the process that starts its members, or sample the whole machine."
_EMPTY = Gap("the cgroup", "no process was found in it", "Check that the service is running.")
_JOINED = Gap(
    "the cgroup",
    "a task came into it from outside or moved within it, so its first samples may be missing",
    _SAMPLE_MORE,
)
_RAN_UNSEEN = Gap(
    "the cgroup", "it used more CPU time than was sampled, so a short-lived process may have been missed", _SAMPLE_MORE
)
_REMADE = Gap(
    "the cgroup", "it was removed and created again, so short-lived processes may have been missed", _SAMPLE_MORE
)
_NEW_BRANCH = Gap(
    "the cgroup",
    "a child cgroup was created in it, and cgroup v1 does not report which processes have run there",
    "Use the cgroup's directory in cgroup v2.",
)
_MOVES_NOT_SEEN = Gap(
    "the cgroup",
    "without inotify, a short-lived process that is moved into it goes unnoticed",
    "Raise fs.inotify.max_user_instances and max_user_watches.",
)
_OUT_OF_SIGHT = Gap("the cgroup", "it has processes outside this pid namespace", "Run on the host.")
_MAYBE_OUT_OF_SIGHT = Gap(
    "the cgroup",
    "it may have processes outside this pid namespace, which cgroup v1 does not list",
    "Run on the host, or give the cgroup's directory in the pids hierarchy or in cgroup v2.",
)


class _Meter:
    """A process that is created in a cgroup (CLONE_INTO_CGROUP) and ends at once leaves no trace but its CPU time."""

    def __init__(self, folders: Sequence[str], sampler: Sampler) -> None:
        self._files = cpu_stat_files(folders)
        self._key = "usage_usec" if sampler.sees_kernel else "user_usec"
        self._period = 1 / sampler.hz
        self._grain = self._period if sampler.sees_kernel else max(self._period, _LONGEST_TICK)
        self._readings = self._read()

    def _read(self) -> dict[str, float]:
        lines = ((file, line.split()) for file in self._files for line in (read_text(file) or "").split("\n"))
        return {file: int(words[1]) / 1e6 for file, words in lines if words[:1] == [self._key]}

    def seconds_since_last_time(self) -> float:
        before, self._readings = self._readings, self._read()
        return sum(max(seconds - before.get(file, 0), 0) for file, seconds in self._readings.items())

    def is_short(self, samples: int, seconds: float) -> bool:
        # The kernel brings a running task's time up to date only at each tick.
        chance = _TOLERATED_DEVIATIONS * math.sqrt(seconds * self._grain) + 2 * _LONGEST_TICK
        return seconds - samples * self._period > _TOLERATED_SHARE * seconds + chance


class Members:
    def __init__(self, folders: Sequence[str], sampler: Sampler) -> None:
        self._folders, self._sampler = folders, sampler
        self._cgroups = Cgroups(folders)
        self._meter = _Meter(folders, sampler)
        self._unlisted: list[bool | None] = []
        self._has_outsiders = False
        self.pids: set[int] = set()
        self.rest = _SHORTEST_REST  # the seconds until the next scan is due

    def close(self) -> None:
        self._cgroups.close()

    def choose_new(self) -> int:
        """Returns how many members were not being sampled yet."""
        start = time.thread_time()
        members = self._cgroups.members()
        self._has_outsiders = 0 in members
        members.discard(0)
        new, self.pids = members - self.pids, members
        self.rest = max(_SHORTEST_REST, _REST_RATIO * (time.thread_time() - start))
        return self._sampler.choose(new) if new else 0

    def forget_the_past(self) -> None:
        """What happened before the run began hides nothing."""
        self._cgroups.has_had_a_move()
        self._cgroups.has_new_v1_cgroup = False

    def begin(self) -> None:
        self._meter.seconds_since_last_time()
        # One look is enough: in cgroup v1, a later member is either the child of an earlier one or is moved in.
        self._unlisted = [has_unlisted_members(folder) for folder in self._folders]

    def scan(self, tallies: Sequence[Tally], end: float) -> None:
        """Choose the new members, and add to the tallies what has happened since the last scan.

        The sampler stops at the monotonic time `end`, even if we come later.
        """
        had_members = bool(self.pids)
        seconds = self._meter.seconds_since_last_time()
        most_since_the_end = max(time.monotonic() - end, 0) * (os.cpu_count() or 1)
        seconds = max(seconds - most_since_the_end, 0)
        gaps = self._look_for_changes()
        for tally in tallies:
            tally.has_had_members |= had_members or bool(self.pids) or self._has_outsiders
            tally.cgroup_seconds += seconds
            tally.cgroup_gaps |= dict.fromkeys(gaps)

    def _look_for_changes(self) -> list[Gap]:
        gaps = [_JOINED] if self._cgroups.has_had_a_move() else []
        if self._cgroups.has_new_v1_cgroup:
            gaps.append(_NEW_BRANCH)
            self._cgroups.has_new_v1_cgroup = False
        if self._cgroups.was_remade():
            gaps.append(_REMADE)
            remade = Cgroups(self._folders)
            self._cgroups.close()
            self._cgroups = remade
        if self.choose_new():
            gaps.append(_JOINED)
        if not self._cgroups.sees_moves:
            gaps.append(_MOVES_NOT_SEEN)
        if self._has_outsiders or True in self._unlisted:
            gaps.append(_OUT_OF_SIGHT)
        elif None in self._unlisted:
            gaps.append(_MAYBE_OUT_OF_SIGHT)
        return gaps

    def gaps_in(self, tally: Tally) -> Iterator[Gap]:
        yield from tally.cgroup_gaps
        if not tally.has_had_members:
            yield _EMPTY
        if self._meter.is_short(tally.samples, tally.cgroup_seconds):
            yield _RAN_UNSEEN
