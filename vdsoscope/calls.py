"""What each vDSO function and clock is. Every command reads this table, and the build gives it to the C."""

from typing import NamedTuple

from vdsoscope.errors import InputError
from vdsoscope.values import suggest


class Function(NamedTuple):
    name: str
    arguments: tuple[str, ...]  # "timespec64" is 64 bits wide on a 32-bit ABI too
    syscall: str
    result: str = "int"  # or "long"

    @property
    def takes_clock(self) -> bool:
        return self.arguments[0] == "clock"


FUNCTIONS = {
    function.name: function
    for function in (
        Function("clock_gettime", ("clock", "timespec"), "clock_gettime"),
        Function("clock_gettime64", ("clock", "timespec64"), "clock_gettime64"),
        Function("clock_getres", ("clock", "timespec"), "clock_getres"),
        Function("clock_getres_time64", ("clock", "timespec64"), "clock_getres_time64"),
        Function("gettimeofday", ("timeval", "timezone"), "gettimeofday"),
        Function("time", ("time",), "time", "long"),
        Function("getcpu", ("cpu", "node", "unused"), "getcpu"),
        Function("getrandom", ("buffer", "length", "flags", "state", "state_length"), "getrandom", "long"),
    )
}
CLOCK_FUNCTIONS = tuple(
    name for name, function in FUNCTIONS.items() if function.arguments[0] in ("clock", "timeval", "time")
)

VSYSCALL_PAGE = 0xFFFFFFFFFF600000
VSYSCALLS = ("gettimeofday", "time", "getcpu")  # in the page's order, 1024 bytes apart

_LEFT_ALONE = {
    "sigreturn": "a signal trampoline, which only a signal handler returns to",
    "sigtramp": "a signal trampoline, which only a signal handler returns to",
    "vsyscall": "the entry point for every 32-bit syscall",
    "sgx_enter": "enters an SGX enclave, and needs the kernel to find it at its own address",
    "futex_robust": "unlocks a robust futex, and needs the kernel to find it at its own address",
}
UNKNOWN_EXPORT = "unknown to this version of vdsoscope, so its arguments are unknown too"


def why_left_alone(name: str) -> str:
    """Why an export that is not in FUNCTIONS is neither called nor hooked."""
    for part, reason in _LEFT_ALONE.items():
        if part in name:
            return reason
    return UNKNOWN_EXPORT


def is_left_alone(name: str) -> bool:
    """Whether it is a known export that programs do not call as a function, such as a signal trampoline."""
    return name not in FUNCTIONS and why_left_alone(name) != UNKNOWN_EXPORT


def short_name(symbol: str) -> str:
    for prefix in ("__vdso_", "__kernel_compat_", "__kernel_"):
        if symbol.startswith(prefix):
            return symbol.removeprefix(prefix)
    return symbol


CLOCKS = {
    0: "CLOCK_REALTIME",
    1: "CLOCK_MONOTONIC",
    2: "CLOCK_PROCESS_CPUTIME_ID",
    3: "CLOCK_THREAD_CPUTIME_ID",
    4: "CLOCK_MONOTONIC_RAW",
    5: "CLOCK_REALTIME_COARSE",
    6: "CLOCK_MONOTONIC_COARSE",
    7: "CLOCK_BOOTTIME",
    8: "CLOCK_REALTIME_ALARM",
    9: "CLOCK_BOOTTIME_ALARM",
    11: "CLOCK_TAI",
}
FINE_CLOCKS = (0, 1, 4, 7, 11)  # the ones that need the CPU's counter
COARSE_CLOCKS = (5, 6)
AUXILIARY_CLOCKS = range(16, 24)


def clock_name(clock: int) -> str:
    return CLOCKS.get(clock, str(clock))


def parse_clock(text: str) -> int:
    wanted = "CLOCK_" + text.strip().upper().removeprefix("CLOCK_")
    for clock, name in CLOCKS.items():
        if name == wanted:
            return clock
    try:
        clock = int(text, 16 if "x" in text.lower() else 10)
    except ValueError:
        raise InputError(f"there is no clock '{text}'", suggest(wanted, list(CLOCKS.values()))) from None
    if not -(2**31) <= clock < 2**31:
        raise InputError(f"clock id {text} is out of range", "A clock id is a signed 32-bit number.")
    return clock


def spell(function: str, clock: str | None) -> str:
    return f"{function}:{clock}" if clock else function


def parse_call(text: str, known: list[str]) -> tuple[str, int | None]:
    """Read FUNCTION[:CLOCK], where the function's short name must be in `known`."""
    symbol, colon, clock = text.strip().partition(":")
    name = short_name(symbol)
    if name not in known:
        raise InputError(f"there is no function '{symbol}'", suggest(name, known))
    if not colon:
        return name, None
    if name not in FUNCTIONS or not FUNCTIONS[name].takes_clock:
        raise InputError(f"{name} takes no clock", f"Write just '{name}'.")
    return name, parse_clock(clock)
