"""What every source becomes: a filter, which says what the kernel can do with a syscall."""

import errno
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from vdsoscope.arch.base import syscall_numbers

# A filter's return value: an action in the upper half, and its data in the lower.
KILL_PROCESS = 0x80000000
KILL_THREAD = 0x00000000
TRAP = 0x00030000
ERRNO = 0x00050000
NOTIFY = 0x7FC00000
TRACE = 0x7FF00000
LOG = 0x7FFC0000
ALLOW = 0x7FFF0000
COMPUTED = -1  # ours: a program returns a value that it works out from what we do not know
ACTION_MASK = 0xFFFF0000
DATA_MASK = 0xFFFF
LARGEST_ERRNO = 4095
_NAMES = {
    KILL_THREAD: "kill-thread",
    TRAP: "trap",
    NOTIFY: "notify",
    TRACE: "trace",
    LOG: "log",
    ALLOW: "allow",
}

Outcomes = frozenset[int]  # each value that a filter may return for one call


class Abi(NamedTuple):
    name: str
    table: str  # in the system-calls package
    audit_arch: int  # as a BPF program sees it
    in_profile: str  # as `architectures` spells it
    in_go: str  # as `includes.arches` spells it
    bits: int

    @property
    def numbers(self) -> dict[str, int]:
        return syscall_numbers(self.table)


# Each machine's own ABI, then its 32-bit one.
FAMILIES = {
    "x86_64": (
        Abi("x86_64", "x86_64", 0xC000003E, "SCMP_ARCH_X86_64", "amd64", 64),
        Abi("i386", "i386", 0x40000003, "SCMP_ARCH_X86", "x86", 32),
    ),
    "aarch64": (
        Abi("aarch64", "arm64", 0xC00000B7, "SCMP_ARCH_AARCH64", "arm64", 64),
        Abi("arm", "arm", 0x40000028, "SCMP_ARCH_ARM", "arm", 32),
    ),
}
# x32 shares x86-64's audit_arch, and its numbers have bit 30 set. Any x86-64 program can use them.
X32 = Abi("x32", "x32", 0xC000003E, "SCMP_ARCH_X32", "x32", 32)


def every_abi(family: Sequence[Abi]) -> tuple[Abi, ...]:
    """All that a kernel of this family may take syscalls in, its own first."""
    return (*family, X32) if family[0].audit_arch == X32.audit_arch else tuple(family)


class Filter(Protocol):
    def outcomes(self, abi: Abi, syscall: str, first_argument: int | None = None) -> Outcomes:
        """An argument that is not given may have any value."""


class Strict:
    """SECCOMP_MODE_STRICT."""

    def outcomes(self, abi: Abi, syscall: str, first_argument: int | None = None) -> Outcomes:
        if syscall in ("read", "write", "exit", "sigreturn", "rt_sigreturn"):
            return frozenset([ALLOW])
        return frozenset([KILL_THREAD])


def allows(value: int) -> bool:
    return value & ACTION_MASK in (ALLOW, LOG)


def may_allow(value: int) -> bool:
    """A supervisor or a tracer can let the call go on."""
    return allows(value) or value == COMPUTED or value & ACTION_MASK in (NOTIFY, TRACE)


def is_denied(outcomes: Outcomes) -> bool:
    """At least sometimes."""
    return not all(map(allows, outcomes))


def spell(value: int) -> str:
    if value == COMPUTED:
        return "computed"
    if value & ACTION_MASK == ERRNO:
        number = min(value & DATA_MASK, LARGEST_ERRNO)
        return errno.errorcode.get(number, f"errno {number}")
    return _NAMES.get(value & ACTION_MASK, "kill-process")  # the kernel kills for an action that it does not know


def spell_denials(outcomes: Iterable[int]) -> tuple[str, ...]:
    return tuple(sorted({spell(value) for value in outcomes if not allows(value)}))
