"""Brief timing, against a probe whose calls take as long as a test says."""

import random

import pytest

from tests.support import MACHINE
from vdsoscope._native.probe_protocol import Request
from vdsoscope.host.caller import Caller, Reply
from vdsoscope.host.timing.brief import time_briefly
from vdsoscope.host.timing.cases import Case

CASE = Case("syscall", "clock_gettime", 1, MACHINE)


def timed(monkeypatch, ns_of_loop, result=0):
    """The price that is found, or None, and the time of all the loops."""
    spent = []

    def run(_, *requests):
        times = [round(ns_of_loop(Request.from_buffer_copy(request).count)) for request in requests]
        spent.extend(times)
        return [Reply(result, False, (), b"", ns, 0) for ns in times]

    monkeypatch.setattr(Caller, "run", run)
    return time_briefly([CASE]).get(CASE), sum(spent)


@pytest.mark.parametrize(("call", "overhead"), [(0.9, 60), (25, 500), (3, 15_000), (1_400, 1_400), (15_000, 15_000)])
def test_quick_and_slow_calls_are_timed_in_under_a_millisecond(monkeypatch, call, overhead):
    price, spent = timed(monkeypatch, lambda calls: overhead + calls * call)
    assert price == pytest.approx(call, rel=0.01)
    assert spent < 1_000_000


def test_interrupted_loops_do_not_count(monkeypatch):
    chance = random.Random(1)
    for _ in range(20):
        price, _ = timed(monkeypatch, lambda calls: 500 + 25 * calls + 3_000_000 * (chance.random() < 0.2))
        assert price == pytest.approx(25, rel=0.01)


def test_a_clock_that_moves_with_the_tick_gives_no_price(monkeypatch):
    chance = random.Random(1)
    assert timed(monkeypatch, lambda _: 4_000_000 * (chance.random() < 0.2))[0] is None


def test_a_call_that_is_refused_gives_no_price(monkeypatch):
    assert timed(monkeypatch, lambda calls: 500 + 25 * calls, result=-1)[0] is None
