"""The tracer's counts, added up, and what they were at the end of the last interval."""

from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope._native import protocol
from vdsoscope.commands.trace.history import History


class Counts(NamedTuple):
    calls: int = 0
    fell_back: int = 0


class Change(NamedTuple):
    key: protocol.CountKey
    before: Counts
    after: Counts


class Ledger:
    def __init__(self) -> None:
        self._totals: dict[bytes, Counts] = {}
        self._before: dict[bytes, Counts] = {}  # of those that have changed in this interval
        self.history = History()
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
