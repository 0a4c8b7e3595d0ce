"""The settings and sandboxes that change what a kernel entry costs, or what vdsoscope can do."""

import os
from collections.abc import Iterator

from vdsoscope.commands.doctor.finding import OK, WARNING, DoctorFinding
from vdsoscope.commands.trace.api import trace
from vdsoscope.errors import UnavailableError, VdsoscopeError
from vdsoscope.host.helpers import LIVE_ABIS, NATIVE_ABI, helper
from vdsoscope.host.live import NoVdso, machine_vdso
from vdsoscope.host.machine import hypervisor, user_mode_emulator
from vdsoscope.host.mitigations import mitigations, pti
from vdsoscope.host.process import can_trace_any, in_container, read_text, status_of, yama_scope

_INITIAL_TIME_NAMESPACE = "time:[4026531834]"


def check_32_bit() -> Iterator[DoctorFinding]:
    for abi in LIVE_ABIS[1:]:
        try:
            machine_vdso(abi)
        except NoVdso as error:
            yield DoctorFinding(
                "vdso32", WARNING, f"{error.message}, so 32-bit programs read clocks by syscall", error.remedy
            )
        except UnavailableError as error:
            yield DoctorFinding("vdso32", OK, f"no 32-bit vDSO to check: {error.message}", error.remedy)
        else:
            yield DoctorFinding("vdso32", OK, "32-bit programs have a vDSO too")


def check_vsyscall(mode: str) -> Iterator[DoctorFinding]:
    if mode == "emulate":
        message = (
            "vsyscall=emulate: binaries from before glibc 2.14 run, slowly, "
            "and exploits get a readable page at a fixed address"
        )
        yield DoctorFinding(
            "vsyscall", WARNING, message, "Boot with vsyscall=xonly, or vsyscall=none if you have no such binaries."
        )
    elif mode == "xonly":
        yield DoctorFinding(
            "vsyscall", OK, "vsyscall=xonly: binaries from before glibc 2.14 run, by a page fault a call"
        )
    elif NATIVE_ABI == "x86_64":
        yield DoctorFinding(
            "vsyscall",
            OK,
            "vsyscall=none: binaries from before glibc 2.14 crash",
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
        yield DoctorFinding(
            "pti", OK, "whether PTI is on could not be told", "Run with sudo, so that the kernel's log can be read."
        )
    names = ", ".join(each.name for each in found) or "none that the kernel reports"
    yield DoctorFinding("mitigations", OK, f"kernel entries pay for: {names}", None, evidence)


def check_sandbox() -> Iterator[DoctorFinding]:
    if emulator := user_mode_emulator():
        message = (
            f"this is {emulator}, not the machine: sysfs may show the host's clocksource, which is not what is used"
        )
        yield DoctorFinding("emulator", WARNING, message, "Run doctor directly on the machine.")
    elif "emulated" in (hypervisor() or ""):
        yield DoctorFinding(
            "emulator",
            WARNING,
            "the CPU is emulated, so costs say nothing of real ones",
            "Measure under KVM, or on hardware.",
        )
    walls = ["in a container"] * in_container() + ["under a seccomp filter"] * (
        status_of("self").get("Seccomp", "0") != "0"
    )
    if walls:
        yield DoctorFinding("sandbox", OK, f"running {' and '.join(walls)}; clocks are the host's")


def check_trace() -> Iterator[DoctorFinding]:
    """By tracing a helper."""
    try:
        report = trace([helper(f"probe-{NATIVE_ABI}"), "try", "rseq"])
    except VdsoscopeError as error:
        yield DoctorFinding("trace", WARNING, f"trace will not work: {error.message}", error.remedy)
        return
    if problem := next((each for each in report.not_watched if each.pid), None):
        yield DoctorFinding(
            "trace",
            WARNING,
            f"trace will not work: a trial program was {problem.reason}",
            "Try with sudo, outside any sandbox.",
        )
    elif yama_scope() and not can_trace_any():
        remedy = "To attach, run with sudo, or have an administrator set kernel.yama.ptrace_scope=0."
        yield DoctorFinding("trace", OK, "trace can run commands, but Yama forbids this user to attach", remedy)
    else:
        yield DoctorFinding("trace", OK, "trace works for this user")
