"""Estimate the CPU time of a trace's calls, from what each takes in a short loop on this machine."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vdsoscope.calls import AUXILIARY_CLOCKS, COARSE_CLOCKS, FINE_CLOCKS, FUNCTIONS, VSYSCALLS
from vdsoscope.host.helpers import LIVE_ABIS
from vdsoscope.host.timing.cases import Case

# The clocks that are timed. Each stands for all that the kernel reads in the same way.
_FINE, _PROCESS_CPU, _THREAD_CPU, _COARSE = 1, 2, 3, 6

# The low bits of a negative id say whose clock it is.
_OWNER_BITS, _DESCRIPTOR, _THREAD_BIT = 7, 3, 4

_TIMED_FUNCTIONS = tuple(name for name in FUNCTIONS if name != "getrandom")  # its cost goes by its length
_NEARLY = 0.75  # a vDSO call that takes this share of its syscall's time is making that syscall


class Call(NamedTuple):
    kind: str  # as in a row
    abi: str
    function: str
    clock: int | None


class Estimate(NamedTuple):
    """Of all of a row's calls together. None: not known."""

    cost_ns: float | None
    slow_cost_ns: float | None  # if a slow clocksource made syscalls of the fine clocks' reads


_UNKNOWN = Estimate(None, None)


def _stand_in(clock: int | None) -> int:
    """The clock that is timed in this one's place. A negative id names another's task or descriptor."""
    if clock in COARSE_CLOCKS:
        return _COARSE
    if clock in (_PROCESS_CPU, _THREAD_CPU):
        return clock
    if clock is None or clock >= 0 or clock & _OWNER_BITS == _DESCRIPTOR:
        return _FINE
    return _THREAD_CPU if clock & _THREAD_BIT else _PROCESS_CPU


def _case(mechanism: str, call: Call) -> Case:
    if not FUNCTIONS[call.function].takes_clock:
        return Case(mechanism, call.function, None, call.abi)
    clock = _stand_in(call.clock)
    if call.function.startswith("clock_getres"):
        clock = _FINE  # no clock is read, so all cost alike
    return Case(mechanism, call.function, clock, call.abi)


def _syscall_case(call: Call) -> Case:
    """32-bit code enters the kernel through __kernel_vsyscall, both from libc and in a fallback."""
    return _case("kernel-vsyscall" if call.abi == "i386" else "syscall", call)


def _coarse_case(call: Call) -> Case:
    return Case("vdso", "clock_gettime", _COARSE, call.abi)


def _reads_the_counter(call: Call) -> bool:
    if call.function.startswith("clock_gettime"):
        return call.clock in FINE_CLOCKS or call.clock in AUXILIARY_CLOCKS
    return call.function == "gettimeofday"


def _no_vdso_serves(call: Call) -> bool:
    served = (*FINE_CLOCKS, *COARSE_CLOCKS, *AUXILIARY_CLOCKS)
    return call.clock is not None and call.clock not in served


def _cases_for(call: Call) -> list[Case]:
    """What must be timed to price this call. Nothing, if it cannot be priced."""
    if call.function not in _TIMED_FUNCTIONS:
        return []
    if call.kind == "vdso" and _reads_the_counter(call):
        return [_case("vdso", call), _syscall_case(call), _coarse_case(call)]
    if call.kind == "vdso":
        return [_case("vdso", call), _syscall_case(call)]
    if call.kind == "syscall":
        return [_syscall_case(call)]
    if call.kind == "vsyscall" and call.function in VSYSCALLS:
        return [_case("vsyscall", call)]
    return []


def _common_calls() -> Iterator[Call]:
    for abi in LIVE_ABIS:
        for function in _TIMED_FUNCTIONS:
            for clock in (_FINE, _COARSE, _PROCESS_CPU, _THREAD_CPU):
                yield Call("vdso", abi, function, clock)
    yield from (Call("vsyscall", "x86_64", function, None) for function in VSYSCALLS)


def _total(*parts: tuple[int, float | None]) -> float | None:
    """Of some numbers of calls, each with its price. No price is needed for no calls."""
    total = 0.0
    for calls, ns in parts:
        if calls:
            if ns is None:
                return None
            total += calls * ns
    return total


class Costs:
    """What calls take here. Measuring starts children and takes some milliseconds; it never raises."""

    def __init__(self) -> None:
        self._ns: dict[Case, float | None] = {}  # None: it was tried, and cannot be timed

    def measure(self, calls: Iterable[Call]) -> None:
        """Those that have not been measured yet."""
        cases = dict.fromkeys(case for call in set(calls) for case in _cases_for(call) if case not in self._ns)
        if not cases:
            return
        from vdsoscope.host.timing.brief import time_briefly  # it imports pyelftools, which is slow to load

        self._ns |= cases
        self._ns |= time_briefly(cases)

    def measure_common(self) -> None:
        """Every call that can be priced, in each ABI that runs here."""
        self.measure(_common_calls())

    def fine_read_ns(self) -> float | None:
        """What a read of the CPU's counter takes through the vDSO, if any such call has been measured."""
        reads = (case for case in self._ns if case.mechanism == "vdso")
        fine = (case for case in reads if case.function == "gettimeofday" or case.clock == _FINE)
        return max((self._ns[case] or 0 for case in fine), default=None)

    def estimate(self, call: Call, count: int, fell_back: int | None) -> Estimate:
        """From what has been measured. With `fell_back` None, the calls are taken to do as they do here now."""
        cases = _cases_for(call)
        if not cases:
            return _UNKNOWN
        if call.kind == "vdso":
            return self._estimate_vdso(call, count, fell_back)
        cost = _total((count, self._ns.get(cases[0])))
        return Estimate(cost, cost)

    def _estimate_vdso(self, call: Call, count: int, fell_back: int | None) -> Estimate:
        now = self._ns.get(_case("vdso", call))
        syscall = self._ns.get(_syscall_case(call))
        if now is None:
            return _UNKNOWN
        fallback = None if syscall is None else max(now, syscall)
        if fell_back is None:
            cost = _total((count, fallback if _no_vdso_serves(call) else now))
        elif _reads_the_counter(call) and syscall is not None and now > _NEARLY * syscall:
            # The clock is slow now. Reads from before it turned slow took at least what a coarse one does.
            cost = _total((count - fell_back, self._ns.get(_coarse_case(call))), (fell_back, fallback))
        else:
            cost = _total((count - fell_back, now), (fell_back, fallback))
        return Estimate(cost, _total((count, fallback)) if _reads_the_counter(call) else cost)
