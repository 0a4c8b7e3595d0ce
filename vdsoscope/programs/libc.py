"""Which syscalls and library functions stand for what."""

CLOCK_SYSCALLS = (
    "clock_gettime",
    "clock_gettime64",
    "clock_getres",
    "clock_getres_time64",
    "gettimeofday",
    "time",
    "getcpu",
)


# libc's functions that go straight to the vDSO, and the function that each calls there.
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


def kind_of_syscall(name: str | None) -> str:
    return "io_uring" if name and name.startswith("io_uring") else "rseq" if name == "rseq" else "syscall"
