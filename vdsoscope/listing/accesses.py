"""Words for an instruction's use of the kernel's data."""

from vdsoscope.arch.state import INDEXED, Known
from vdsoscope.image.vdso import MAX_IMAGE, PAGE, Vdso
from vdsoscope.listing.meaning.dataflow import Load
from vdsoscope.listing.meaning.exports import Meaning
from vdsoscope.listing.meaning.random import GENERATION_ROLE, READY_ROLE
from vdsoscope.listing.meaning.topics import OFFSET_ROLE

_VERBS = {"read": "reads", "write": "writes", "address": "address of"}
_FIRST_BASE = "basetime[CLOCK_REALTIME].sec"
_BASE_SIZE = 16
_PARTS_OF_BASE = {0: "sec", 4: "sec, upper half", 8: "nsec", 12: "nsec, upper half"}
_GENERATOR_FIELDS = {READY_ROLE: "rng.is_ready", GENERATION_ROLE: "rng.generation"}
_MOST_FOLDED = 3 * _BASE_SIZE  # a compiler may add the array's own offset to the index instead


class Accesses:
    def __init__(self, vdso: Vdso, fields: dict[int, str]) -> None:
        self._vdso, self._fields = vdso, fields
        self._bases = [offset for offset, name in fields.items() if name.endswith(_FIRST_BASE)]

    def place(self, offset: int) -> tuple[str, str] | None:
        """The page, and the offset within it."""
        for region in self._vdso.regions:
            if region.start <= offset < region.end:
                page, within = divmod(offset - region.start, PAGE)
                return f"{region.name} page {page}", f"{within:#x}"
        if self._vdso.regions or not -MAX_IMAGE <= offset < 0:
            return None
        return f"[vvar] page {offset // PAGE}", f"{offset % PAGE:#x}"  # a file does not say where they start

    def places(self, found: list[tuple[str, Known]]) -> list[tuple[str, str]]:
        offsets = sorted({self._vdso.offset_of(at) for _, value in found for at in value.choices})
        return [place for place in map(self.place, offsets) if place]

    def _field(self, load: Load, offset: int, meaning: Meaning) -> str | None:
        if not load.is_indexed or meaning.is_indexed_by_page:
            return self._fields.get(offset)
        base = next((each for each in self._bases if -_MOST_FOLDED <= offset - each < _BASE_SIZE), None)
        part = None if base is None else _PARTS_OF_BASE.get((offset - base) % _BASE_SIZE)
        return f"basetime[clock].{part}" if part and meaning.is_indexed_by_clock else None

    def _name(self, loads: list[Load], meaning: Meaning) -> str | None:
        """The raw clock has a struct of its own, which the same instruction reads."""
        found = [self._field(load, offset, meaning) for load in loads for offset in sorted(load.offsets)]
        names = dict.fromkeys(filter(None, found))
        if None in found:
            return None
        name = " or ".join(each for each in names if not (each.startswith("raw.") and each[4:] in names))
        return name.replace("basetime", "offset") if OFFSET_ROLE in meaning.roles.values() else name

    def _by_offset(self, found: list[tuple[str, Known]]) -> str:
        by_page: dict[str, list[str]] = {}
        for page, within in self.places(found):
            by_page.setdefault(page, []).append(within)
        text = ", or ".join(f"{page} + {'|'.join(each)}" for page, each in by_page.items())
        return text + " + index" * any(value.kind == INDEXED for _, value in found)

    def notes(self, found: list[tuple[str, Known]], meaning: Meaning | None) -> tuple[str, str] | None:
        """In full and in brief. A field's name is given where the layout is certain; else what the value is for."""
        if not self.places(found):
            return None
        verb, loads = _VERBS[found[0][0]], meaning.loads if meaning else {}
        full = f"{verb} {self._by_offset(found)}"
        names = [self._name(each, meaning) for each in loads.values()] if meaning else []
        if names and all(names):
            name = " and ".join(filter(None, names))
            return f"{full}: {name}", f"{verb} {name}"
        if meaning and loads and len(meaning.roles) == len(loads):
            roles = " and ".join(dict.fromkeys(meaning.roles.values()))
            roles = _GENERATOR_FIELDS.get(roles, roles) if self._fields else roles
            return f"{full}: {roles}", f"{verb} {roles}"
        return full, f"points into {self.places(found)[0][0]}" if found[0][0] == "address" else full
