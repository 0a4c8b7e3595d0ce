"""Which denied syscalls io_uring can do in their place. Seccomp never sees a ring's operations."""

from collections.abc import Sequence

from vdsoscope.commands.audit.seccomp.filters import Abi, Filter, is_denied, may_allow
from vdsoscope.commands.audit.seccomp.results import RingBypass

# An operation, the first Linux to have it, and the syscalls whose work it does.
_OPERATIONS = (
    ("readv", "5.1", "readv preadv preadv2"),
    ("writev", "5.1", "writev pwritev pwritev2"),
    ("fsync", "5.1", "fsync fdatasync"),
    ("poll_add", "5.1", "poll ppoll select pselect6 _newselect ppoll_time64 pselect6_time64"),
    ("sync_file_range", "5.2", "sync_file_range"),
    ("sendmsg", "5.3", "sendmsg sendmmsg sendto send"),
    ("recvmsg", "5.3", "recvmsg recvmmsg recvfrom recv recvmmsg_time64"),
    ("timeout", "5.4", "nanosleep clock_nanosleep clock_nanosleep_time64"),
    ("accept", "5.5", "accept accept4"),
    ("connect", "5.5", "connect"),
    ("fallocate", "5.6", "fallocate"),
    ("openat", "5.6", "open openat creat"),
    ("openat2", "5.6", "openat2"),
    ("close", "5.6", "close"),
    ("statx", "5.6", "statx stat lstat fstat newfstatat stat64 lstat64 fstat64 fstatat64"),
    ("read", "5.6", "read pread64"),
    ("write", "5.6", "write pwrite64"),
    ("fadvise", "5.6", "fadvise64 fadvise64_64"),
    ("madvise", "5.6", "madvise"),
    ("epoll_ctl", "5.6", "epoll_ctl"),
    ("splice", "5.7", "splice"),
    ("tee", "5.8", "tee"),
    ("shutdown", "5.11", "shutdown"),
    ("renameat", "5.11", "rename renameat renameat2"),
    ("unlinkat", "5.11", "unlink unlinkat rmdir"),
    ("mkdirat", "5.15", "mkdir mkdirat"),
    ("symlinkat", "5.15", "symlink symlinkat"),
    ("linkat", "5.15", "link linkat"),
    ("setxattr", "5.19", "setxattr"),
    ("fsetxattr", "5.19", "fsetxattr"),
    ("getxattr", "5.19", "getxattr"),
    ("fgetxattr", "5.19", "fgetxattr"),
    ("socket", "5.19", "socket"),
    ("uring_cmd", "6.7", "getsockopt setsockopt"),
    ("waitid", "6.7", "waitid wait4 waitpid"),
    ("futex_wait", "6.7", "futex futex_wait futex_time64"),
    ("futex_wake", "6.7", "futex_wake"),
    ("futex_waitv", "6.7", "futex_waitv"),
    ("ftruncate", "6.9", "ftruncate ftruncate64"),
    ("bind", "6.11", "bind"),
    ("listen", "6.11", "listen"),
    ("epoll_wait", "6.15", "epoll_wait epoll_pwait epoll_pwait2"),
    ("pipe", "6.16", "pipe pipe2"),
    ("uring_cmd", "6.19", "getsockname getpeername"),
)
BYPASSES = {
    syscall: RingBypass(syscall, operation, since)
    for operation, since, syscalls in _OPERATIONS
    for syscall in syscalls.split()
}


def abis_that_make_rings(filter: Filter, abis: Sequence[Abi]) -> list[Abi]:
    """io_uring_enter is not needed: with IORING_SETUP_SQPOLL a kernel thread takes the requests."""
    return [abi for abi in abis if any(map(may_allow, filter.outcomes(abi, "io_uring_setup")))]


def bypasses(filter: Filter, *abis: Abi) -> tuple[RingBypass, ...]:
    """For the syscalls that are denied in any of these ABIs."""
    return tuple(
        bypass
        for syscall, bypass in sorted(BYPASSES.items())
        if any(syscall in abi.numbers and is_denied(filter.outcomes(abi, syscall)) for abi in abis)
    )
