"""Which calls are timed by which mechanism."""

from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.calls import CLOCKS, FUNCTIONS, VSYSCALLS, clock_name, spell
from vdsoscope.host.helpers import NATIVE_ABI

# The loop that each uses, and what its child puts itself under first.
MECHANISMS: dict[str, tuple[str, str | None]] = {
    "function-call": ("nothing", None),
    "vdso": ("vdso", None),
    "libc": ("libc", None),
    "syscall": ("syscall", None),
    "int80": ("syscall", None),
    "sysenter": ("sysenter", None),
    "kernel-vsyscall": ("kernel_vsyscall", None),
    "vsyscall": ("vsyscall", None),
    "sud-allow": ("syscall", "sud"),
    "sud-trap": ("trap", "sud"),
    "seccomp": ("syscall", "filter"),
    "ptrace": ("syscall", "ptrace"),
    "io_uring": ("uring", None),
}
I386_ONLY = ("int80", "sysenter", "kernel-vsyscall")
OVER_A_SYSCALL = ("sud-allow", "sud-trap", "seccomp", "ptrace")
COMMON = "gettimeofday"  # nearly every mechanism has it


class Case(NamedTuple):
    mechanism: str
    function: str
    clock: int | None = None
    abi: str = NATIVE_ABI
    batch: int = 1

    @property
    def call(self) -> str:
        return spell(self.function, None if self.clock is None else clock_name(self.clock))


def cases() -> Iterator[Case]:
    yield Case("function-call", "empty")
    functions = [name for name in FUNCTIONS if not name.endswith("64")]
    for mechanism in ("vdso", "libc", "syscall"):
        for name in functions:
            yield from (Case(mechanism, name, clock) for clock in (CLOCKS if FUNCTIONS[name].takes_clock else [None]))
    yield Case("syscall", "getpid")
    yield from (Case(mechanism, COMMON, abi="i386") for mechanism in (*I386_ONLY, "vdso"))
    yield from (Case("vdso", name, 1, "i386") for name in ("clock_gettime", "clock_gettime64"))
    yield from (Case("vsyscall", name, abi="x86_64") for name in VSYSCALLS)
    yield from (Case(mechanism, COMMON) for mechanism in OVER_A_SYSCALL)
    yield from (Case("io_uring", "nop", batch=batch) for batch in (1, 8, 64))
