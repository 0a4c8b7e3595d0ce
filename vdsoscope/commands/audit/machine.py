"""What strace will miss on this machine, each mechanism found by trying it."""

from dataclasses import dataclass, field

from vdsoscope.calls import VSYSCALLS
from vdsoscope.commands.verify.report import KERNEL, USER_SPACE, verify
from vdsoscope.host.helpers import KILLED_BY_FILTER, NATIVE_ABI, try_mechanism

_INSTRUCTIONS = {"x86_64": ("rdtsc", "rdtscp", "rdpid", "rdrand", "rdseed"), "aarch64": ("cntvct", "rndr")}


@dataclass(frozen=True)
class Channel:
    """One way to the time or to the kernel: a vDSO call, an instruction, io_uring or the like."""

    kind: str
    name: str
    clock: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class MachineAudit:
    """What strace and seccomp will miss on this machine, and what they will see."""

    mode: str
    clocksource: str | None
    witness: str
    hidden: tuple[Channel, ...]
    visible: tuple[Channel, ...]
    unavailable: tuple[Channel, ...]  # tried, and does not work here
    not_checked: tuple[Channel, ...]
    unused_clocks: frozenset[str] = field(default=frozenset(), repr=False)  # invalid or disabled ids that were tried


def _why_unavailable(failure: str) -> str:
    if failure == KILLED_BY_FILTER:
        return "a seccomp filter kills the process for it (SIGSYS)"
    return f"trying it gave {failure}"


def audit_machine() -> MachineAudit:
    """What strace and seccomp will miss here, and what they will see."""
    proof = verify()
    hidden: list[Channel] = []
    visible: list[Channel] = []
    unavailable: list[Channel] = []
    not_checked: list[Channel] = []
    for call in proof.calls:
        group = {USER_SPACE: hidden, KERNEL: visible}.get(call.verdict, not_checked)
        group.append(Channel("vdso", call.function, call.clock, call.reason))
    trials: list[tuple[str, tuple[str, ...], str]] = [
        ("io_uring", ("io_uring",), "the queued operations, such as reads, opens and connects"),
        ("rseq", ("rseq",), "sched_getcpu, which reads the CPU number from memory"),
    ]
    if NATIVE_ABI == "x86_64":
        trials.insert(0, ("vsyscall", VSYSCALLS, "these enter the kernel through a page fault"))
    for kind, names, how in trials:
        if failure := try_mechanism(kind):
            unavailable.append(Channel(kind, kind, None, _why_unavailable(failure)))
        else:
            hidden += [Channel(kind, name, None, how) for name in names]
    for name in _INSTRUCTIONS[NATIVE_ABI]:
        failure = try_mechanism(name)
        (unavailable if failure else hidden).append(
            Channel("instruction", name, None, failure and _why_unavailable(failure))
        )
    groups = tuple(hidden), tuple(visible), tuple(unavailable), tuple(not_checked)
    return MachineAudit("machine", proof.clocksource, proof.witness, *groups, proof.unused_clocks)
