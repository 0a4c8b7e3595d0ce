"""Counts that are made up, for names and sizes that no small program gives."""

from vdsoscope import CallCount, Caller, Trace


def python(name, line=1, file="/srv/app.py"):
    return Caller(name, None, None, file, line, "python")


def native(name, file=None, line=None):
    return Caller(name, "/srv/server", 0x1234, file, line)


def row(count, *frames, **more):
    """Its frames are outermost first."""
    stack = tuple(map(str, frames))
    figures = {"cost_ns": 20 * count, "slow_cost_ns": 200 * count, **more}
    return CallCount(
        "vdso", "clock_gettime", "CLOCK_MONOTONIC", count, 0, caller=frames[-1], stack=stack, frames=frames, **figures
    )


def count_of(*rows, **more):
    usual = {"lost": 0, "watched": ("clock_gettime",), "not_watched": (), "exit_status": 0, "signal": None, "notes": ()}
    usual |= {"detached": False, "strace_would_see": 0, "elapsed_ns": 10**9, "cpu_ns": 10**9}
    return Trace(calls=rows, total=sum(each.count for each in rows), **{**usual, **more})
