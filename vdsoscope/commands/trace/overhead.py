"""Estimate how much of the traced processes' CPU time the tracing itself has added."""

from vdsoscope._native import protocol

# Besides the program's own time, a timed gap holds the trampoline and the timing itself. They take as long as this many
# clock reads, as found with loops whose own time is known. bench_costs shows how good the result is.
_READS_IN_A_GAP = 2.1
# The hook's time is known to within this share of it.
_NOISE = 0.06
_MOST_DISAGREEMENT = 2  # the ratio between the two estimates of the program's own time
_FEWEST_TIMED_CALLS = 8

# What was not timed is priced generously. If it might be more than a fifth of the CPU time, there is no estimate.
_DEAR_CALLER_NS, _DEAR_STACK_NS, _DEAR_SYSCALL_STOP_NS = 200, 5000, 5000
_MOST_UNTIMED = 0.2


def timing_since(now: protocol.TimingTotals, before: protocol.TimingTotals) -> protocol.TimingTotals:
    return protocol.TimingTotals(*(getattr(now, name) - getattr(before, name) for name, *_ in now._fields_))


def _added_by_walks(timing: protocol.TimingTotals, cpu_ns: int, calls: int, read_ns: float) -> float | None:
    """native/hook/timing.h says what is timed. The work includes a clock read, which makes up for the trampoline.

    Subtracting the hook's time is noisy where that is nearly all the time. The gaps are precise, but they miss a
    program's work between bursts of calls. So the gaps count only where the subtraction roughly confirms them.
    """
    hook_ns = calls * timing.work_ns / timing.calls
    own_ns_in_gaps = calls * max(timing.gap_ns / max(timing.gaps, 1) - _READS_IN_A_GAP * read_ns, 0)
    own_ns = cpu_ns - hook_ns
    if own_ns_in_gaps and own_ns - own_ns_in_gaps < _NOISE * hook_ns:
        if own_ns > _MOST_DISAGREEMENT * own_ns_in_gaps:
            return None
        own_ns = own_ns_in_gaps
    return float(min(max(cpu_ns - own_ns, 0), cpu_ns))


def added_cpu_ns(times: protocol.IntervalMessage, walks: int, takes_stacks: bool, read_ns: float | None) -> int | None:
    """`walks` is the number of calls whose callers or stacks were taken. None if there is no good estimate."""
    timing = times.timing
    added: float | None = 0.0
    untimed = timing.syscall_stops * _DEAR_SYSCALL_STOP_NS
    if walks and read_ns and timing.calls >= _FEWEST_TIMED_CALLS:
        added = _added_by_walks(timing, times.cpu_ns, walks, read_ns)
    else:
        untimed += walks * (_DEAR_STACK_NS if takes_stacks else _DEAR_CALLER_NS)
    if added is None or not times.knows_cpu:
        return None
    return round(added) if untimed <= _MOST_UNTIMED * (times.cpu_ns - added) else None
