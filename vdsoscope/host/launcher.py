"""What this process inherited, before Python changed it. native/launcher/main.c says why that takes a launcher."""

import contextlib
import os

_IGNORED_SIGNALS = "VDSOSCOPE_IGNORED_SIGNALS"
_COUNTER_FORBIDDEN = "VDSOSCOPE_COUNTER_FORBIDDEN"


def ignored_signals() -> int:
    """A bit for each of SIGPIPE and SIGXFSZ, as in SigIgn. Without the launcher none, as for any child of Python."""
    with contextlib.suppress(KeyError, ValueError):
        return int(os.environ[_IGNORED_SIGNALS], 16)
    return 0


def counter_was_forbidden() -> bool:
    """The launcher lifts PR_SET_TSC for doctor, as Python could not start under it."""
    return _COUNTER_FORBIDDEN in os.environ


def original_environment() -> dict[bytes, bytes] | None:
    """Python may have added LC_CTYPE to os.environ."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        pairs = (entry.partition(b"=") for entry in file.read().split(b"\0"))
        return {name: value for name, equals, value in pairs if name and equals and name != _IGNORED_SIGNALS.encode()}
    return None


def take_its_name() -> None:
    """The kernel names a process after its script, and `killall vdsoscope` should find this one."""
    if _IGNORED_SIGNALS in os.environ:
        with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
            name.write("vdsoscope")
