"""Decode the data page, by the first layout whose arithmetic gives the time that the real call gives."""

import ctypes
import mmap
import os
import struct
import time
from dataclasses import dataclass

from vdsoscope.calls import COARSE_CLOCKS, FINE_CLOCKS, clock_name
from vdsoscope.errors import UnavailableError
from vdsoscope.host.datapage import layouts, paravirtual
from vdsoscope.host.datapage.btf import Btf
from vdsoscope.host.datapage.layouts import NAMESPACE_MODE, Layout
from vdsoscope.host.datapage.sampler import Sample, Sampler
from vdsoscope.host.time_namespace import TimeNamespace
from vdsoscope.image.layout import Layout as CodeLayout
from vdsoscope.image.vdso import Vdso

TOLERANCE_NS = 1000
_RETRIES = 8
_MODES = {"x86_64": ("none", "tsc", "pvclock", "hvclock"), "aarch64": ("none", "archtimer", "archtimer_nocompat")}


@dataclass(frozen=True)
class ClockCheck:
    """One clock as computed from the data page. `error_ns` is its distance outside two real readings."""

    clock: str
    base_seconds: int
    base_fraction: int  # nanoseconds; shifted left by `shift` for a fine clock
    cycles: int | None  # these four are None for a coarse clock
    cycle_last: int | None
    mult: int | None
    shift: int | None
    namespace_offset_ns: int
    computed_ns: int
    before_ns: int
    after_ns: int
    error_ns: int


@dataclass(frozen=True)
class TimeZone:
    """The kernel's time zone, as gettimeofday gives it."""

    minutes_west: int
    dst: int


@dataclass(frozen=True)
class RandomGenerator:
    """The state of the kernel's random generator, as the vDSO's getrandom sees it."""

    ready: bool
    generation: int


@dataclass(frozen=True)
class Vvar:
    """One reading of the kernel's data page. Unless it is `validated`, it holds only `raw` bytes."""

    layout: str | None
    validated: bool
    clock_mode: int | None = None
    clock_mode_name: str | None = None
    seq: int | None = None
    cycle_last: int | None = None
    mult: int | None = None
    shift: int | None = None
    clocks: tuple[ClockCheck, ...] = ()
    resolution_ns: int | None = None
    time_zone: TimeZone | None = None
    time_namespace: TimeNamespace | None = None
    random_generator: RandomGenerator | None = None
    raw: bytes | None = None  # the first readable page, if no layout validated
    pid: int | None = None  # the process whose time namespace this is, if it is not ours


def _kernel_zone() -> tuple[int, int, int]:
    zone = (ctypes.c_int * 2)()
    ctypes.CDLL(None).gettimeofday((ctypes.c_long * 2)(), zone)
    return zone[0], zone[1], round(time.clock_getres(time.CLOCK_MONOTONIC) * 1e9)


def generator_offset(vdso: Vdso) -> int | None:
    """From the code of getrandom, which reads a generation and, 8 bytes on, a ready flag."""
    if not (export := vdso.by_short_name.get("getrandom")):
        return None
    accesses = CodeLayout(vdso).reach(export.address).accesses.values()
    offsets = {vdso.offset_of(at) for _, where in accesses for at in where.choices}
    return min((at for at in offsets if at < 0 and at + 8 in offsets), default=None)


