"""The tracer's counts as the rows of a report."""

from dataclasses import replace

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Kind
from vdsoscope.arch.base import syscall_names
from vdsoscope.calls import clock_name
from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.names import FUNCTION_NAMES, OPCODES, SYSCALL_TABLES, UNKNOWN_OPERATION
from vdsoscope.commands.trace.results import CallCount

_KINDS = {
    Kind.VDSO: "vdso",
    Kind.HIDDEN: "syscall",
    Kind.VSYSCALL: "vsyscall",
    Kind.SYSCALL: "syscall",
    Kind.URING: "io_uring",
}
_KINDS_WITH_STACKS = (Kind.VDSO, Kind.SYSCALL)


def event_name(key: protocol.CountKey) -> str:
    if key.kind == Kind.SYSCALL:
        return syscall_names(SYSCALL_TABLES[key.abi]).get(key.syscall, f"syscall_{key.syscall}")
    if key.kind == Kind.URING and key.opcode == protocol.UNKNOWN_OPCODE:
        return UNKNOWN_OPERATION
    if key.kind == Kind.URING:
        return OPCODES.get(key.opcode, f"op_{key.opcode}")
    return FUNCTION_NAMES[key.function]


def _row_without_figures(facts: Facts, key: protocol.CountKey) -> CallCount:
    row = CallCount(
        _KINDS[Kind(key.kind)],
        event_name(key),
        clock_name(key.clock) if key.has_clock else None,
        count=0,
        fell_back=0,
        pid=key.pid or None,
        tid=key.tid or None,
        program=facts.programs.get(key.pid),
        vdso_would_serve=bool(key.vdso_would_serve),
    )
    if key.kind in _KINDS_WITH_STACKS and facts.request.by == "caller":
        return replace(row, caller=facts.callers.caller(key.caller))
    if key.kind in _KINDS_WITH_STACKS and facts.request.stacks and not facts.request.log:
        frames = facts.stacks.get(key.stack, [protocol.Frame.LOST])
        return replace(row, stack=tuple(map(facts.callers.label, frames)))
    return row


def _order(row: CallCount) -> tuple[int, str, str, int, int, str]:
    return -row.count, row.function, row.clock or "", row.pid or 0, row.tid or 0, repr((row.caller, row.stack))


def rows_of(facts: Facts) -> list[CallCount]:
    """The most frequent first."""
    sums: dict[CallCount, tuple[int, int]] = {}
    for count in facts.counts:
        before = sums.get(row := _row_without_figures(facts, count.key), (0, 0))
        fell = min(count.fell_back, count.calls)  # one under way at an attach has no call
        sums[row] = before[0] + count.calls, before[1] + fell
    blind = facts.blind()
    rows = [
        replace(row, count=calls, fell_back=None if row.kind == "vdso" and row.function in blind else fell)
        for row, (calls, fell) in sums.items()
    ]
    return sorted(rows, key=_order)
