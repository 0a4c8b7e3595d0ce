"""A return address that the hook has asked about, and the process in which it lies."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from vdsoscope.engine.callers.native import NativeObject
from vdsoscope.host.process import Process
from vdsoscope.image.address_space import MapsLine

Found = TypeVar("Found")


@dataclass
class Snapshot:
    """A process's mappings as they were last read. Reading them takes longer than all the rest of an answer."""

    process: Process  # by the id of the thread that asked then
    maps: list[MapsLine]
    # The mappings that can never be unloaded, with their files. Only for these is an old snapshot as good as a new one.
    lasting: dict[MapsLine, NativeObject] = field(default_factory=dict)
    _found: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, find: Callable[[], Found]) -> Found:
        """Keep what follows from these mappings for as long as they are used."""
        if key not in self._found:
            self._found[key] = find()
        found: Found = self._found[key]
        return found


class Place(NamedTuple):
    snapshot: Snapshot
    line: MapsLine  # that holds the call
    pc: int
    holder: NativeObject | None  # None: no file, or one that cannot be read
    linked: int | None  # `pc`, as the holder was linked

    @property
    def process(self) -> Process:
        return self.snapshot.process

    @property
    def maps(self) -> list[MapsLine]:
        return self.snapshot.maps
