"""Are the clocks fast, right, and in order?"""

from collections.abc import Iterator, Sequence

from vdsoscope.calls import COARSE_CLOCKS, FINE_CLOCKS, clock_name, spell
from vdsoscope.commands.doctor.causes import explain, gather_clues
from vdsoscope.commands.doctor.finding import OK, OUTSIDE, PROBLEM, WARNING, DoctorFinding
from vdsoscope.commands.doctor.measures import Costs, NotMeasured, Order
from vdsoscope.commands.verify.report import KERNEL, USER_SPACE, CallVerdict
from vdsoscope.host.clocksource import clocksource
from vdsoscope.image.vdso import Vdso

_SERVABLE = (None, *map(clock_name, FINE_CLOCKS + COARSE_CLOCKS))
_EVERYDAY = (None, "CLOCK_REALTIME", "CLOCK_MONOTONIC")
_REPAIR = "Update the firmware, the hypervisor and the kernel; meanwhile try another available clocksource."


def _with_source() -> str:
    current = clocksource().current
    return f", with clocksource {current}" if current else ""


def _reasons(calls: Sequence[CallVerdict]) -> tuple[str, ...]:
    """A line for each reason, with the calls that share it."""
    names: dict[str | None, list[str]] = {}
    for call in calls:
        names.setdefault(call.reason, []).append(spell(call.function, call.clock))
    return tuple(f"{' '.join(each)}: {reason}" for reason, each in names.items())


def readings_among(calls: Sequence[CallVerdict]) -> list[CallVerdict]:
    """Of the clocks that a vDSO can serve, and that this kernel has."""
    return [
        call
        for call in calls
        if call.function in ("clock_gettime", "gettimeofday", "time")
        and call.clock in _SERVABLE
        and not (call.error == "-EINVAL" and call.correct)
    ]


def describe_costs(costs: Costs | NotMeasured) -> str:
    if isinstance(costs, NotMeasured):
        return f"not measured, as {costs.reason}"
    return (
        f"CLOCK_MONOTONIC takes {costs.fine:,.0f} ns, CLOCK_MONOTONIC_COARSE {costs.coarse:,.0f} ns, "
        f"and the syscall {costs.syscall:,.0f} ns"
    )


def _slow(vdso: Vdso, entering: Sequence[CallVerdict], costs: Costs | NotMeasured) -> DoctorFinding:
    cause, evidence, remedy = explain(gather_clues(vdso))
    names = " ".join(spell(call.function, call.clock) for call in entering)
    each, price = "(cost not measured)", describe_costs(costs)
    if isinstance(costs, Costs):
        each = f"and cost {costs.fine:,.0f} ns each"
        price += f"; 100,000 reads a second would take {costs.fine / 100:.1f}% of a CPU"
    message = f"clock reads enter the kernel {each}{_with_source()}: {cause}"
    return DoctorFinding(
        "clock-speed", PROBLEM, message, remedy, (f"these calls enter the kernel: {names}", price, *evidence)
    )


def check_speed(vdso: Vdso, readings: Sequence[CallVerdict], costs: Costs | NotMeasured) -> DoctorFinding:
    entering = [call for call in readings if call.verdict == KERNEL]
    if any(call.clock in _EVERYDAY for call in entering):
        return _slow(vdso, entering, costs)
    measured = describe_costs(costs)
    if unproven := [call for call in readings if call.verdict not in (USER_SPACE, KERNEL)]:
        message = "some clock reads could not be checked"
        return DoctorFinding("clock-speed", WARNING, message, OUTSIDE, _reasons(unproven))
    if entering:
        names = " and ".join(str(call.clock) for call in entering)
        message = f"clock reads stay in user space, except for {names}"
        remedy = "Where speed matters, read CLOCK_MONOTONIC or CLOCK_REALTIME."
        return DoctorFinding("clock-speed", WARNING, message, remedy, (*_reasons(entering), measured))
    if isinstance(costs, NotMeasured):
        message = f"clock reads stay in user space{_with_source()}, but their cost was not measured"
        return DoctorFinding("clock-speed", WARNING, message, OUTSIDE, (costs.reason,))
    message = f"clock reads stay in user space: {costs.fine:,.0f} ns{_with_source()}"
    return DoctorFinding("clock-speed", OK, message, None, (measured,))


def check_values(calls: Sequence[CallVerdict], order: Order | NotMeasured) -> Iterator[DoctorFinding]:
    """`calls` is empty if none could be verified."""
    steps_back = order.steps_back if isinstance(order, Order) else 0
    if steps_back:
        message = f"CLOCK_MONOTONIC stepped back {steps_back} times{_with_source()}"
        yield DoctorFinding("backward-clock", PROBLEM, message, _REPAIR)
    if wrong := [call for call in calls if call.correct is False]:
        yield DoctorFinding(
            "wrong-clock", PROBLEM, f"the vDSO gives wrong results{_with_source()}", _REPAIR, _reasons(wrong)
        )
    if steps_back or wrong:
        return
    unchecked = dict.fromkeys(call.function for call in readings_among(calls) if call.correct is None)
    gaps = [f"{' and '.join(unchecked)} could not be compared with the syscall"] if unchecked else []
    if not calls:
        gaps.append("no reading was compared with the syscall")
    if isinstance(order, NotMeasured):
        gaps.append(f"the check for backward steps did not run, because {order.reason}")
    if gaps or isinstance(order, NotMeasured):
        message = "the clock readings could not be fully checked"
        yield DoctorFinding("clock-values", WARNING, message, OUTSIDE, tuple(gaps))
        return
    some = f" (tried on {order.cpus_visited} of {order.cpus_allowed} CPUs)" * (order.cpus_visited < order.cpus_allowed)
    yield DoctorFinding("clock-values", OK, f"clock readings were correct and never went backwards{some}")
