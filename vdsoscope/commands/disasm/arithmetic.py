"""Name the data that a stepped call has read, and redo its sum."""

import mmap
import re

from vdsoscope.arch.base import signed
from vdsoscope.commands.disasm.replay import Executed, data_at
from vdsoscope.host.datapage import paravirtual
from vdsoscope.host.datapage.layouts import NAMESPACE_MODE
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.results import PathArithmetic

_NS = 10**9
_LARGEST_DELTA = 2**62  # past it, the kernel takes the counter to lag another CPU's


class Fields:
    """The fields that one call has read."""

    def __init__(self, vdso: Vdso, names: dict[int, str], data: bytes, path: list[Executed]) -> None:
        self.vdso, self.names, self.data = vdso, names, data
        self.reads = [read for each in path for read in each.reads]
        marks = (r for r in self.reads if r.value == NAMESPACE_MODE and names.get(r.offset, "").endswith("clock_mode"))
        self.namespace_page = next((mark.offset // mmap.PAGESIZE for mark in marks), None)

    def place(self, offset: int) -> str | None:
        """In the data pages, by mapping."""
        region = next((region for region in self.vdso.regions if region.start <= offset < region.end), None)
        return region and f"{region.name}+{offset - region.start:#x}"

    def name(self, offset: int) -> str:
        if name := self.names.get(offset):
            # A time namespace's page keeps its offsets where the real one has the time.
            return name.replace("basetime", "offset") if offset // mmap.PAGESIZE == self.namespace_page else name
        return self.place(offset) or f"[vdso]{offset:#x}"

    def whole(self, pattern: str, size: int = 8) -> int | None:
        """The last such field that was read. The code may have taken it in halves, or together with the next."""
        touched = (at for read in self.reads for at in range(read.offset, read.offset + read.size, 4))
        found = [at for at in touched if re.fullmatch(rf"(raw\.)?{pattern}", self.name(at))]
        return data_at(self.data, found[-1], size) if found else None

    def cycles(self, counter: int) -> tuple[int, str | None]:
        """What the kernel's clocksource makes of the counter, and the hypervisor's clock if it is one."""
        for mode, page in paravirtual.clock_pages(self.vdso).items():
            if any(self.name(read.offset).startswith(f"{mode}.") for read in self.reads):
                return paravirtual.cycles(mode, self.data[page:], counter), mode
        return counter, None


def arithmetic_of(fields: Fields, counter: int | None, outputs: dict[str, int]) -> PathArithmetic | None:
    """None unless it gives exactly what the call gave."""
    seconds, fraction = fields.whole(r"basetime\[\w+\]\.sec"), fields.whole(r"basetime\[\w+\]\.nsec")
    if seconds is None or fraction is None or "tv_sec" not in outputs:
        return None
    offset = signed(fields.whole(r"offset\[\w+\]\.sec") or 0, 64) * _NS + (fields.whole(r"offset\[\w+\]\.nsec") or 0)
    base = seconds * _NS + offset
    found = PathArithmetic(seconds, fraction, offset, base + fraction)
    if counter is not None:
        last, mult, shift = fields.whole("cycle_last"), fields.whole("mult", 4), fields.whole("shift", 4)
        if last is None or mult is None or shift is None:
            return None
        cycles, mode = fields.cycles(counter)
        delta = cycles - last & (fields.whole("mask") or 2**64 - 1)
        delta = delta if delta < _LARGEST_DELTA else 0
        computed = base + (fraction + delta * mult >> shift)
        found = PathArithmetic(seconds, fraction, offset, computed, cycles, last, delta, mult, shift, mode)
    whole, rest = divmod(found.computed_ns, _NS)
    given = (rest // 1000 == outputs["tv_usec"]) if "tv_usec" in outputs else rest == outputs["tv_nsec"]
    return found if given and whole == outputs["tv_sec"] else None
