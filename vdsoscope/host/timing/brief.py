"""Time many calls in a few milliseconds: one child an ABI, and one exchange with it a round.

A round is bounded by its time, not by a number of calls, so a slow clocksource makes it no longer.
"""

import contextlib
import ctypes
import math
from collections.abc import Collection, Sequence

from vdsoscope.errors import VdsoscopeError
from vdsoscope.host.caller import Caller, ChildDied, Reply
from vdsoscope.host.helpers import LIVE_ABIS
from vdsoscope.host.live import NoVdso, machine_vdso
from vdsoscope.host.timing.cases import MECHANISMS, Case
from vdsoscope.host.timing.workshop import CannotRun, Job, arguments_of, target_of
from vdsoscope.host.vsyscall import vsyscall_mode
from vdsoscope.image.vdso import Vdso

_SHORTEST_LOOP_NS = 16_000  # short, so that most loops escape every interrupt, on a busy machine too
_LONGEST_LOOP_NS = 100_000
_OVERHEADS_IN_A_LOOP = 3  # where reading the clock is slow, loops are longer
_FIRST_CALLS = 2
_MOST_GROWTH = 64  # at a time: a loop that is lost in the overhead says little of its calls
_MOST_CALLS = 1 << 16
_SAMPLES = 4  # of each case; the fastest counts
_MOST_ROUNDS = 12
_EMPTY_LOOPS = 12
_TICK_NS = 900_000  # a clock that moves with the timer's tick takes longer steps than this


class _Loop:
    """One case's loop, which is brought to its length while it is timed."""

    def __init__(self, job: Job, overhead_ns: int) -> None:
        from vdsoscope._native.probe_protocol import Request

        self.case = job.case
        self._request = Request.from_buffer_copy(job.request(_FIRST_CALLS))
        self._overhead_ns = overhead_ns
        self._wanted_ns = min(max(_SHORTEST_LOOP_NS, _OVERHEADS_IN_A_LOOP * overhead_ns), _LONGEST_LOOP_NS)
        self.samples: list[float] = []
        self.failed = False

    @property
    def finished(self) -> bool:
        return self.failed or len(self.samples) >= _SAMPLES

    def request(self) -> bytes:
        return bytes(self._request)

    def take(self, reply: Reply) -> None:
        if ctypes.c_int(reply.result).value < 0 and self.case.function != "time":
            self.failed = True
            return
        calls: int = self._request.count
        ns = reply.ns - self._overhead_ns
        each = max(ns, 1) / calls
        # An interrupt can make a short loop look long enough, so far slower samples do not count.
        self.samples = [sample for sample in self.samples if sample < 2 * each]
        if ns >= self._wanted_ns / 2:
            self.samples.append(each)
        fitting = math.ceil(self._wanted_ns / min([each, *self.samples]))
        self._request.count = min(fitting, _MOST_GROWTH * calls, _MOST_CALLS)


def _overhead_ns(caller: Caller) -> int | None:
    """What a loop of no calls takes. None if the clock is too coarse to show it, or cannot be read."""
    replies = caller.run(*[caller.loop("nothing", 0, 0)] * _EMPTY_LOOPS)
    return min((reply.ns for reply in replies if 0 < reply.ns < _TICK_NS), default=None)


def _loops(caller: Caller, cases: Sequence[Case], overhead_ns: int) -> list[_Loop]:
    loops = []
    for case in cases:
        with contextlib.suppress(CannotRun):
            job = Job(case, caller, MECHANISMS[case.mechanism][0], target_of(case, caller), arguments_of(case))
            loops.append(_Loop(job, overhead_ns))
    return loops


def _time_in_a_child(abi: str, vdso: Vdso | None, cases: Sequence[Case]) -> dict[Case, float]:
    with Caller(abi, vdso) as caller:
        overhead_ns = _overhead_ns(caller)
        if overhead_ns is None:
            return {}
        loops = _loops(caller, cases, overhead_ns)
        for _ in range(_MOST_ROUNDS):
            running = [loop for loop in loops if not loop.finished]
            if not running:
                break
            replies = caller.run(*(loop.request() for loop in running))
            for loop, reply in zip(running, replies, strict=True):
                loop.take(reply)
    return {loop.case: min(loop.samples) for loop in loops if loop.samples and not loop.failed}


def _time_abi(abi: str, cases: Sequence[Case]) -> dict[Case, float]:
    try:
        vdso = machine_vdso(abi)
    except NoVdso:
        vdso = None
    with contextlib.suppress(ChildDied):
        return _time_in_a_child(abi, vdso, cases)
    # A sandbox may kill for one mechanism and allow the others.
    times: dict[Case, float] = {}
    for mechanism in dict.fromkeys(case.mechanism for case in cases):
        with contextlib.suppress(ChildDied):
            times |= _time_in_a_child(abi, vdso, [case for case in cases if case.mechanism == mechanism])
    return times


def time_briefly(cases: Collection[Case]) -> dict[Case, float]:
    """The nanoseconds of one call, for those of the cases that can be timed here.

    It takes the mechanisms that need no set-up and no libc, and every function but getrandom.
    """
    times: dict[Case, float] = {}
    for abi in LIVE_ABIS:
        own = [case for case in cases if case.abi == abi]
        with contextlib.suppress(VdsoscopeError, OSError):
            # The kernel logs each call to a vsyscall page that is not there.
            if any(case.mechanism == "vsyscall" for case in own) and vsyscall_mode() == "none":
                own = [case for case in own if case.mechanism != "vsyscall"]
            if own:
                times |= _time_abi(abi, own)
    return times
