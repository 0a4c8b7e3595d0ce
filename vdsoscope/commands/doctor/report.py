"""Run every check, and put the worst first."""

from dataclasses import dataclass

from vdsoscope.commands.doctor import surroundings
from vdsoscope.commands.doctor.clocks import check_clocks, measure
from vdsoscope.commands.doctor.finding import PROBLEM, SEVERITIES, WARNING, DoctorFinding
from vdsoscope.errors import UnavailableError
from vdsoscope.host.caller import ChildDied
from vdsoscope.host.clocksource import Clocksource, clocksource
from vdsoscope.host.live import NoVdso, machine_vdso
from vdsoscope.host.mitigations import pti
from vdsoscope.host.vsyscall import vsyscall_mode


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


def doctor() -> Diagnosis:
    """Is anything slow or odd on this machine, why, and what is the remedy?"""
    findings: list[DoctorFinding] = []
    present, cost = True, None
    try:
        vdso = machine_vdso()
    except NoVdso as error:
        present = False
        findings.append(
            DoctorFinding("vdso", PROBLEM, f"{error.message}, so every clock read is a syscall", error.remedy)
        )
    else:
        try:
            costs, steps_back = measure(vdso)
            cost = round(costs.fine, 1) if costs else None
            findings += check_clocks(vdso, costs, steps_back)
        except (ChildDied, UnavailableError) as error:
            findings.append(
                DoctorFinding(
                    "clock-speed", WARNING, f"the clocks could not be measured: {error}", "Run outside the sandbox."
                )
            )
    mode = vsyscall_mode()
    findings += surroundings.check_32_bit()
    findings += surroundings.check_vsyscall(mode)
    findings += surroundings.check_time_namespace()
    findings += surroundings.check_mitigations()
    findings += surroundings.check_sandbox()
    findings += surroundings.check_trace()
    findings.sort(key=lambda finding: -SEVERITIES.index(finding.severity))
    return Diagnosis(present, clocksource(), mode, pti(), cost, tuple(findings))
