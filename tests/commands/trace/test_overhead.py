"""How much CPU time the search for callers is said to add, from timings that real runs gave."""

import pytest

from vdsoscope._native import protocol
from vdsoscope.commands.trace.overhead import added_cpu_ns

CALLS, TIMED = 1_000_000, 1000


def own_ns_per_call(cpu, work, gap, read):
    timing = protocol.TimingTotals(calls=TIMED, work_ns=work * TIMED, gaps=TIMED, gap_ns=gap * TIMED)
    times = protocol.IntervalMessage(elapsed_ns=10**9, cpu_ns=cpu * CALLS, knows_cpu=True, timing=timing)
    added = added_cpu_ns(times, CALLS, takes_stacks=False, read_ns=read)
    return None if added is None else cpu - added / CALLS


@pytest.mark.parametrize("timings", [(349, 252, 110, 28), (345, 251, 114, 28), (376, 281, 125, 27)])
def test_work_between_bursts_of_calls_is_the_programs_own(timings):
    """A Node service, which takes 105 ns for each call when it is only counted. Timed gaps lie within the bursts."""
    assert own_ns_per_call(*timings) == pytest.approx(105, rel=0.15)


def test_where_the_hook_takes_nearly_all_the_time_the_gaps_decide():
    assert own_ns_per_call(2090, 2000, 120, 28) == pytest.approx(61, abs=1)


def test_two_estimates_that_are_far_apart_give_none():
    assert own_ns_per_call(2090, 2000, 80, 28) is None
