"""The names of what the tracer can see: functions, clocks, errors, syscalls and io_uring's operations."""

import errno

from vdsoscope.arch.base import syscall_names
from vdsoscope.calls import FUNCTIONS
from vdsoscope.host.helpers import NATIVE_ABI

FUNCTION_NAMES = tuple(FUNCTIONS)
SYSCALL_TABLES = ("x86_64", "i386") if NATIVE_ABI == "x86_64" else ("arm64", "arm")  # native, then 32-bit
_RESTARTS = {512: "ERESTARTSYS", 513: "ERESTARTNOINTR", 514: "ERESTARTNOHAND", 516: "ERESTART_RESTARTBLOCK"}
_OPCODE_NAMES = """nop readv writev fsync read_fixed write_fixed poll_add poll_remove sync_file_range sendmsg recvmsg
timeout timeout_remove accept async_cancel link_timeout connect fallocate openat close files_update statx read write
fadvise madvise send recv openat2 epoll_ctl splice provide_buffers remove_buffers tee shutdown renameat unlinkat
mkdirat symlinkat linkat msg_ring fsetxattr setxattr fgetxattr getxattr socket uring_cmd send_zc sendmsg_zc
read_multishot waitid futex_wait futex_wake futex_waitv fixed_fd_install ftruncate bind listen recv_zc epoll_wait
readv_fixed writev_fixed pipe nop128 uring_cmd128"""
OPCODES = dict(enumerate(_OPCODE_NAMES.split()))
UNKNOWN_OPERATION = "unknown"
ERRORS = {**errno.errorcode, **_RESTARTS}


def every_name(with_syscalls: bool) -> list[str]:
    if not with_syscalls:
        return list(FUNCTIONS)
    syscalls = (name for table in SYSCALL_TABLES for name in syscall_names(table).values())
    return list(dict.fromkeys([*FUNCTIONS, *syscalls, *OPCODES.values(), UNKNOWN_OPERATION]))
