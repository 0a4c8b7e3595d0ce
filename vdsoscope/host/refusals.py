"""Find out which of the syscalls behind the vDSO's clock functions do not work here."""

import errno
from typing import NamedTuple

from vdsoscope.arch import descriptor
from vdsoscope.arch.base import syscall_numbers
from vdsoscope.calls import CLOCK_FUNCTIONS, FUNCTIONS
from vdsoscope.host.caller import Caller, ChildDied, Pointer
from vdsoscope.host.helpers import KILLED_BY_FILTER

UNIVERSAL_CLOCKS = range(8)  # every kernel has them, so an error is a refusal


class Refusal(NamedTuple):
    syscall: str
    outcome: str  # such as "fails with EPERM"


def _try(abi: str, syscall: str) -> str | None:
    """None if it works. Each has a child of its own, as a filter may kill it."""
    trials: list[tuple[int, ...]] = [(Pointer(0),)]
    if FUNCTIONS[syscall].takes_clock:
        trials = [(clock, Pointer(0)) for clock in UNIVERSAL_CLOCKS]
    with Caller(abi, None) as caller:
        try:
            replies = caller.run(*(caller.syscall(syscall, *arguments) for arguments in trials))
        except ChildDied as death:
            if str(death) != KILLED_BY_FILTER:
                raise
            return "ends in SIGSYS"
    for reply in replies:
        if -reply.result in errno.errorcode:
            return f"fails with {errno.errorcode[-reply.result]}"
        if reply.is_untouched:
            return f"returns {reply.result} and stores nothing"
    return None


def refused_syscalls(abi: str) -> tuple[Refusal, ...]:
    known = syscall_numbers(descriptor(abi).syscalls)
    syscalls = (FUNCTIONS[name].syscall for name in (*CLOCK_FUNCTIONS, "getcpu"))
    return tuple(Refusal(name, outcome) for name in syscalls if name in known and (outcome := _try(abi, name)))
