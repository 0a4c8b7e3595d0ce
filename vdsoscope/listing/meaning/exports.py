"""What each instruction means for the exports that reach it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from vdsoscope.calls import FUNCTIONS
from vdsoscope.image.flow import Reach
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.meaning import clocks, random
from vdsoscope.listing.meaning.blocks import place_all
from vdsoscope.listing.meaning.common_path import common_path, side_paths
from vdsoscope.listing.meaning.dataflow import ANALYSED_ABIS, Argument, Dataflow, Load
from vdsoscope.listing.meaning.effects import Operation
from vdsoscope.listing.meaning.topics import SidePath, Topic, heading


@dataclass
class Meaning:
    """Of one instruction. Each set has what the paths through it say, and only a single answer is shown."""

    topics: set[Topic | None] = field(default_factory=set)
    in_namespace: bool = True
    note: str | None = None
    loads: dict[int, list[Load]] = field(default_factory=dict)  # by their order within the instruction
    roles: dict[int, str] = field(default_factory=dict)  # the same
    is_indexed_by_clock: bool = False
    is_indexed_by_page: bool = False
    side_paths: set[SidePath | None] = field(default_factory=set)

    @property
    def side_path(self) -> str | None:
        """None if the common path runs it too. Code that several side paths share counts under the first."""
        if None in self.side_paths:
            return None
        return next((each.value for each in SidePath if each in self.side_paths), None)

    @property
    def topic(self) -> Topic | None:
        return next(iter(self.topics)) if len(self.topics) == 1 else None

    @property
    def heading(self) -> str | None:
        return heading(self.topic, self.in_namespace) if self.topic else None


class Meanings:
    def __init__(self, vdso: Vdso, reaches: Iterable[tuple[str, Reach]]) -> None:
        """`reaches` are by short name."""
        self.by_pc: dict[int, Meaning] = {}
        self.sequence_offsets: set[int] = set()
        self.common_paths: dict[str, tuple[int, ...]] = {}  # by export, in the order in which they run
        by_name = list(reaches)
        for name, reach in by_name:
            if name in FUNCTIONS and vdso.abi in ANALYSED_ABIS:
                self._add(name, reach, Dataflow(vdso, reach))
        for pc in (pc for name, reach in by_name if name == "vsyscall" for pc in reach.instructions):
            # Every 32-bit syscall runs this code, so it is not labelled as a fallback.
            self.by_pc[pc] = Meaning({Topic.KERNEL_VSYSCALL}, in_namespace=False)

    def _add(self, name: str, reach: Reach, flow: Dataflow) -> None:
        function = FUNCTIONS[name]
        found = random.recognise(flow) if name == "getrandom" else clocks.recognise(flow, function)
        self.sequence_offsets |= found.sequence_offsets
        for step in flow.steps:
            if step.insn.entry or step.insn.after in reach.syscalls_via:
                found.topics.setdefault(step, Topic.FALLBACK)
        placed = place_all(flow.steps, found.topics)
        path = common_path(flow, found, placed)
        self.common_paths[name] = tuple(step.insn.pc for step in path)
        aside = side_paths(path, found, placed)
        for step in flow.steps:
            meaning = self.by_pc.setdefault(step.insn.pc, Meaning())
            meaning.topics.add(placed.get(step))
            meaning.side_paths.add(aside.get(step))
            meaning.in_namespace &= step in found.in_namespace
            meaning.note = meaning.note or found.notes.get(step)
            if step.operation is Operation.BARRIER:
                meaning.note = "keeps the reads in order"
            meaning.is_indexed_by_clock |= function.takes_clock and Argument(0) in step.index.sources
            meaning.is_indexed_by_page |= step in found.by_page
            for index, load in enumerate(step.loads):
                meaning.loads.setdefault(index, []).append(load)
                if load in found.roles:
                    meaning.roles[index] = found.roles[load]

    def topics_in(self, addresses: Iterable[int]) -> set[Topic]:
        meanings = filter(None, map(self.by_pc.get, addresses))
        return {topic for meaning in meanings for topic in meaning.topics if topic}
