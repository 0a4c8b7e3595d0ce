"""Are the clocks fast, right, and in order?"""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.calls import COARSE_CLOCKS, FINE_CLOCKS, clock_name, spell
from vdsoscope.commands.doctor.causes import Clues, explain
from vdsoscope.commands.doctor.finding import OK, PROBLEM, WARNING, DoctorFinding
from vdsoscope.commands.verify.report import KERNEL, USER_SPACE, verify
from vdsoscope.errors import UnavailableError
from vdsoscope.host.caller import Caller, Pointer
from vdsoscope.host.clocksource import clocksource
from vdsoscope.host.datapage import paravirtual
from vdsoscope.host.datapage.sampler import Sampler
from vdsoscope.host.live import boot_argument
from vdsoscope.host.machine import cpu_flags, kernel_log
from vdsoscope.host.timing.stopwatch import choose_stopwatch
from vdsoscope.image.vdso import Vdso

_MOST_CPUS = 32


class Costs(NamedTuple):
    """Nanoseconds a reading."""

    fine: float
    coarse: float
    syscall: float


def _costs(caller: Caller, function: int, count: int) -> Costs | None:
    try:
        stopwatch = choose_stopwatch(caller)
    except UnavailableError:
        return None
    loops = [caller.loop("vdso", function, count, clock, Pointer(0)) for clock in (1, 6)]
    loops.append(caller.loop("syscall", caller.number("clock_gettime"), count, 1, Pointer(0)))
    replies = caller.run(*loops * 5)
    return Costs(*(min(map(stopwatch.ns, replies[n::3])) / count for n in range(3)))


def measure(vdso: Vdso) -> tuple[Costs | None, int]:
    """The costs, if they can be timed, and how often the monotonic clock stepped back, on one CPU or between two."""
    with Caller(vdso.abi, vdso) as caller:
        function, count = caller.offset("clock_gettime"), 2000
        costs = _costs(caller, function, count)
        steps, cpus = 0, sorted(os.sched_getaffinity(0))
        for cpu in cpus[:: -(-len(cpus) // _MOST_CPUS)] * 2:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(caller.child.pid, {cpu})
            steps += caller.run(caller.loop("order", function, count // 2, 1))[0].result
    return costs, steps


def _clues(vdso: Vdso) -> Clues:
    with Sampler(vdso) as sampler:
        page = sampler.pages.get(paravirtual.clock_pages(vdso).get("pvclock", 0))
    arguments = {name: word for name in ("clocksource", "tsc", "notsc") if (word := boot_argument(name))}
    return Clues(clocksource(), arguments, kernel_log(), cpu_flags(), paravirtual.is_stable(page) if page else None)


def check_clocks(vdso: Vdso, costs: Costs | None, steps_back: int) -> Iterator[DoctorFinding]:
    source = clocksource().current or "unknown"
    each = "an unknown time"
    measured = price = "no clock here could time a reading"
    if costs:
        each = f"{costs.fine:,.0f} ns"
        measured = (
            f"CLOCK_MONOTONIC takes {each}, its coarse twin {costs.coarse:,.0f} ns, its syscall {costs.syscall:,.0f} ns"
        )
        price = f"{measured}; 100,000 reads a second take {costs.fine / 100:.1f}% of a CPU"
    broken = "Update the firmware, the hypervisor and the kernel; meanwhile try another available clocksource."
    if steps_back:
        yield DoctorFinding(
            "backward-clock",
            PROBLEM,
            f"CLOCK_MONOTONIC stepped back {steps_back} times, with clocksource {source}",
            broken,
        )
    try:
        calls = verify().calls
    except UnavailableError as error:
        message = "whether clock reads enter the kernel could not be proven"
        yield DoctorFinding("clock-speed", WARNING, message, error.remedy, (error.message, measured))
        return
    if wrong := tuple(f"{spell(c.function, c.clock)}: {c.reason}" for c in calls if c.correct is False):
        yield DoctorFinding(
            "wrong-clock", PROBLEM, f"the vDSO gives wrong results, with clocksource {source}", broken, wrong
        )
    servable = (None, *map(clock_name, FINE_CLOCKS + COARSE_CLOCKS))
    readings = [c for c in calls if c.function in ("clock_gettime", "gettimeofday", "time") and c.clock in servable]
    if slow := [spell(c.function, c.clock) for c in readings if c.verdict == KERNEL]:
        cause, evidence, remedy = explain(_clues(vdso))
        message = f"clock reads enter the kernel and cost {each} each, with clocksource {source}: {cause}"
        yield DoctorFinding(
            "clock-speed", PROBLEM, message, remedy, (f"enter the kernel: {' '.join(slow)}", price, *evidence)
        )
    elif unproven := tuple(f"{spell(c.function, c.clock)}: {c.reason}" for c in readings if c.verdict != USER_SPACE):
        yield DoctorFinding(
            "clock-speed", WARNING, "some clock reads could not be checked", "Run outside the sandbox.", unproven
        )
    else:
        message = f"clock reads stay in user space: {each} with clocksource {source}"
        yield DoctorFinding("clock-speed", OK, message, None, (measured,))
    if not wrong and not steps_back:
        yield DoctorFinding("clock-values", OK, "no reading was wrong or stepped back")
