"""Run every check, and put the worst first."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from vdsoscope.commands.doctor import clocks, fallbacks, surroundings
from vdsoscope.commands.doctor.finding import OUTSIDE, PROBLEM, SEVERITIES, WARNING, DoctorFinding
from vdsoscope.commands.doctor.measures import Costs, NotMeasured, measure_costs, measure_order
from vdsoscope.commands.verify.report import KERNEL, CallVerdict, verify
from vdsoscope.errors import UnavailableError
from vdsoscope.host.caller import ChildDied
from vdsoscope.host.clocksource import Clocksource, clocksource
from vdsoscope.host.helpers import LIVE_ABIS, NATIVE_ABI
from vdsoscope.host.launcher import counter_was_forbidden
from vdsoscope.host.live import NoVdso, machine_vdso
from vdsoscope.host.mitigations import pti
from vdsoscope.host.refusals import Refusal, refused_syscalls
from vdsoscope.host.vsyscall import vsyscall_mode
from vdsoscope.image.vdso import Vdso
from vdsoscope.shortages import remedy_for


@dataclass(frozen=True)
class Diagnosis:
    """The state of this machine's clocks, and what `doctor` has to say of it, worst first."""

    vdso: bool
    clocksource: Clocksource
    vsyscall: str
    pti: bool | None
    clock_read_ns: float | None  # CLOCK_MONOTONIC through the vDSO
    findings: tuple[DoctorFinding, ...]

    @property
    def problems(self) -> tuple[DoctorFinding, ...]:
        """The findings for which the command exits 1."""
        return tuple(finding for finding in self.findings if finding.severity == PROBLEM)


def _attempt(check_id: str, subject: str, check: Callable[[], Iterable[DoctorFinding]]) -> list[DoctorFinding]:
    """A check that cannot be made is a warning, and the others go on."""
    try:
        return list(check())
    except UnavailableError as error:
        cause, remedy = error.message, error.remedy
    except ChildDied as death:
        cause, remedy = f"the helper ended in {death}", OUTSIDE
    except OSError as error:
        cause, remedy = ": ".join(filter(None, (error.filename, error.strerror))), remedy_for(error, OUTSIDE)
    return [DoctorFinding(check_id, WARNING, f"{subject} could not be checked: {cause}", remedy)]


def _costs(vdso: Vdso, refusals: Sequence[Refusal]) -> Costs | NotMeasured:
    """The loops are timed by the clock_gettime syscall."""
    if timing := [each for each in refusals if each.syscall == "clock_gettime"]:
        return NotMeasured(fallbacks.describe(timing))
    return measure_costs(vdso)


def _check_clocks(vdso: Vdso, refusals: Sequence[Refusal], costs: Costs | NotMeasured) -> list[DoctorFinding]:
    calls: Sequence[CallVerdict] = ()
    try:
        calls = verify().calls
    except UnavailableError as error:
        message = "whether clock reads enter the kernel could not be proven"
        speed = DoctorFinding(
            "clock-speed", WARNING, message, error.remedy, (error.message, clocks.describe_costs(costs))
        )
    else:
        speed = clocks.check_speed(vdso, clocks.readings_among(calls), costs)
    needed = {call.function for call in clocks.readings_among(calls) if call.verdict == KERNEL}
    return [speed, fallbacks.check_fallbacks(refusals, needed), *clocks.check_values(calls, measure_order(vdso))]


def _check_without_vdso() -> list[DoctorFinding]:
    return [fallbacks.check_fallbacks(refused_syscalls(NATIVE_ABI), {"clock_gettime", "gettimeofday", "time"})]


def doctor() -> Diagnosis:
    """Is anything slow or odd on this machine, why, and what is the remedy?"""
    findings: list[DoctorFinding] = []
    vdso, no_vdso, cost = None, None, None
    try:
        vdso = machine_vdso()
    except NoVdso as error:
        no_vdso = error
        message = f"{error.message}, so every clock read is a syscall"
        findings.append(DoctorFinding("vdso", PROBLEM, message, error.remedy))
        findings += _attempt("clock-fallback", "the clock syscalls", _check_without_vdso)

    def check_clocks(vdso: Vdso) -> list[DoctorFinding]:
        nonlocal cost
        refusals = refused_syscalls(NATIVE_ABI)
        costs = _costs(vdso, refusals)
        if isinstance(costs, Costs):
            cost = round(costs.fine, 1)
        return _check_clocks(vdso, refusals, costs)

    if counter_was_forbidden():
        findings += surroundings.without_counter()
    else:
        if vdso:
            findings += _attempt("clock-speed", "the clocks", partial(check_clocks, vdso))
        for abi in LIVE_ABIS[1:]:
            findings += _attempt("vdso32", "32-bit programs", partial(fallbacks.check_32_bit, abi))
        findings += _attempt("trace", "trace", partial(surroundings.check_trace, no_vdso))
    mode = vsyscall_mode()
    findings += surroundings.check_vsyscall(mode)
    findings += _attempt("time-namespace", "the time namespace", surroundings.check_time_namespace)
    findings += surroundings.check_mitigations()
    findings += _attempt("sandbox", "the sandbox", surroundings.check_sandbox)
    findings.sort(key=lambda finding: -SEVERITIES.index(finding.severity))
    return Diagnosis(vdso is not None, clocksource(), mode, pti(), cost, tuple(findings))
