"""Add up batches, in memory that stays flat however many processes come and go."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vdsoscope.commands.top.charges import Charges, Exports
from vdsoscope.commands.top.sampler import Update
from vdsoscope.gates import Gap

MOST_ENDED = 1000  # processes that keep a row after their end, and names that they are added up under


def _add_into(sums: dict[Exports, int], more: Mapping[Exports, int]) -> int:
    """Returns how much that was. Counters are too slow to make for each short-lived process."""
    for exports, count in more.items():
        sums[exports] = sums.get(exports, 0) + count
    return sum(more.values())


@dataclass(slots=True)
class Counts:
    """Of a process, or of the ended ones of one name."""

    pid: int
    command: str | None
    processes: int = 1
    samples: int = 0
    unplaced: int = 0
    vdso: dict[Exports, int] = field(default_factory=dict)
    fallback: dict[Exports, int] = field(default_factory=dict)
    hidden: int = 0  # the sum of those two
    is_in_doubt: bool = False
    has_moved_vdso: bool = False
    refusal: int = 0
    has_ended: bool = False
    title: str | None = None

    def add(self, samples: int, unplaced: int, charges: Charges) -> None:
        self.samples += samples
        self.unplaced += unplaced
        if charges.vdso or charges.fallback:
            self.hidden += _add_into(self.vdso, charges.vdso) + _add_into(self.fallback, charges.fallback)
        self.is_in_doubt |= charges.is_in_doubt

    def merge(self, other: "Counts") -> None:
        self.processes += other.processes
        self.add(other.samples, other.unplaced, Charges(other.vdso, other.fallback, other.is_in_doubt))


def ranked(every: list[Counts]) -> list[Counts]:
    return sorted(every, key=lambda counts: (-counts.hidden, -counts.samples - counts.unplaced, counts.pid))


class Tally:
    def __init__(self, is_brief: bool = False) -> None:
        """A brief one keeps a row for only the first ended process of each name."""
        self._is_brief = is_brief
        self.elapsed_ns = self.samples = self.lost = self.throttled = self.outside = self.brief_threads = 0
        self.unsampled_cpus: set[int] = set()
        self.has_stopped_cpu = False
        self.has_had_members = False  # whether a process was found in the chosen cgroups
        self.cgroup_seconds = 0.0  # the CPU time that they used, by their own account
        self.cgroup_gaps: dict[Gap, None] = {}  # a set that keeps its order
        self._living: dict[int, Counts] = {}  # by serial
        self._ended: list[Counts] = []
        self._by_name: dict[str | None, Counts] = {}

    def add(self, update: Update, charges: Charges) -> None:
        counts = self._living.get(update.serial)
        if counts is None:
            counts = self._living[update.serial] = Counts(update.pid, update.command)
        counts.command, counts.refusal, counts.has_ended = update.command, update.refusal, update.has_ended
        counts.title = update.title
        counts.has_moved_vdso |= update.has_moved_vdso
        counts.add(update.samples, update.unplaced, charges)
        self.samples += update.samples + update.unplaced
        if update.has_ended:
            self._retire(self._living.pop(update.serial))

    def _under_name(self, command: str | None) -> Counts:
        if command not in self._by_name:
            self._by_name[command] = Counts(0, command, processes=0)
        return self._by_name[command]

    def _retire(self, counts: Counts) -> None:
        if not (self._is_brief and counts.command in self._by_name):
            self._ended.append(counts)
        if counts.samples or counts.unplaced:
            self._under_name(counts.command).merge(counts)
        # Sorting is left until there are twice too many.
        if max(len(self._ended), len(self._by_name)) > 2 * MOST_ENDED:
            self._trim()

    def _trim(self) -> None:
        self._ended = ranked(self._ended)[:MOST_ENDED]
        named = [counts for counts in self._by_name.values() if counts.command is not None]
        for counts in ranked(named)[MOST_ENDED:]:
            self._under_name(None).merge(self._by_name.pop(counts.command))

    def rows(self) -> tuple[list[Counts], list[Counts]]:
        """The processes, and the ended ones by name."""
        self._trim()
        return ranked([*self._living.values(), *self._ended]), ranked(list(self._by_name.values()))
