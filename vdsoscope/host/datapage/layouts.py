"""Where the fields may lie in the page. A layout is only a candidate until it has been validated."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.calls import CLOCKS
from vdsoscope.host.datapage.btf import Btf

PAGE = 4096
NAMESPACE_MODE = 0x7FFFFFFF  # in place of a clock mode, it marks the page of a time namespace
RAW_CLOCK = 4
_FORMATS = {"seq": "I", "clock_mode": "i", "cycle_last": "Q", "max_cycles": "Q", "mask": "Q", "mult": "I", "shift": "I"}
_ZONE = ("tz_minuteswest", "tz_dsttime", "hrtimer_res")
_BASES_SIZE = 12 * 16
_STARTS = (0, 128)  # BTF does not say where in the page the struct lies


class Layout(NamedTuple):
    name: str
    members: dict[str, int]  # of one clock's struct, with "basetime"
    main: int  # in the page: the struct of every clock but the raw one
    raw: int
    zone: int  # the three fields of _ZONE

    def struct_of(self, clock: int) -> int:
        return self.raw if clock == RAW_CLOCK else self.main

    def field(self, page: bytes, name: str, clock: int = 0) -> int:
        return int(struct.unpack_from(_FORMATS[name], page, self.struct_of(clock) + self.members[name])[0])

    def base(self, page: bytes, clock: int) -> tuple[int, int]:
        """Seconds, and nanoseconds that a fine clock keeps shifted left. In a namespace's page, the offset."""
        return struct.unpack_from("qQ", page, self.struct_of(clock) + self.members["basetime"] + 16 * clock)

    def zone_of(self, page: bytes) -> tuple[int, ...]:
        return struct.unpack_from("iiI", page, self.zone)

    def names(self) -> dict[int, str]:
        names = {self.zone + 4 * n: name for n, name in enumerate(_ZONE)}
        for start, prefix in ((self.main, ""), (self.raw, "raw.")):
            names |= {start + at: prefix + name for name, at in self.members.items()}
            for clock, name in CLOCKS.items():
                at = start + self.members["basetime"] + 16 * clock
                names |= {at: f"{prefix}basetime[{name}].sec", at + 8: f"{prefix}basetime[{name}].nsec"}
        return names


def from_btf(btf: Btf) -> Iterator[Layout]:
    for outer_name in ("vdso_time_data", "vdso_data"):
        if not (outer := btf.struct(outer_name)) or _ZONE[0] not in outer.members:
            continue
        clock = outer if "seq" in outer.members else btf.struct("vdso_clock")
        if not clock or not _FORMATS.keys() - {"max_cycles"} <= clock.members.keys():
            continue
        members = {name: at for name, at in clock.members.items() if name in _FORMATS}
        members["basetime"] = clock.members.get("basetime", clock.members.get("", 0))
        first = outer.members.get("clock_data", outer.members.get("hres_coarse", 0))
        for start in _STARTS:
            main, zone = start + first, start + outer.members[_ZONE[0]]
            if max(zone + 12, main + clock.size + max(members.values()) + _BASES_SIZE) <= PAGE:
                yield Layout(f"struct {outer_name} at offset {start}, from BTF", members, main, main + clock.size, zone)


def _known() -> Iterator[Layout]:
    for extra in (8, 0):  # max_cycles came with 6.10, and depends on the configuration
        members = {"seq": 0, "clock_mode": 4, "cycle_last": 8, **({"max_cycles": 16} if extra else {})}
        members |= {"mask": 16 + extra, "mult": 24 + extra, "shift": 28 + extra, "basetime": 32 + extra}
        size = members["basetime"] + _BASES_SIZE
        for name, start, stride, zone in (
            ("vdso_time_data with auxiliary clocks (6.17 on)", 0, size, 10 * size),
            ("vdso_time_data (6.15)", 0, size, 2 * size),
            ("vdso_data (5.10 to 6.14)", 0, size + 16, size),
            ("vdso_data at offset 128 (x86, 5.10 to 6.12)", 128, size + 16, size),
        ):
            label = f"known layout of {name}{', with max_cycles' * bool(extra)}"
            yield Layout(label, members, start, start + stride, start + zone)


def candidates(btf: Btf) -> Iterator[Layout]:
    yield from from_btf(btf)
    yield from _known()
