"""Run every check under one witness, and give each call its verdict and reason."""

import contextlib
import errno
from collections.abc import Sequence
from dataclasses import dataclass

from vdsoscope import calls
from vdsoscope.calls import FUNCTIONS, clock_name
from vdsoscope.commands.verify.checks import Observation, call_alone, check, error_of
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.gates import Gap, Verdict, judge
from vdsoscope.host.caller import WITNESSES, Caller, ChildDied, witnessed_caller
from vdsoscope.host.clocksource import clocksource
from vdsoscope.host.helpers import KILLED_BY_FILTER, NATIVE_ABI
from vdsoscope.host.live import machine_vdso
from vdsoscope.host.machine import await_calibrated_clock
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import spell_result, suggest

USER_SPACE, KERNEL, NOT_CALLED = "user-space", "kernel", "not-called"
INVALID_CLOCK = 99
_CLOCK_IDS = (*range(12), *calls.AUXILIARY_CLOCKS, INVALID_CLOCK)

Call = tuple[str, int | None]  # a function, and its clock if it takes one


@dataclass(frozen=True)
class CallVerdict:
    """What one function did with one clock. `verdict` is "user-space", "kernel" or "not-called"."""

    function: str
    clock: str | None
    verdict: str
    syscalls: tuple[str, ...]
    correct: bool | None
    reason: str | None
    error: str | None = None  # what a failing call returned, such as "-EINVAL"
    first_call_syscalls: tuple[str, ...] | None = None  # getrandom, on a fresh state


@dataclass(frozen=True)
class Verification:
    """Which calls of a vDSO stayed in user space, as the kernel witnessed it."""

    abi: str
    witness: str
    clocksource: str | None
    calls: tuple[CallVerdict, ...]
    failures: tuple[str, ...]  # wrong results, required calls that are not in user space, and then the `gaps` as text
    gaps: tuple[Gap, ...] = ()  # required calls that could not be judged

    @property
    def unused_clocks(self) -> frozenset[str]:
        """The ids that were tried, but that name no clock here: they are invalid, or their clock is disabled."""
        failing = (row.clock for row in self.calls if row.function == "clock_gettime" and row.error)
        return frozenset(clock for clock in failing if clock and clock.isdigit())

    @property
    def has_passed(self) -> bool:
        has_findings = len(self.failures) > len(self.gaps)
        return judge(has_findings, self.gaps) is Verdict.PASSED


def _is_fine_reading(function: str, clock: int | None) -> bool:
    return function == "gettimeofday" or (function.startswith("clock_gettime") and clock in calls.FINE_CLOCKS)


def _why_kernel(function: str, clock: int | None, seen: Observation, slow_source: str | None) -> str:
    if clock in (2, 3):
        return "only the scheduler knows how much CPU time was used"
    if clock in (8, 9):
        return "alarm clocks need a hardware clock (RTC) and its driver"
    if clock is not None and clock < 0:
        return "a negative id names a process, thread or device that only the kernel can read"
    if clock is not None and clock in calls.AUXILIARY_CLOCKS:
        return "the id is reserved for an auxiliary clock, which this vDSO does not provide"
    if clock is not None and clock not in calls.CLOCKS:
        return "there is no clock with this id"
    if seen.correct and error_of(seen) == -errno.EINVAL:
        return "this kernel does not have the clock"
    if slow_source and _is_fine_reading(function, clock):
        return f"{slow_source} cannot be read from user space"
    if function == "getrandom":
        return "the kernel's generator is not ready, or this vDSO always makes the syscall"
    return "this vDSO has no user-space path for it"


def _verdict(function: str, clock: int | None, seen: Observation, slow_source: str | None) -> CallVerdict:
    syscalls = tuple(sorted({name for reply in seen.replies for name in reply.syscalls}))
    if seen.fatal_syscall:
        syscalls = (seen.fatal_syscall,)
    verdict = KERNEL if syscalls else USER_SPACE if seen.replies else NOT_CALLED
    reasons = [_why_kernel(function, clock, seen, slow_source)] if syscalls else []
    if syscalls and not all(reply.syscalls for reply in seen.replies):
        reasons.append("only some of the calls entered the kernel")
    if seen.first and seen.first.syscalls and not syscalls:
        reasons.append("a syscall is needed only for a new key; glibc uses this function from 2.41")
    reason = "; ".join(filter(None, (*reasons, seen.remark))) or None
    error = error_of(seen) if function != "time" else None
    return CallVerdict(
        function, None if clock is None else clock_name(clock), verdict, syscalls, seen.correct, reason,
        spell_result(error) if error else None, seen.first.syscalls if seen.first else None,
    )  # fmt: skip


def _slow_source(observed: dict[Call, Observation], source: str | None) -> str | None:
    """The clocksource in words, if it is to blame: it is not where any fine reading stays in user space."""
    for call, seen in observed.items():
        if _is_fine_reading(*call) and any(not reply.syscalls for reply in seen.replies):
            return None
    return f"the clocksource, {source}," if source else "the clocksource"


