"""Time the probe's loops by the kernel's clock, or where that is coarse, by the CPU's counter."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from vdsoscope.errors import UnavailableError
from vdsoscope.host.caller import Caller, Pointer, Reply

_COARSE_NS = 1_000  # a tenth of the shortest loop that anything times
_STEADY = 1.03  # the most that the counter's rate may differ between steps
_TRIES = 40


class Step(NamedTuple):
    """From one change of the clock to the next."""

    ns: int
    cycles: int
    readings: int  # of the clock, until it changed


class Stopwatch(NamedTuple):
    ns_per_cycle: float | None  # None: the clock is fine enough

    def ns(self, reply: Reply) -> float:
        """How long a loop took."""
        return reply.ns if self.ns_per_cycle is None else reply.cycles * self.ns_per_cycle


def watch_clock(caller: Caller) -> tuple[int, list[Step]]:
    """The counter's rate, or 0 if the CPU does not state it, and some consecutive steps."""
    from vdsoscope._native.probe_protocol import ClockSteps

    (reply,) = caller.run(caller.loop("clock-steps", 0, 1, Pointer(0)))
    if reply.result:
        raise UnavailableError(f"the clock cannot be read: {os.strerror(-reply.result)}", "Run outside the sandbox.")
    seen = ClockSteps.from_buffer_copy(reply.memory)
    return seen.counter_hz, [Step(step.ns, step.cycles, step.readings) for step in seen.steps]


def judge(counter_hz: int, steps: Sequence[Step]) -> Stopwatch | None:
    """None if the clock is coarse, and these steps do not show the counter's rate."""
    # A clock that has moved at every reading is finer than its own syscall, however long that took.
    if all(step.readings == 1 for step in steps) or min(step.ns for step in steps) <= _COARSE_NS:
        return Stopwatch(None)
    if counter_hz:
        return Stopwatch(1e9 / counter_hz)
    # A tick that was lost, or seen late, makes the steps disagree.
    rates = [step.cycles / step.ns for step in steps]
    if min(rates) > 0 and max(rates) <= _STEADY * min(rates):
        return Stopwatch(sum(step.ns for step in steps) / sum(step.cycles for step in steps))
    return None


def choose_stopwatch(caller: Caller) -> Stopwatch:
    """One that can time a short loop here."""
    for _ in range(_TRIES):
        counter_hz, steps = watch_clock(caller)
        if stopwatch := judge(counter_hz, steps):
            return stopwatch
    raise UnavailableError(
        f"the clock moves in steps of {min(step.ns for step in steps) / 1e6:.2g} ms, "
        "and the CPU's counter is not steady enough to use instead",
        "Try again when the machine is idle, or with a finer clocksource.",
    )
