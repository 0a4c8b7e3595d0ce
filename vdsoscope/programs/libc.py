"""Which syscalls and library functions stand for what."""

from typing import NamedTuple

CLOCK_SYSCALLS = (
    "clock_gettime",
    "clock_gettime64",
    "clock_getres",
    "clock_getres_time64",
    "gettimeofday",
    "time",
    "getcpu",
)


# libc's functions that the vDSO can serve, and the function that each stands for. libc_routes.py says if it does.
LIBC_FUNCTIONS = {
    **dict.fromkeys(
        ("clock_gettime", "__clock_gettime", "__clock_gettime64", "timespec_get", "__timespec_get64", "ftime"),
        "clock_gettime",
    ),
    **dict.fromkeys(("clock_getres", "__clock_getres64", "__clock_getres_time64", "timespec_getres"), "clock_getres"),
    **dict.fromkeys(("gettimeofday", "__gettimeofday", "__gettimeofday64", "__gettimeofday_time64"), "gettimeofday"),
    **dict.fromkeys(("time", "__time64"), "time"),
    **dict.fromkeys(("getcpu", "sched_getcpu"), "getcpu"),
    "getrandom": "getrandom",
}


class SideEffect(NamedTuple):
    """Library functions that read a clock along the way, and the one that they call for it in each libc."""

    callers: str
    old_glibc: str | None  # before 2.31, which moved them all to clock_gettime
    glibc: str | None
    musl: str | None
    markers: tuple[bytes, ...] = ()  # a static program has one of these strings if they were linked in


_LETTERS_OF_TEMPORARY_NAMES = b"\0abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789\0"  # glibc's
_GETTIME = "clock_gettime"
SIDE_EFFECTS = (
    SideEffect("clock", _GETTIME, _GETTIME, _GETTIME),
    SideEffect(
        "mkstemp mkstemp64 mkostemp mkostemp64 mkstemps mkstemps64 mkostemps mkostemps64 mkdtemp mktemp "
        "tmpnam tmpnam_r tempnam sem_open",
        "gettimeofday",
        _GETTIME,
        _GETTIME,
        (b"\0XXXXXX\0", _LETTERS_OF_TEMPORARY_NAMES),
    ),
    SideEffect("tmpfile tmpfile64", None, None, _GETTIME),  # glibc's needs no name: it has O_TMPFILE
    SideEffect("syslog vsyslog __syslog_chk __vsyslog_chk", "time", _GETTIME, _GETTIME, (b"/dev/log\0",)),
    SideEffect(
        "getaddrinfo getnameinfo gethostbyname gethostbyname_r gethostbyname2 gethostbyname2_r gethostbyaddr "
        "gethostbyaddr_r res_query res_nquery res_search res_nsearch res_send res_nsend res_mkquery res_nmkquery "
        "__res_query __res_nquery __res_search __res_nsearch",
        "gettimeofday",
        _GETTIME,
        _GETTIME,
    ),
    SideEffect("getifaddrs if_nameindex getdate getdate_r strfry", "time", _GETTIME, None),
    SideEffect("logwtmp logout gai_suspend clnt_create clnttcp_create clntudp_create", "gettimeofday", _GETTIME, None),
    SideEffect("aio_suspend aio_suspend64", "gettimeofday", _GETTIME, _GETTIME),
    SideEffect("get_nprocs", "time", None, None),
    SideEffect(
        "pthread_cond_timedwait pthread_mutex_timedlock pthread_rwlock_timedrdlock pthread_rwlock_timedwrlock "
        "pthread_timedjoin_np sem_timedwait cnd_timedwait mtx_timedlock",
        None,
        None,
        _GETTIME,
    ),
    SideEffect("arc4random arc4random_buf arc4random_uniform", None, "getrandom", None),
)
SIDE_EFFECT_OF = {caller: effect for effect in SIDE_EFFECTS for caller in effect.callers.split()}


def without_width(function: str) -> str:
    """A 32-bit libc picks the 64-bit variant for itself."""
    return function.removesuffix("_time64").removesuffix("64")


def kind_of_syscall(name: str | None) -> str:
    return "io_uring" if name and name.startswith("io_uring") else "rseq" if name == "rseq" else "syscall"
