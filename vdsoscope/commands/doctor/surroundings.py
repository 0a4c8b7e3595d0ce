"""The settings and sandboxes that change what a kernel entry costs, or what vdsoscope can do."""

import os
import time
from collections.abc import Iterator, Sequence

from vdsoscope.commands.doctor.finding import OK, OUTSIDE, PROBLEM, WARNING, DoctorFinding, with_privilege
from vdsoscope.commands.trace.api import trace
from vdsoscope.errors import VdsoscopeError
from vdsoscope.gates import Gap
from vdsoscope.host.helpers import KILLED_BY_FILTER, NATIVE_ABI, helper, is_filtered
from vdsoscope.host.live import NoVdso
from vdsoscope.host.machine import hypervisor, is_gvisor, user_mode_emulator
from vdsoscope.host.mitigations import mitigations, pti, vulnerabilities
from vdsoscope.host.process import can_trace_any, in_container, read_text, yama_scope

_INITIAL_TIME_NAMESPACE = "time:[4026531834]"


def without_counter() -> Iterator[DoctorFinding]:
    remedy = "Remove the prctl(PR_SET_TSC, PR_TSC_SIGSEGV) from whatever started this, or run outside it."
    message = "reading the CPU's counter is forbidden here (PR_SET_TSC), and ends in SIGSEGV"
    effect = "the vDSO reads the counter to get the time, and glibc's loader reads it when a program starts"
    yield DoctorFinding("counter", PROBLEM, message, remedy, (effect,))
    yield DoctorFinding("clock-speed", WARNING, "the clocks were not measured, as the counter is forbidden", OUTSIDE)
    yield DoctorFinding("trace", WARNING, "trace will not work: the counter is forbidden", OUTSIDE)


def check_vsyscall(mode: str) -> Iterator[DoctorFinding]:
    if mode == "emulate":
        message = "vsyscall=emulate: the legacy vsyscall page is readable at a fixed address, which helps exploits"
        yield DoctorFinding(
            "vsyscall", WARNING, message, "Boot with vsyscall=xonly, or vsyscall=none if no old binary calls that page."
        )
    elif mode == "xonly":
        yield DoctorFinding(
            "vsyscall",
            OK,
            "vsyscall=xonly: old binaries can call the legacy vsyscall page, but each call traps into the kernel",
        )
    elif NATIVE_ABI == "x86_64":
        yield DoctorFinding(
            "vsyscall",
            OK,
            "vsyscall=none: old binaries that call the legacy vsyscall page will crash",
            "To run one, boot with vsyscall=xonly.",
        )


def check_time_namespace() -> Iterator[DoctorFinding]:
    offsets = read_text("/proc/self/timens_offsets")
    if offsets is None or os.readlink("/proc/self/ns/time_for_children") == _INITIAL_TIME_NAMESPACE:
        return
    rows = [line.split() for line in offsets.split("\n")]
    shifted = ", ".join(f"{name} by {int(s) + int(ns) / 1e9:+,.3f} s" for name, s, ns in rows if int(s) or int(ns))
    remedy = "Do not compare these clocks with those of processes outside it." if shifted else None
    yield DoctorFinding(
        "time-namespace", WARNING if shifted else OK, f"a time namespace shifts {shifted or 'no clock'}", remedy
    )


def check_mitigations() -> Iterator[DoctorFinding]:
    found = mitigations()
    evidence = tuple(f"{each.name} {each.effect}" for each in found if each.name != "PTI")
    if pti():
        remedy = "Make fewer syscalls. Boot with pti=off (kpti=0 on arm64) only if the CPU is not affected by Meltdown."
        yield DoctorFinding(
            "pti", WARNING, "PTI is on: every kernel entry switches page tables twice", remedy, (found[0].evidence,)
        )
    elif pti() is None:
        remedy = f"Run {with_privilege('CAP_SYSLOG')}, so that the kernel's log can be read."
        if is_gvisor() or NATIVE_ABI == "x86_64":
            remedy = OUTSIDE
        yield DoctorFinding("pti", WARNING, "could not determine whether PTI is on", remedy)
    if not vulnerabilities():
        message = "the active CPU mitigations are not known, because sysfs does not list them here"
        yield DoctorFinding("mitigations", WARNING, message, "Run doctor on the host, with the real /sys mounted.")
        return
    names = ", ".join(each.name for each in found) or "none that the kernel reports"
    yield DoctorFinding("mitigations", OK, f"CPU mitigations that slow down syscalls: {names}", None, evidence)


def check_sandbox() -> Iterator[DoctorFinding]:
    if emulator := user_mode_emulator():
        message = f"running under {emulator}, which handles clock reads and syscalls itself, whatever sysfs shows"
        yield DoctorFinding("emulator", WARNING, message, "Run doctor directly on the machine.")
    elif "emulated" in (hypervisor() or ""):
        yield DoctorFinding(
            "emulator",
            WARNING,
            "the CPU is emulated, so timings do not reflect real hardware",
            "Measure under KVM, or on hardware.",
        )
    walls = ["in a container"] * in_container() + ["under a seccomp filter"] * is_filtered()
    if walls:
        whose = "" if emulator else ", so only the host can change the clocksource"
        yield DoctorFinding("sandbox", OK, f"running {' and '.join(walls)}{whose}")


def _not_hooked(reason: str, gaps: Sequence[Gap], no_vdso: NoVdso | None) -> DoctorFinding:
    """trace knows the cause and its remedy, except why there is no vDSO."""
    from vdsoscope._native.protocol import Problem
    from vdsoscope.commands.trace.problems import PROBLEMS

    if no_vdso and reason == PROBLEMS[Problem.NO_VDSO].reason:
        remedy = f"{no_vdso.remedy} Until then, strace shows every clock read."
        return DoctorFinding("trace", WARNING, "trace has nothing to hook, as programs get no vDSO", remedy)
    gap = next((gap for gap in gaps if reason.startswith(gap.reason)), Gap("", reason, OUTSIDE))
    remedy = gap.remedy.replace("with sudo", with_privilege("CAP_SYS_PTRACE"))
    return DoctorFinding("trace", WARNING, f"trace will not work: a test program was {gap.reason}", remedy)


def check_trace(no_vdso: NoVdso | None) -> Iterator[DoctorFinding]:
    """By tracing a helper."""
    try:
        time.monotonic()
    except OSError as error:
        yield DoctorFinding("trace", WARNING, f"trace will not work: clock reads fail ({error.strerror})", OUTSIDE)
        return
    try:
        report = trace([helper(f"probe-{NATIVE_ABI}"), "try", "rseq"])
    except VdsoscopeError as error:
        cause, advice = error.message, error.remedy
        if KILLED_BY_FILTER in cause:
            cause, advice = "a seccomp filter killed the tracer", "Run trace outside the sandbox."
        yield DoctorFinding("trace", WARNING, f"trace will not work: {cause}", advice)
        return
    if problem := next((each for each in report.not_watched if each.pid), None):
        yield _not_hooked(problem.reason, report.gaps, no_vdso)
    elif is_gvisor():
        remedy = "Start the program under trace."
        yield DoctorFinding("trace", OK, "trace can start a program, but under gVisor it cannot attach to one", remedy)
    elif yama_scope() and not can_trace_any():
        privileged = with_privilege("CAP_SYS_PTRACE")
        remedy = f"To attach, run {privileged}, or have an administrator set kernel.yama.ptrace_scope=0."
        yield DoctorFinding(
            "trace", OK, "trace can start a program, but Yama does not let this user attach to one", remedy
        )
    else:
        yield DoctorFinding("trace", OK, "this user can run trace")
