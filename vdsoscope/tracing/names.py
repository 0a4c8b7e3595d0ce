"""The names that the native tracer writes into the log, and the numbers in which it reports."""

import errno

from vdsoscope.arch.base import syscall_names
from vdsoscope.calls import CLOCKS, FUNCTIONS, clock_name
from vdsoscope.host.helpers import NATIVE_ABI
from vdsoscope.tracing.request import Request

FUNCTION_NAMES = tuple(FUNCTIONS)
KINDS = ("vdso", "syscall", "syscall", "vsyscall", "io_uring")
VDSO, HIDDEN, SYSCALL, VSYSCALL, URING = range(5)
SYSCALL_TABLES = ("x86_64", "i386") if NATIVE_ABI == "x86_64" else ("arm64", "arm")
_NO_CLOCK = 1 << 32
_RESTARTS = {512: "ERESTARTSYS", 513: "ERESTARTNOINTR", 514: "ERESTARTNOHAND", 516: "ERESTART_RESTARTBLOCK"}


def name_tables(request: Request) -> bytes:
    """Lines of table, index, whether the filter lets it pass, the function that it stands for, and name."""
    tables = [dict(enumerate(FUNCTION_NAMES)), CLOCKS, {**errno.errorcode, **_RESTARTS}, {}]
    if request.no_vdso:
        tables += map(syscall_names, SYSCALL_TABLES)
    wanted = request.wanted()
    functions = {function.syscall: n for n, function in enumerate(FUNCTIONS.values())}
    return "\n".join(
        f"{table} {index} {name in wanted:d} {functions.get(name, 255)} {name}"
        for table, names in enumerate(tables)
        for index, name in names.items()
    ).encode()


def call_name(kind: int, function: int, clock: int) -> tuple[str, str, str | None]:
    """The kind, function and clock of a count."""
    return KINDS[kind], FUNCTION_NAMES[function], None if clock == _NO_CLOCK else clock_name(clock)
