"""How much a kernel entry slows the user code after it."""

import contextlib
import ctypes
import math
import os
import statistics
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

from vdsoscope import progress
from vdsoscope.host.caller import Caller, Pointer
from vdsoscope.host.timing.cases import COMMON, Case
from vdsoscope.host.timing.workshop import CannotRun, Workshop

AFTER = ("nothing", "vdso", "syscall")
# With the perf event that would explain each: its type and config.
WORK = {"branches": ("branch misses", 0, 5), "cache": ("L1 data misses", 3, 1 << 16)}
_TRIALS = 40
_FLOOR = 0.01  # a change of code alignment alone does as much


@dataclass(frozen=True)
class Aftermath:
    """How long some warm user code takes after a syscall, after a vDSO call, or after nothing."""

    work: str
    after: str
    passes_ns: tuple[float, ...]  # the same work, again and again
    extra_ns: tuple[float, ...]  # over the same pass after nothing
    noise_ns: float
    significant: bool  # the first pass's extra exceeds the noise
    recovered_after: int | None  # passes; None: not within those timed
    counter: str | None  # a hardware counter, where there is one
    extra_events: float | None


@contextlib.contextmanager
def user_counter(caller: Caller, kind: int, config: int) -> Iterator[int | None]:
    """A descriptor that counts the child's events in user space, or None."""
    attributes = struct.pack("=IIQ24xQ", kind, 64, config, 1 << 5 | 1 << 6).ljust(64, b"\0")
    arguments = map(ctypes.c_long, (caller.child.pid, -1, -1, 8))
    descriptor = ctypes.CDLL(None).syscall(ctypes.c_long(caller.number("perf_event_open")), attributes, *arguments)
    try:
        yield descriptor if descriptor >= 0 else None
    finally:
        if descriptor >= 0:
            os.close(descriptor)


def events(descriptor: int | None) -> int:
    return 0 if descriptor is None else int.from_bytes(os.read(descriptor, 8), "little")


def _summary(work: str, after: str, rounds: list[list[float]], base: list[list[float]], counted: bool) -> Aftermath:
    """Pairing neighbouring rounds cancels slow drift. The last column is the counter."""
    pass_count = len(rounds[0]) - 1
    columns = [[ours[n] - theirs[n] for ours, theirs in zip(rounds, base, strict=True)] for n in range(pass_count + 1)]
    *extra, extra_events = map(statistics.median, columns)
    passes = [statistics.median(each[n] for each in rounds) for n in range(pass_count)]
    scatter = statistics.median(abs(value - extra[0]) for value in columns[0])
    noise = max(6 * scatter / math.sqrt(len(rounds)), _FLOOR * passes[0])  # about three standard errors
    recovered = next((n for n in range(pass_count) if extra[n] <= noise), None)
    return Aftermath(
        work, after, tuple(round(ns, 1) for ns in passes), tuple(round(ns, 1) for ns in extra), round(noise, 1),
        abs(extra[0]) > noise, recovered,
        WORK[work][0] if counted else None, round(extra_events, 2) if counted else None,
    )  # fmt: skip


def measure(workshop: Workshop, seconds: float) -> tuple[Aftermath, ...]:
    afters: tuple[str, ...]
    try:
        job, afters = workshop.prepare(Case("vdso", COMMON)), AFTER
    except CannotRun:
        job, afters = workshop.prepare(Case("syscall", COMMON)), AFTER[::2]
    from vdsoscope._native.probe_protocol import After, PassCycles, Work

    caller, found = job.caller, []
    for work, (_, kind, config) in WORK.items():
        rounds: dict[str, list[list[float]]] = {after: [] for after in afters}
        start = time.monotonic()
        with user_counter(caller, kind, config) as counter:
            while (spent := time.monotonic() - start) < seconds / 2 or len(rounds["nothing"]) < 5:
                progress.report(f"Timing {work} after a call", int(1000 * spent), int(500 * seconds))
                for after in afters:
                    arguments = Work[work.upper()], After[after.upper()], Pointer(0)
                    request = caller.loop("aftermath", job.target, _TRIALS, *arguments)
                    before = events(counter)
                    reply = caller.run(request, request)[-1]
                    scale = workshop.stopwatch.ns(reply) / max(reply.cycles, 1) / _TRIALS
                    passes = [cycles * scale for cycles in PassCycles.from_buffer_copy(reply.memory).sums]
                    rounds[after].append([*passes, (events(counter) - before) / (2 * _TRIALS)])
            counted = events(counter) > 0
        found += [_summary(work, after, rounds[after], rounds["nothing"], counted) for after in afters]
    return tuple(found)