class Reader:
    """One guess: this layout, with the time in that page."""

    def __init__(self, sampler: Sampler, layout: Layout, page: int) -> None:
        self.sampler, self.layout, self.page = sampler, layout, page
        self.first = min(sampler.pages)
        marks = (layout.field(sampler.pages[self.first], name) for name in ("seq", "clock_mode"))
        self.in_namespace = tuple(marks) == (1, NAMESPACE_MODE)

    def _sample(self, clock: int) -> Sample | None:
        """Under the seqlock: an even count that is the same after the readings."""
        for _ in range(_RETRIES):
            sample = self.sampler.sample(self.page, clock)
            if sample and sample.steady and not self.layout.field(sample.page, "seq", clock) % 2:
                return sample
        return None

    def _offset(self, clock: int) -> int:
        seconds, nanoseconds = self.layout.base(self.sampler.pages[self.first], clock) if self.in_namespace else (0, 0)
        return seconds * 10**9 + nanoseconds

    def _mode(self, page: bytes) -> str | None:
        return dict(enumerate(_MODES[self.sampler.vdso.abi])).get(self.layout.field(page, "clock_mode"))

    def _check(self, clock: int, sample: Sample) -> ClockCheck | None:
        seconds, fraction = self.layout.base(sample.page, clock)
        terms: tuple[int | None, int | None, int | None, int | None] = None, None, None, None
        nanoseconds = fraction
        if clock in FINE_CLOCKS:
            names = "cycle_last", "mask", "mult", "shift"
            last, mask, mult, shift = (self.layout.field(sample.page, name, clock) for name in names)
            cycles, mode = sample.counter, self._mode(sample.page) or ""
            if (
                source := self.sampler.sample(paravirtual.clock_pages(self.sampler.vdso)[mode])
                if "vclock" in mode
                else None
            ):
                cycles = paravirtual.cycles(mode, source.page, cycles)
            if shift > 63 or not mult:
                return None
            delta = cycles - last & mask
            nanoseconds = fraction + (delta if delta < 2**62 else 0) * mult >> shift  # a TSC may lag another CPU's
            terms = cycles, last, mult, shift
        offset = self._offset(clock)
        computed = seconds * 10**9 + nanoseconds + offset
        error = max(sample.before - computed, computed - sample.after, 0)
        return ClockCheck(
            clock_name(clock), seconds, fraction, *terms, offset, computed, sample.before, sample.after, error
        )

    def _is_proven(self, clock: int) -> bool:
        for _ in range(3):  # the clock may be stepped, or the hypervisor's page change, between the readings
            sample = self._sample(clock)
            if not sample or not (check := self._check(clock, sample)):
                break
            if check.error_ns <= TOLERANCE_NS:
                return True
        return False

    def _from_one_copy(self, clocks: list[int]) -> tuple[Sample, list[ClockCheck]] | None:
        """The kernel rewrites the page at each tick, so every clock is computed again from one copy of it.

        A fine clock runs on from that copy by the counter. A coarse one must lie between a reading that was made
        before the copy and one that was made after it.
        """
        for _ in range(3):
            earlier = {clock: self._sample(clock) for clock in COARSE_CLOCKS}
            copy = self._sample(COARSE_CLOCKS[0])
            checks = []
            for clock in clocks:
                later = self._sample(clock)
                first = earlier.get(clock, later)
                if not copy or not later or not first:
                    return None
                check = self._check(clock, later._replace(page=copy.page, before=first.before))
                if check and check.error_ns <= TOLERANCE_NS:
                    checks.append(check)
            if copy and len(checks) == len(clocks):
                return copy, checks
        return None

    def _generator(self, at: int | None) -> RandomGenerator | None:
        if at is None:
            return None
        page = at - at % mmap.PAGESIZE
        sample = self.sampler.sample(self.page if page == self.first else page)
        if not sample or at - page > layouts.PAGE - 9:
            return None
        generation, ready = struct.unpack_from("QB", sample.page, at - page)
        try:
            seeded = bool(os.getrandom(1, os.GRND_NONBLOCK))
        except OSError:
            seeded = False
        return RandomGenerator(bool(ready), generation) if ready == seeded else None

    def read(self, generator_at: int | None = None) -> Vvar | None:
        """None unless every field that can be checked agrees with the kernel's own answers."""
        layout, sample = self.layout, self._sample(COARSE_CLOCKS[0])
        if (
            not sample
            or self.in_namespace == (self.page == self.first)
            or layout.zone_of(sample.page) != _kernel_zone()
        ):
            return None
        mode = self._mode(sample.page)
        clocks = sorted(COARSE_CLOCKS if mode in (None, "none") else COARSE_CLOCKS + FINE_CLOCKS)
        if not all(map(self._is_proven, clocks)) or not (snapshot := self._from_one_copy(clocks)):
            return None
        sample, checks = snapshot
        west, dst, resolution = layout.zone_of(sample.page)
        number, seq, last, mult, shift = (
            layout.field(sample.page, name) for name in ("clock_mode", "seq", "cycle_last", "mult", "shift")
        )
        namespace = TimeNamespace(self._offset(1), self._offset(7)) if self.in_namespace else None
        return Vvar(
            layout.name, True, number, mode, seq, last, mult, shift, tuple(checks), resolution, TimeZone(west, dst),
            namespace, self._generator(generator_at),
        )  # fmt: skip


def find_reader(sampler: Sampler) -> Reader | None:
    if not sampler.pages:
        raise UnavailableError("this vDSO has no [vvar] page that can be read", "Look at 'vdsoscope maps'.")
    readers = (
        Reader(sampler, layout, page) for layout in layouts.candidates(Btf.of_kernel()) for page in sampler.pages
    )
    return next((reader for reader in readers if reader.read()), None)
