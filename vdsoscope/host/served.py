"""Observe which clock reads this machine's vDSO serves without the kernel."""

import contextlib

from vdsoscope.calls import AUXILIARY_CLOCKS, CLOCK_FUNCTIONS, CLOCKS, FUNCTIONS
from vdsoscope.errors import UnavailableError
from vdsoscope.host.caller import WITNESSES, Caller, ChildDied, Pointer, witnessed_caller
from vdsoscope.host.live import NoVdso, machine_vdso

Read = tuple[str, int | None]  # a function, and its clock if it takes one


def _reads_of(function: str) -> list[Read]:
    if not FUNCTIONS[function].takes_clock:
        return [(function, None)]
    # A vDSO gives the resolution even of an auxiliary clock that the syscall refuses.
    auxiliary = AUXILIARY_CLOCKS if function.startswith("clock_gettime") else ()
    return [(function, clock) for clock in (*CLOCKS, *auxiliary)]


def _request(caller: Caller, function: str, clock: int | None) -> bytes:
    if clock is None:
        return caller.call(function, Pointer(0))
    return caller.call(function, clock, Pointer(0))


def served_reads(abi: str) -> set[Read] | None:
    """Each is made once in a child, with the kernel as witness. None if that cannot be done here."""
    try:
        vdso = machine_vdso(abi)
        reads = [read for name in CLOCK_FUNCTIONS if name in vdso.by_short_name for read in _reads_of(name)]
        with contextlib.ExitStack() as stack:
            caller, _ = witnessed_caller(stack, vdso, list(WITNESSES))
            replies = caller.run(*(_request(caller, *read) for read in reads))
    except NoVdso:
        return set()
    except (UnavailableError, ChildDied):
        return None
    return {read for read, reply in zip(reads, replies, strict=True) if not reply.syscalls}
