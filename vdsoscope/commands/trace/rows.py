"""The tracer's counts as the rows of a report."""

import functools
import operator
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Kind
from vdsoscope.arch.base import syscall_names
from vdsoscope.calls import clock_name
from vdsoscope.commands.trace.costs import Call
from vdsoscope.commands.trace.facts import Change, Counts, Facts
from vdsoscope.commands.trace.results import UNATTRIBUTED, CallCount, short_path
from vdsoscope.engine.frames import Caller
from vdsoscope.engine.names import FUNCTION_NAMES, OPCODES, SYSCALL_TABLES, UNKNOWN_OPERATION
from vdsoscope.host.helpers import LIVE_ABIS

_KINDS = {
    Kind.VDSO: "vdso",
    Kind.HIDDEN: "syscall",
    Kind.VSYSCALL: "vsyscall",
    Kind.SYSCALL: "syscall",
    Kind.URING: "io_uring",
}
_KINDS_WITH_STACKS = (Kind.VDSO, Kind.SYSCALL)
_CLOCKS_BY_TYPE = {
    protocol.ANY_THREAD_CLOCK: "THREAD_CPU_CLOCK",
    protocol.ANY_PROCESS_CLOCK: "PROCESS_CPU_CLOCK",
    protocol.ANY_DEVICE_CLOCK: "DEVICE_CLOCK",
    protocol.ANY_INVALID_CLOCK: "INVALID_CLOCK",
}
_NAMED_BY_FILE = ("python", "javascript")

_Named = list[tuple[str, Caller]]  # the frames of one site, outermost first, each with its label


def event_name(key: protocol.CountKey) -> str:
    if key.kind == Kind.SYSCALL:
        return syscall_names(SYSCALL_TABLES[key.abi]).get(key.syscall, f"syscall_{key.syscall}")
    if key.kind == Kind.URING and key.opcode == protocol.UNKNOWN_OPCODE:
        return UNKNOWN_OPERATION
    if key.kind == Kind.URING:
        return OPCODES.get(key.opcode, f"op_{key.opcode}")
    return FUNCTION_NAMES[key.function]


def _program(facts: Facts, key: protocol.CountKey) -> str | None:
    if key.pid and "program" not in facts.request.observation.by:
        return facts.programs.get(key.pid)
    path = facts.executables.get(key.executable)
    return os.path.basename(path) if path else None


def _row_without_figures(facts: Facts, key: protocol.CountKey, named: Callable[[int], _Named]) -> CallCount:
    row = CallCount(
        _KINDS[Kind(key.kind)],
        event_name(key),
        _CLOCKS_BY_TYPE.get(key.clock, clock_name(key.clock)) if key.has_clock else None,
        count=0,
        fell_back=0,
        pid=key.pid or None,
        tid=key.tid or None,
        program=_program(facts, key),
        vdso_would_serve=bool(key.vdso_would_serve),
        thread=facts.threads.get(key.tid),
        executable=facts.executables.get(key.executable),
    )
    observation = facts.request.observation
    if key.kind not in _KINDS_WITH_STACKS or facts.request.output.is_log or not observation.unwinds:
        return row
    stack = facts.stacks.get(key.stack, [protocol.Frame.LOST if observation.stacks else key.caller])
    caller = facts.session.callers.caller(stack, key.kind == Kind.SYSCALL) if "caller" in observation.by else None
    if not observation.stacks:
        return replace(row, caller=caller)
    labels, frames = zip(*(each for number in stack for each in named(number)), strict=True)
    if stack == [protocol.Frame.LOST]:
        labels = (UNATTRIBUTED,)
    return replace(row, caller=caller, stack=labels, frames=frames if caller else None)


def _named(facts: Facts, number: int) -> _Named:
    frames = facts.session.callers.frames([number])
    return [
        (_label(name, frame), frame) for name, frame in zip(facts.session.callers.labels([number]), frames, strict=True)
    ]


def _label(name: str, frame: Caller) -> str:
    """A script's names, such as main or <module>, say little without their file."""
    return f"{name} ({short_path(frame.file)})" if frame.file and frame.language in _NAMED_BY_FILE else name


def _order(row: CallCount) -> tuple[int, str, str, int, int, str]:
    rest = repr((row.caller, row.stack, row.executable))
    return -row.count, row.function, row.clock or "", row.pid or 0, row.tid or 0, rest


def _call_of(key: protocol.CountKey) -> Call:
    abi = LIVE_ABIS[key.abi] if key.abi < len(LIVE_ABIS) else SYSCALL_TABLES[-1]
    return Call(_KINDS[Kind(key.kind)], abi, event_name(key), key.clock if key.has_clock else None)


def calls_in(facts: Facts) -> set[Call]:
    return {_call_of(change.key) for change in facts.totals.whole()}


class _Figures(NamedTuple):
    calls: int
    fell_back: int | None
    cost_ns: int | None
    slow_cost_ns: int | None

    def combined(self, other: "_Figures", how: Callable[[int, int], int]) -> "_Figures":
        rest = (None if a is None or b is None else how(a, b) for a, b in zip(self[1:], other[1:], strict=True))
        return _Figures(how(self.calls, other.calls), *rest)


def _figures(facts: Facts, call: Call, counts: Counts, is_blind: bool) -> _Figures:
    # If a call was under way at the attach, its fallback is counted but the call itself is not.
    fell_back = None if is_blind else min(counts.fell_back, counts.calls)
    estimates = facts.costs.estimate(call, counts.calls, fell_back)
    return _Figures(counts.calls, fell_back, *(None if each is None else round(each) for each in estimates))


def rows_of(facts: Facts, changes: Iterable[Change]) -> list[CallCount]:
    """Return the rows, most frequent first.

    Each figure is the difference of two rounded totals, so that the intervals add up exactly to the whole.
    """
    blind = facts.blind()
    if facts.request.observation.unwinds:
        facts.session.callers.refresh()
    named = functools.cache(functools.partial(_named, facts))
    sums: dict[CallCount, _Figures] = {}
    for key, before, after in changes:
        call = _call_of(key)
        is_blind = call.kind == "vdso" and call.function in blind
        figures = _figures(facts, call, after, is_blind)
        if before.calls:
            figures = figures.combined(_figures(facts, call, before, is_blind), operator.sub)
        if figures.calls or figures.fell_back:
            row = _row_without_figures(facts, key, named)
            sums[row] = sums[row].combined(figures, operator.add) if row in sums else figures
    rows = [
        replace(row, count=calls, fell_back=fell_back, cost_ns=cost, slow_cost_ns=slow_cost)
        for row, (calls, fell_back, cost, slow_cost) in sums.items()
    ]
    return sorted(rows, key=_order)
