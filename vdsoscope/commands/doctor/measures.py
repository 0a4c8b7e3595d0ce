"""Time the clock, and watch it for steps back."""

import os
from typing import NamedTuple

from vdsoscope.errors import UnavailableError
from vdsoscope.host.caller import Caller, ChildDied, Pointer
from vdsoscope.host.machine import await_calibrated_clock, is_gvisor
from vdsoscope.host.timing.stopwatch import choose_stopwatch
from vdsoscope.image.vdso import Vdso

_MOST_CPUS = 32
_READINGS = 2000
_ROUNDS = 5
_MONOTONIC, _MONOTONIC_COARSE = 1, 6


class Costs(NamedTuple):
    """Nanoseconds a reading."""

    fine: float
    coarse: float
    syscall: float


class Order(NamedTuple):
    """How often the monotonic clock stepped back, on one CPU or between two."""

    steps_back: int
    cpus_visited: int
    cpus_allowed: int


class NotMeasured(NamedTuple):
    reason: str


def measure_costs(vdso: Vdso) -> Costs | NotMeasured:
    await_calibrated_clock()
    try:
        with Caller(vdso.abi, vdso) as caller:
            stopwatch = choose_stopwatch(caller)
            function = caller.offset("clock_gettime")
            loops = [
                caller.loop("vdso", function, _READINGS, _MONOTONIC, Pointer(0)),
                caller.loop("vdso", function, _READINGS, _MONOTONIC_COARSE, Pointer(0)),
                caller.loop("syscall", caller.number("clock_gettime"), _READINGS, _MONOTONIC, Pointer(0)),
            ]
            replies = caller.run(*loops * _ROUNDS)
    except UnavailableError as error:
        return NotMeasured(error.message)
    except ChildDied as death:
        return NotMeasured(f"the timed loop ended in {death}")
    costs = Costs(*(min(map(stopwatch.ns, replies[n :: len(loops)])) / _READINGS for n in range(len(loops))))
    if min(costs) <= 0:
        return NotMeasured("the clock did not move during a timed loop")
    return costs


def _move(pid: int, cpu: int) -> bool:
    try:
        os.sched_setaffinity(pid, {cpu})
    except OSError:
        return False
    return not is_gvisor()  # which notes the wish, and leaves the thread where it is


def measure_order(vdso: Vdso) -> Order | NotMeasured:
    allowed = sorted(os.sched_getaffinity(0))
    stride = -(-len(allowed) // _MOST_CPUS)
    steps, visited = 0, set()
    with Caller(vdso.abi, vdso) as caller:
        for cpu in allowed[::stride] * 2:
            if _move(caller.child.pid, cpu):
                visited.add(cpu)
            try:
                (reply,) = caller.run(caller.loop("order", caller.offset("clock_gettime"), _READINGS // 2, _MONOTONIC))
            except ChildDied as death:
                return NotMeasured(f"reading CLOCK_MONOTONIC ended in {death}")
            if reply.result < 0:
                return NotMeasured(f"reading CLOCK_MONOTONIC failed: {os.strerror(-reply.result)}")
            steps += reply.result
    return Order(steps, max(len(visited), 1), len(allowed))
