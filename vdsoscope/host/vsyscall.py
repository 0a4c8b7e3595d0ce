"""The legacy vsyscall page."""

from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import try_mechanism
from vdsoscope.host.process import Process


def _reading_faults() -> bool:
    try:
        return try_mechanism("vsyscall_read") == "SIGSEGV"
    except UnavailableError:
        return False


def vsyscall_mode() -> str:
    perms = next((m.perms for m in Process().maps() if m.name == "[vsyscall]"), None)
    if perms is None:
        return "none"
    if perms[0] != "r" or _reading_faults():  # gVisor lists the page as readable, and it is not
        return "xonly"
    return "emulate"
