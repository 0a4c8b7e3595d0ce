"""Name the cause of an OSError that no command had foreseen. It is loaded at the start, while files can be opened."""

import errno

from vdsoscope.errors import UnavailableError, VdsoscopeError
from vdsoscope.host.process import status_of
from vdsoscope.shortages import NO_ROOM, cannot_write, remedy_for

_PRINTING = ("vdsoscope.render.", "vdsoscope.cli.")
_REFUSALS = (errno.EPERM, errno.EACCES, errno.ENOSYS)


def _innermost_function(error: OSError) -> str:
    """Of vdsoscope's own. The source is not read, since opening files may be what fails."""
    found, step = "vdsoscope", error.__traceback__
    while step:
        module = step.tb_frame.f_globals.get("__name__", "")
        if module.startswith("vdsoscope."):
            found = f"{module}.{step.tb_frame.f_code.co_qualname}"
        step = step.tb_next
    return found


def _likely_remedy(error: OSError) -> str:
    if error.errno not in _REFUSALS:
        return "The cause is not known. To see which syscall failed, run this command under 'strace -f -Z'."
    if error.filename is None and status_of("self").get("Seccomp", "0") != "0":
        return "vdsoscope runs under a seccomp filter, which may have refused the call. Run it outside the sandbox."
    return "Check your permissions, and the policy of any sandbox or security module."


def explain(error: OSError) -> VdsoscopeError:
    function = _innermost_function(error)
    was_printing = error.filename is None and function.startswith(_PRINTING)
    if was_printing or error.errno in NO_ROOM:
        return cannot_write(error.filename or "the output", error)
    what = error.filename or f"a syscall in {function}"
    return UnavailableError(f"{what}: {error.strerror or error}", remedy_for(error, _likely_remedy(error)))
