"""The time namespace of another process, from /proc."""

import contextlib
import os
from dataclasses import dataclass

from vdsoscope.errors import UnavailableError
from vdsoscope.host.process import Process, read_text

_INITIAL = "time:[4026531834]"  # the kernel fixes this number: PROC_TIME_INIT_INO


@dataclass(frozen=True)
class TimeNamespace:
    """What a time namespace adds to the monotonic and boot-time clocks."""

    monotonic_ns: int
    boottime_ns: int


def _offsets_through(pid: str, namespace: str) -> TimeNamespace | None:
    """timens_offsets describes the namespace of a process's children, which after an unshare is not its own."""
    link = f"/proc/{pid}/ns/time_for_children"
    with contextlib.suppress(OSError):
        if os.readlink(link) != namespace:
            return None
        text = read_text(f"/proc/{pid}/timens_offsets")
        if text and os.readlink(link) == namespace:  # it may have unshared meanwhile
            rows = (line.split() for line in text.splitlines())
            return TimeNamespace(*(int(seconds) * 10**9 + int(nanoseconds) for _, seconds, nanoseconds in rows))
    return None


def time_namespace_of(pid: int) -> TimeNamespace | None:
    """None if the process is in the machine's own."""
    process = Process(pid)
    process.auxv()  # names the cause if the process is gone, or is not ours to inspect
    if not os.path.lexists("/proc/self/ns/time"):
        return None
    namespace = process.namespace("time")
    if namespace == _INITIAL:
        return None
    for candidate in (os.path.basename(process.folder), *filter(str.isdigit, os.listdir("/proc"))):
        if offsets := _offsets_through(candidate, namespace):
            return offsets
    raise UnavailableError(
        f"process {pid} is in {namespace}, but /proc does not show that namespace's offsets, "
        "because the process has since created another time namespace",
        f"Look from inside: sudo nsenter --time=/proc/{pid}/ns/time vdsoscope vvar.",
    )
