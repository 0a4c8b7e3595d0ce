"""What has lain at an address, by a perf map that only grows and never says that code has gone."""

from collections import defaultdict

from vdsoscope.engine.callers.perf_map import Entry, PerfMap

_SMALLEST_CLASS = 9  # bits
_MOST_LOOKED_AT = 4096  # lines for one question; a place that has more gets no name


class CodeHistory:
    """Lines go by their numbers, which are in the order of time."""

    def __init__(self, source: PerfMap) -> None:
        self._source = source
        self.entries: list[Entry] = []
        # By the bits of its size, then by its start without as many bits. So code reaches into the next bucket at most.
        self._classes: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))

    def update(self) -> None:
        for entry in self._source.new_entries(is_appended=True):
            bits = max((entry.end - entry.start).bit_length(), _SMALLEST_CLASS)
            self._classes[bits][entry.start >> bits].append(len(self.entries))
            self.entries.append(entry)
        if self._source.is_too_large:
            self.forget()

    def forget(self) -> None:
        self.entries.clear()
        self._classes.clear()

    def overlapping(self, start: int, end: int) -> list[int]:
        """Oldest first."""
        near: list[int] = []
        for bits, buckets in self._classes.items():
            for key in range((start >> bits) - 1, (end >> bits) + 1):
                near += buckets.get(key, [])[: _MOST_LOOKED_AT + 1]
                if len(near) > _MOST_LOOKED_AT:
                    return []
        return sorted(n for n in near if self.entries[n].start < end and start < self.entries[n].end)

    def current(self, address: int) -> int | None:
        """The last line for that address, unless a later one overlaps it elsewhere: then its code has gone."""
        lines = self.overlapping(address, address + 1)
        if not lines:
            return None
        entry = self.entries[lines[-1]]
        return lines[-1] if self.overlapping(entry.start, entry.end)[-1:] == lines[-1:] else None

    def labels_since(self, line: int, address: int) -> set[bytes]:
        """Of that line and the later ones, as far as they hold the address."""
        return {self.entries[n].label for n in self.overlapping(address, address + 1) if n >= line}
