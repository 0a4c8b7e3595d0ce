"""The names that the native tracer writes into the log, and the numbers in which it reports."""

import errno
from collections.abc import Mapping

from vdsoscope.arch.base import syscall_names
from vdsoscope.calls import CLOCKS, FUNCTIONS, clock_name
from vdsoscope.host.helpers import NATIVE_ABI

FUNCTION_NAMES = tuple(FUNCTIONS)
_KINDS = ("vdso", "syscall", "syscall", "vsyscall", "io_uring")
_SYSCALL, _URING = 2, 4  # the second kind is a syscall in the place of a hidden vDSO's function
_SYSCALL_TABLES = ("x86_64", "i386") if NATIVE_ABI == "x86_64" else ("arm64", "arm")
_NO_CLOCK = 1 << 32
_RESTARTS = {512: "ERESTARTSYS", 513: "ERESTARTNOINTR", 514: "ERESTARTNOHAND", 516: "ERESTART_RESTARTBLOCK"}
_OPCODE_NAMES = """nop readv writev fsync read_fixed write_fixed poll_add poll_remove sync_file_range sendmsg recvmsg
timeout timeout_remove accept async_cancel link_timeout connect fallocate openat close files_update statx read write
fadvise madvise send recv openat2 epoll_ctl splice provide_buffers remove_buffers tee shutdown renameat unlinkat
mkdirat symlinkat linkat msg_ring fsetxattr setxattr fgetxattr getxattr socket uring_cmd send_zc sendmsg_zc
read_multishot waitid futex_wait futex_wake futex_waitv fixed_fd_install ftruncate bind listen recv_zc epoll_wait
readv_fixed writev_fixed pipe nop128 uring_cmd128"""
_OPCODES = {**dict(enumerate(_OPCODE_NAMES.split())), 1023: "unknown"}


def every_name(with_syscalls: bool) -> list[str]:
    others = [*map(syscall_names, _SYSCALL_TABLES), _OPCODES] if with_syscalls else []
    return list(dict.fromkeys([*FUNCTIONS, *(name for table in others for name in table.values())]))


def name_tables(wanted: set[str], with_syscalls: bool) -> bytes:
    """Lines of table, index, whether the filter lets it pass, the function that it stands for, and name."""
    tables: list[Mapping[int, str]] = [
        dict(enumerate(FUNCTION_NAMES)),
        CLOCKS,
        {**errno.errorcode, **_RESTARTS},
        _OPCODES,
    ]
    tables += map(syscall_names, _SYSCALL_TABLES) if with_syscalls else ()
    functions = {function.syscall: n for n, function in enumerate(FUNCTIONS.values())}
    return "\n".join(
        f"{table} {index} {name in wanted:d} {functions.get(name, 255)} {name}"
        for table, names in enumerate(tables)
        for index, name in names.items()
    ).encode()


def call_name(kind: int, function: int, clock: int) -> tuple[str, str, str | None]:
    """The kind, function and clock of a count. A syscall's "clock" is its ABI."""
    if kind == _SYSCALL:
        return _KINDS[kind], syscall_names(_SYSCALL_TABLES[clock]).get(function, f"syscall_{function}"), None
    if kind == _URING:
        return _KINDS[kind], _OPCODES.get(function, f"op_{function}"), None
    return _KINDS[kind], FUNCTION_NAMES[function], None if clock == _NO_CLOCK else clock_name(clock)
