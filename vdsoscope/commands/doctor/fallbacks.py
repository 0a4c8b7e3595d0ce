"""Do the syscalls work that the vDSO falls back to?"""

from collections.abc import Sequence

from vdsoscope.commands.doctor.finding import OK, PROBLEM, WARNING, DoctorFinding
from vdsoscope.host.helpers import No32BitPrograms, is_filtered
from vdsoscope.host.live import NoVdso, machine_vdso
from vdsoscope.host.machine import user_mode_emulator
from vdsoscope.host.refusals import Refusal, refused_syscalls


def describe(refusals: Sequence[Refusal]) -> str:
    who = "a seccomp filter" if is_filtered() else "the kernel"
    return f"{who} refuses the fallback syscall: " + ", ".join(f"{each.syscall} {each.outcome}" for each in refusals)


def _remedy(refusals: Sequence[Refusal]) -> str:
    names = ", ".join(each.syscall for each in refusals)
    if is_filtered():
        return f"Allow {names} in the filter: 'vdsoscope audit --seccomp PROFILE --fix -o PROFILE' does that."
    return f"Use a kernel that has {names}. For 32-bit programs, that is CONFIG_COMPAT_32BIT_TIME."


def check_fallbacks(refusals: Sequence[Refusal], needed: set[str]) -> DoctorFinding:
    """`needed` has the syscalls that ordinary clock reads make here."""
    if not refusals:
        return DoctorFinding("clock-fallback", OK, "the syscalls that the vDSO falls back to are working")
    if needed & {each.syscall for each in refusals}:
        return DoctorFinding("clock-fallback", PROBLEM, f"clock reads fail, as {describe(refusals)}", _remedy(refusals))
    effect = "calls that stay in the vDSO still work, but they will need the syscall if the clocksource becomes slow"
    if any(each.syscall.startswith("clock_") for each in refusals):
        effect += "; a CPU-time clock always needs the syscall"
    return DoctorFinding("clock-fallback", WARNING, describe(refusals), _remedy(refusals), (effect,))


def check_32_bit(abi: str) -> list[DoctorFinding]:
    try:
        machine_vdso(abi)
    except No32BitPrograms as error:
        remedy = None if user_mode_emulator() else error.remedy
        return [DoctorFinding("vdso32", OK, f"no 32-bit vDSO to check: {error.message}", remedy)]
    except NoVdso as error:
        evidence = (describe(refusals),) if (refusals := refused_syscalls(abi)) else ()
        message = f"{error.message}, so 32-bit programs read clocks by syscall"
        return [DoctorFinding("vdso32", WARNING, message, error.remedy, evidence)]
    if refusals := refused_syscalls(abi):
        message = f"32-bit programs have a vDSO, but {describe(refusals)}"
        return [DoctorFinding("vdso32", WARNING, message, _remedy(refusals))]
    return [DoctorFinding("vdso32", OK, "32-bit programs have a vDSO too, and its fallbacks work")]
