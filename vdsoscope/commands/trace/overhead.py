"""Estimate how much of the traced processes' CPU time the tracing itself has added."""

from vdsoscope._native import protocol

# The trampoline's part cannot be timed from within the hook. It takes about this share of the time of a clock read.
_TRAMPOLINE_IN_READS = 0.6
# A difference of two large times is noise, if it is less than this share of them.
_NOISE = 0.1
_FEWEST_TIMED_CALLS = 8

# What was not timed is priced generously. If it might be more than a fifth of the CPU time, there is no estimate.
_DEAR_CALLER_NS, _DEAR_STACK_NS, _DEAR_SYSCALL_STOP_NS = 200, 5000, 5000
_MOST_UNTIMED = 0.2


def timing_since(now: protocol.TimingTotals, before: protocol.TimingTotals) -> protocol.TimingTotals:
    return protocol.TimingTotals(*(getattr(now, name) - getattr(before, name) for name, *_ in now._fields_))


def _added_by_walks(timing: protocol.TimingTotals, cpu_ns: int, calls: int, read_ns: float) -> float:
    """native/hook/timing.h says what is timed. Each timed span includes one reading of the hook's own."""
    trampoline_ns = _TRAMPOLINE_IN_READS * read_ns
    hook_ns = calls * (max(timing.work_ns / timing.calls - read_ns, 0) + trampoline_ns)
    own_ns_in_gaps = calls * max(timing.gap_ns / max(timing.gaps, 1) - read_ns - trampoline_ns, 0)
    own_ns = cpu_ns - hook_ns
    if own_ns - own_ns_in_gaps < _NOISE * hook_ns:
        own_ns = own_ns_in_gaps or own_ns
    return float(min(max(cpu_ns - own_ns, 0), cpu_ns))


def added_cpu_ns(times: protocol.IntervalMessage, walks: int, takes_stacks: bool, read_ns: float | None) -> int | None:
    """`walks` is the number of calls whose callers or stacks were taken. None if there is no good estimate."""
    timing = times.timing
    added, untimed = 0.0, timing.syscall_stops * _DEAR_SYSCALL_STOP_NS
    if walks and read_ns and timing.calls >= _FEWEST_TIMED_CALLS:
        added = _added_by_walks(timing, times.cpu_ns, walks, read_ns)
    else:
        untimed += walks * (_DEAR_STACK_NS if takes_stacks else _DEAR_CALLER_NS)
    return round(added) if times.knows_cpu and untimed <= _MOST_UNTIMED * (times.cpu_ns - added) else None
