"""Run every check under one witness, and give each call its verdict and reason."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from vdsoscope import calls
from vdsoscope.calls import FUNCTIONS, clock_name
from vdsoscope.commands.verify.checks import Observation, check, error_of
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.caller import WITNESSES, Caller, ChildDied, witnessed_caller
from vdsoscope.host.clocksource import clocksource
from vdsoscope.host.helpers import NATIVE_ABI
from vdsoscope.host.live import machine_vdso
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import spell_result, suggest

USER_SPACE, KERNEL, NOT_CALLED = "user-space", "kernel", "not-called"
INVALID_CLOCK = 99
_CLOCK_IDS = (*range(12), *calls.AUXILIARY_CLOCKS, INVALID_CLOCK)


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
    failures: tuple[str, ...]  # required calls that are not in user space, and wrong results


def _why_kernel(function: str, clock: int | None, source: str | None) -> str:
    if clock in (2, 3):
        return "only the scheduler knows how much CPU time was used"
    if clock in (8, 9):
        return "alarm clocks need the RTC driver, which only the kernel can ask"
    if clock is not None and clock < 0:
        return "a negative id names a process, thread or device that only the kernel can read"
    if clock is not None and clock in calls.AUXILIARY_CLOCKS:
        return "no auxiliary clock with this id is published to the vDSO"
    if clock is not None and clock not in calls.CLOCKS:
        return "there is no such clock, and the vDSO leaves the error to the kernel"
    if function == "gettimeofday" or (function.startswith("clock_gettime") and clock in calls.FINE_CLOCKS):
        return f"the clocksource{f', {source},' if source else ''} cannot be read from user space"
    if function == "getrandom":
        return "the kernel's generator is not ready, or this build passes every call on"
    return "this vDSO has no user-space path for it"


def _verdict(function: str, clock: int | None, seen: Observation, source: str | None) -> CallVerdict:
    syscalls = tuple(sorted({name for reply in seen.replies for name in reply.syscalls}))
    verdict = KERNEL if syscalls else USER_SPACE if seen.replies else NOT_CALLED
    reasons = [_why_kernel(function, clock, source)] if syscalls else []
    if syscalls and not all(reply.syscalls for reply in seen.replies):
        reasons.append("only some of the calls entered the kernel")
    if seen.first and seen.first.syscalls and not syscalls:
        reasons.append("the first call on a fresh state, and each after a reseed, asks the kernel for a key")
    reason = "; ".join(filter(None, (*reasons, seen.remark))) or None
    error = error_of(seen) if function != "time" else None
    return CallVerdict(
        function, None if clock is None else clock_name(clock), verdict, syscalls, seen.correct, reason,
        spell_result(error) if error else None, seen.first.syscalls if seen.first else None,
    )  # fmt: skip


def _armed(stack: contextlib.ExitStack, vdso: Vdso, witnesses: Sequence[str]) -> tuple[Caller, str]:
    return witnessed_caller(stack, vdso, witnesses, with_libc=vdso.abi == NATIVE_ABI)


def _failures(rows: list[CallVerdict], required: list[tuple[str, int | None]]) -> list[str]:
    failures = [f"{calls.spell(r.function, r.clock)} is wrong: {r.reason}" for r in rows if r.correct is False]
    for function, clock in required:
        # Without a clock, it means all of those that a vDSO can serve.
        ids = (*calls.FINE_CLOCKS, *calls.COARSE_CLOCKS) if clock is None else (clock,)
        found = [r for r in rows if r.function == function and r.clock in (None, *map(clock_name, ids))]
        if not found:
            failures.append(f"{function} is required, but this vDSO does not export it")
        for row in found:
            if row.verdict != USER_SPACE:
                does = "enters the kernel" if row.verdict == KERNEL else "was not called"
                failures.append(f"{calls.spell(function, row.clock)} is required, but {does}: {row.reason}")
    return list(dict.fromkeys(failures))


def verify(*, abi: str | None = None, require: Sequence[str] = (), witness: str | None = None) -> Verification:
    """Call every export in a child process, with the kernel as witness of each syscall."""
    if witness is not None and witness not in WITNESSES:
        raise InputError(f"there is no witness '{witness}'", suggest(witness, list(WITNESSES)))
    vdso = machine_vdso(abi)
    known = list(dict.fromkeys([*FUNCTIONS, *vdso.by_short_name]))
    required = [calls.parse_call(text, known) for text in ([require] if isinstance(require, str) else require)]
    source = clocksource().current
    rows = []
    with contextlib.ExitStack() as stack:
        caller, witness = _armed(stack, vdso, [witness] if witness else list(WITNESSES))
        for name in filter(vdso.by_short_name.__contains__, known):
            if name not in FUNCTIONS:
                rows.append(CallVerdict(name, None, NOT_CALLED, (), None, calls.why_left_alone(name)))
                continue
            asked = [clock for function, clock in required if function == name and clock is not None]
            for clock in dict.fromkeys([*_CLOCK_IDS, *asked]) if FUNCTIONS[name].takes_clock else [None]:
                try:
                    seen = check(caller, FUNCTIONS[name], clock)
                except ChildDied as death:
                    blocked = str(death) == "SIGSYS"
                    cause = "a seccomp filter here kills its syscall" if blocked else f"the check ended in {death}"
                    seen = Observation([], None if blocked else False, cause)
                    caller, _ = _armed(stack, vdso, [witness])
                rows.append(_verdict(name, clock, seen, source))
        if not caller.control():
            raise UnavailableError(f"the {witness} witness missed its closing control", "Try the other --witness.")
    return Verification(vdso.abi, witness, source, tuple(rows), tuple(_failures(rows, required)))