def _armed(stack: contextlib.ExitStack, vdso: Vdso, witnesses: Sequence[str]) -> tuple[Caller, str]:
    return witnessed_caller(stack, vdso, witnesses, with_libc=vdso.abi == NATIVE_ABI)


def _observe_alone(vdso: Vdso, witness: str, name: str, clock: int | None) -> Observation:
    if name == "getrandom":  # its first call always needs the syscall
        return Observation([], None, "a seccomp filter would kill the process for its syscall")
    with contextlib.ExitStack() as stack:
        caller, _ = witnessed_caller(stack, vdso, [witness])
        try:
            return call_alone(caller, FUNCTIONS[name], clock)
        except ChildDied as death:
            return _death(death)


def _death(death: ChildDied) -> Observation:
    return Observation([], False, f"the check ended in {death}")


def _observe(vdso: Vdso, witnesses: Sequence[str], wanted: Sequence[Call]) -> tuple[str, dict[Call, Observation]]:
    """The witness that worked, and what it saw of each call."""
    observed: dict[Call, Observation] = {}
    fatal = set()  # functions whose syscall a filter kills for
    with contextlib.ExitStack() as stack:
        caller, witness = _armed(stack, vdso, witnesses)
        for name, clock in wanted:
            if name not in FUNCTIONS:
                observed[name, clock] = Observation([], None, calls.why_left_alone(name))
                continue
            if name not in fatal:
                try:
                    observed[name, clock] = check(caller, FUNCTIONS[name], clock)
                except ChildDied as death:
                    observed[name, clock] = _death(death)
                    if str(death) == KILLED_BY_FILTER:
                        fatal.add(name)
                    caller, _ = _armed(stack, vdso, [witness])
            if name in fatal:
                observed[name, clock] = _observe_alone(vdso, witness, name, clock)
        if not caller.control():
            raise UnavailableError(
                f"the {witness} witness missed a real syscall at the end of the run", "Try the other --witness."
            )
    return witness, observed


def _rows_for(rows: list[CallVerdict], function: str, clock: int | None) -> list[CallVerdict]:
    """Without a clock, a required call means all the clocks that a vDSO can serve."""
    ids = (*calls.FINE_CLOCKS, *calls.COARSE_CLOCKS) if clock is None else (clock,)
    return [row for row in rows if row.function == function and row.clock in (None, *map(clock_name, ids))]


def _findings(rows: list[CallVerdict], required: list[Call]) -> list[str]:
    findings = [f"{calls.spell(r.function, r.clock)} is wrong: {r.reason}" for r in rows if r.correct is False]
    for function, clock in required:
        found = _rows_for(rows, function, clock)
        if not found:
            findings.append(f"{function} is required, but this vDSO does not export it")
        for row in found:
            if row.verdict == KERNEL:
                findings.append(f"{calls.spell(function, row.clock)} is required, but enters the kernel: {row.reason}")
    return list(dict.fromkeys(findings))


def _gaps(rows: list[CallVerdict], required: list[Call]) -> list[Gap]:
    gaps = []
    for function, clock in required:
        remedy = "Run verify outside any sandbox." if function in FUNCTIONS else "Leave it out of --require."
        for row in _rows_for(rows, function, clock):
            if row.verdict == NOT_CALLED:
                reason = f"it is required, but was not called: {row.reason}"
                gaps.append(Gap(calls.spell(function, row.clock), reason, remedy))
    return list(dict.fromkeys(gaps))


def verify(*, abi: str | None = None, require: Sequence[str] = (), witness: str | None = None) -> Verification:
    """Call every export in a child process, with the kernel as witness of each syscall."""
    if witness is not None and witness not in WITNESSES:
        raise InputError(f"there is no witness '{witness}'", suggest(witness, list(WITNESSES)))
    vdso = machine_vdso(abi)
    known = list(dict.fromkeys([*FUNCTIONS, *vdso.by_short_name]))
    required = [calls.parse_call(text, known) for text in ([require] if isinstance(require, str) else require)]
    source = clocksource().current
    wanted: list[Call] = []
    for name in filter(vdso.by_short_name.__contains__, known):
        if name in FUNCTIONS and FUNCTIONS[name].takes_clock:
            asked = [clock for function, clock in required if function == name and clock is not None]
            wanted += [(name, clock) for clock in dict.fromkeys([*_CLOCK_IDS, *asked])]
        else:
            wanted.append((name, None))
    await_calibrated_clock()
    witness, observed = _observe(vdso, [witness] if witness else list(WITNESSES), wanted)
    slow_source = _slow_source(observed, source)
    rows = [_verdict(name, clock, seen, slow_source) for (name, clock), seen in observed.items()]
    gaps = _gaps(rows, required)
    failures = (*_findings(rows, required), *map(str, gaps))
    return Verification(vdso.abi, witness, source, tuple(rows), failures, tuple(gaps))
