"""What this process inherited, before Python changed it. native/launcher/main.c says why that takes a launcher."""

import contextlib
import os

_IGNORED_SIGNALS = "VDSOSCOPE_IGNORED_SIGNALS"
_COUNTER_FORBIDDEN = "VDSOSCOPE_COUNTER_FORBIDDEN"
_HELD_BACK = b"VDSOSCOPE_FOR_COMMAND_"  # native/launcher/environment.c puts this before the names of some variables


def ignored_signals() -> int:
    """A bit for each of SIGPIPE and SIGXFSZ, as in SigIgn. Without the launcher none, as for any child of Python."""
    with contextlib.suppress(KeyError, ValueError):
        return int(os.environ[_IGNORED_SIGNALS], 16)
    return 0


def counter_was_forbidden() -> bool:
    """The launcher lifts PR_SET_TSC for doctor, as Python could not start under it."""
    return _COUNTER_FORBIDDEN in os.environ


def original_environment() -> list[bytes]:
    """Each NAME=VALUE as the user gave it. Python may have added LC_CTYPE to os.environ."""
    variables = [name + b"=" + value for name, value in os.environb.items()]
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:  # not if Python has capabilities
        variables = file.read().split(b"\0")[:-1]
    return [each.removeprefix(_HELD_BACK) for each in variables if not each.startswith(_IGNORED_SIGNALS.encode())]


def take_its_name() -> None:
    """The kernel names a process after its script, and `killall vdsoscope` should find this one."""
    if _IGNORED_SIGNALS in os.environ:
        with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
            name.write("vdsoscope")
