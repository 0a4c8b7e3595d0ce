"""What becomes of each vDSO call under a filter: on this machine, and with a slow clocksource."""

import dataclasses
import errno
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.calls import CLOCK_FUNCTIONS, CLOCKS, COARSE_CLOCKS, FINE_CLOCKS, FUNCTIONS
from vdsoscope.commands.audit.seccomp import filters
from vdsoscope.commands.audit.seccomp.filters import Abi, Filter, Outcomes
from vdsoscope.commands.audit.seccomp.results import FAILS, RETRIED, SERVED, DeniedCall
from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import LIVE_ABIS
from vdsoscope.host.live import NoVdso, machine_vdso
from vdsoscope.host.served import Read, served_reads

NEVER_FALL_BACK = ("time", "getcpu")
_READ_THE_COUNTER = ("clock_gettime", "clock_gettime64", "gettimeofday")
_OLD_CALLS = {"clock_gettime64": "clock_gettime", "clock_getres_time64": "clock_getres"}
_USUALLY_LACKING = {"aarch64": ("getcpu",), "arm": ("getcpu", "getrandom"), "i386": ("getrandom",)}
_NOT_IN_X32 = {"getrandom"}
_NO_SUCH_SYSCALL = frozenset([filters.ERRNO | errno.ENOSYS])


def reads_of(abi: Abi) -> Iterator[Read]:
    for name, function in FUNCTIONS.items():
        if name in abi.numbers:
            yield from ((name, clock) for clock in (CLOCKS if function.takes_clock else [None]))


def _needs_counter(read: Read) -> bool:
    return read[0] in _READ_THE_COUNTER and read[1] in (None, *FINE_CLOCKS)


class Machine:
    """What this machine's vDSOs serve. Each is asked once, and only if something is denied."""

    def __init__(self) -> None:
        self.assumed: list[str] = []  # the ABIs that could not be tried here
        self._served: dict[Abi, set[Read]] = {}
        self._exports: dict[Abi, set[str]] = {}

    def _observe(self, abi: Abi) -> set[Read] | None:
        if abi.name not in LIVE_ABIS:
            return None
        try:
            self._exports[abi] = set(machine_vdso(abi.name).by_short_name)
        except NoVdso:
            return set()
        except UnavailableError:
            return None
        served = served_reads(abi.name)
        if served is None:
            return None
        return served | {(name, None) for name in self._exports[abi] if name not in CLOCK_FUNCTIONS}

    def _ask(self, abi: Abi) -> None:
        if abi in self._served:
            return
        if abi == filters.X32:  # its vDSO is built from the same code as x86-64's, and reads the same data page
            wide = filters.FAMILIES["x86_64"][0]
            self._ask(wide)
            self._exports[abi], self._served[abi] = self._exports[wide] - _NOT_IN_X32, self._served[wide]
            return
        self._exports[abi] = FUNCTIONS.keys() - _USUALLY_LACKING.get(abi.name, ())
        served = self._observe(abi)
        if served is None:
            self.assumed.append(abi.name)
            usual_clocks = (None, *FINE_CLOCKS, *COARSE_CLOCKS)
            served = {read for read in reads_of(abi) if read[0] in self._exports[abi] and read[1] in usual_clocks}
        self._served[abi] = served

    def serves(self, abi: Abi, read: Read) -> bool:
        self._ask(abi)
        return read in self._served[abi]

    def has(self, abi: Abi, function: str) -> bool:
        """If not, the syscall is an ordinary one, and no fallback."""
        self._ask(abi)
        return function in self._exports[abi] or function in _READ_THE_COUNTER


class _Fate(NamedTuple):
    outcome: str
    note: str | None = None
    only_with: str | None = None


def _fate_in_kernel(filter: Filter, abi: Abi, read: Read, outcomes: Outcomes) -> _Fate:
    """What becomes of a call that makes the denied syscall."""
    function, clock = read
    if function == "getrandom":
        return _Fate(FAILS, "The vDSO needs the syscall to seed each thread. An older libc makes it for every call.")
    old_call = _OLD_CALLS.get(function)
    if not old_call or filters.is_denied(filter.outcomes(abi, old_call, clock)):
        return _Fate(FAILS)
    if outcomes != _NO_SUCH_SYSCALL:
        return _Fate(FAILS, f"{old_call} is allowed, but libc falls back to it only on ENOSYS.")
    if function == "clock_getres_time64":
        return _Fate(RETRIED, f"On ENOSYS libc falls back to {old_call}, which is allowed.")
    return _Fate(
        FAILS,
        f"On ENOSYS, musl and glibc up to 2.33 retry with {old_call}, which is allowed. "
        "glibc 2.34 and later return the error to the program.",
        only_with="glibc 2.34 or later",
    )


def _denied_call(filter: Filter, abi: Abi, read: Read, machine: Machine, has_counter: bool) -> DeniedCall | None:
    function, clock = read
    outcomes = filter.outcomes(abi, function, clock)
    if not filters.is_denied(outcomes) or not machine.has(abi, function):
        return None
    in_kernel, note, only_with = _fate_in_kernel(filter, abi, read, outcomes)
    is_bypassed = machine.serves(abi, read) and (has_counter or not _needs_counter(read))
    here = SERVED if is_bypassed and function != "getrandom" else in_kernel
    when_slow = in_kernel if _needs_counter(read) else here
    return DeniedCall(
        syscall=function,
        abi=abi.name,
        clocks=(),
        actions=filters.spell_denials(outcomes),
        conditional=any(map(filters.may_allow, outcomes)),
        bypassed=is_bypassed,
        here=here,
        when_slow=when_slow,
        note=None if when_slow == SERVED else note,
        only_with=None if when_slow == SERVED else only_with,
    )


def denied_calls(filter: Filter, abi: Abi, machine: Machine, has_counter: bool = True) -> list[DeniedCall]:
    """Clocks that fare alike share a row."""
    rows: dict[DeniedCall, list[str]] = {}
    for function, clock in reads_of(abi):
        if call := _denied_call(filter, abi, (function, clock), machine, has_counter):
            clocks = rows.setdefault(call, [])
            if clock is not None:
                clocks.append(CLOCKS[clock])
    return [dataclasses.replace(call, clocks=tuple(clocks)) for call, clocks in rows.items()]


def is_needed(call: DeniedCall) -> bool:
    return call.when_slow == FAILS and call.syscall not in NEVER_FALL_BACK


def is_needed_when_slow(call: DeniedCall) -> bool:
    """It is what a slow clocksource turns into a syscall."""
    is_fine = not call.clocks or any(CLOCKS[clock] in call.clocks for clock in FINE_CLOCKS)
    return is_needed(call) and call.syscall in _READ_THE_COUNTER and is_fine
