"""The first line of a count says whether there is anything to gain, and the next step follows from it."""

from dataclasses import replace

import pytest

from tests.render.counts import count_of, python, row
from vdsoscope import Gap
from vdsoscope.commands.trace.request import Output, make_request
from vdsoscope.render.trace.costs import verdict
from vdsoscope.render.trace.next_steps import after_trace


def taking(share, *others, **more):
    """A second of CPU time, of which clock reads take this share."""
    return count_of(row(round(share * 10**9 / 20), python("handle")), *others, **more)


@pytest.mark.parametrize(
    ("share", "start"),
    [(0.006, "Nothing to gain: "), (0.02, "Little to gain: "), (0.3, "Worth reducing: ")],
)
def test_the_advice_comes_first(share, start):
    assert verdict(taking(share)).startswith(start)


def test_the_cost_of_a_slow_clocksource_is_given_unless_it_is_tiny():
    assert verdict(taking(0.02)).endswith("If the clocksource became slow, that share would be 17% or more.")
    assert verdict(taking(0.00001)).endswith("under 0.1% of its CPU time on 500 clock reads a second.")


def test_a_large_share_of_an_idle_program_is_little():
    sentence = verdict(taking(0.3, elapsed_ns=1000 * 10**9))
    assert (sentence.startswith("Little to gain: "), "idle" in sentence) == (True, True)


def test_nothing_to_gain_is_not_said_of_what_was_not_seen_or_priced():
    unpriced = replace(row(10**6, python("token"), cost_ns=None, slow_cost_ns=None), function="getrandom", clock=None)
    for report in (taking(0.006, gaps=(Gap("a", "b", "c"),)), taking(0.006, unpriced), count_of(unpriced)):
        assert verdict(report).startswith("The gain is unknown: ")
    assert verdict(taking(0.006, replace(unpriced, count=3))).startswith("Nothing to gain: ")
    assert "1,000,000 other calls" in verdict(taking(0.006, unpriced))


def steps(report, **options):
    return after_trace(report, make_request(Output(), command="true", **options))


def test_with_nothing_to_gain_there_is_no_closer_look():
    assert steps(taking(0.006), by="caller") == steps(taking(0.006)) == []
    assert "caller" in steps(taking(0.3))[0].words
    assert steps(taking(0.3), by="caller") == []


def test_who_looks_for_certain_calls_is_shown_their_callers_whatever_they_cost():
    assert "caller" in steps(taking(0.006), only=["wall"])[0].words
    assert "caller" in steps(taking(0.006, max_calls=0), max_calls=0)[0].words
    assert steps(taking(0.006), only=["wall"], by="caller") == []
