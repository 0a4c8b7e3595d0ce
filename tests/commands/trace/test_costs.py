"""What calls cost: the sums on given prices, and the prices on this machine."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import MACHINE, ROOT, subject, x86_only
from vdsoscope.arch import descriptor
from vdsoscope.arch.base import syscall_numbers
from vdsoscope.commands.trace.costs import Call, Costs
from vdsoscope.host.timing import brief
from vdsoscope.host.vsyscall import vsyscall_mode

REALTIME, PROCESS, THREAD, COARSE, ALARM, AUXILIARY = 0, 2, 3, 5, 8, 16
OF_A_DESCRIPTOR, OF_A_PROCESS, OF_A_THREAD = ~7 << 3 | 3, ~1234 << 3 | 2, ~1234 << 3 | 6
UNKNOWN = (None, None)
CLOCKSOURCE = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource")
# By the clock that is timed.
TSC = {"vdso": {1: 20, 6: 4, 2: 330, 3: 230, None: 3}, "syscall": {1: 100, 6: 80, 2: 300, 3: 200, None: 70}}
HPET = {"vdso": {**TSC["vdso"], 1: 1010}, "syscall": {**TSC["syscall"], 1: 1000}}


def read(clock, kind="vdso", abi=MACHINE):
    return Call(kind, abi, "clock_gettime", clock)


def priced(monkeypatch, prices):
    """Costs of a made-up machine, and the cases that it is asked to time."""
    asked = []

    def time_briefly(cases):
        asked.extend(cases)
        return {case: prices[case.mechanism][case.clock] for case in cases if case.mechanism in prices}

    monkeypatch.setattr(brief, "time_briefly", time_briefly)
    return Costs(), asked


@pytest.mark.parametrize(
    ("prices", "call", "fell_back", "expected"),
    [
        (TSC, read(REALTIME), 0, (200, 1000)),
        (TSC, read(REALTIME), 3, (7 * 20 + 3 * 100, 1000)),
        (TSC, read(REALTIME), None, (200, 1000)),
        (TSC, read(AUXILIARY), 0, (200, 1000)),
        (TSC, read(COARSE), 0, (40, 40)),
        (TSC, read(PROCESS), 10, (3300, 3300)),
        (TSC, read(OF_A_PROCESS), 10, (3300, 3300)),
        (TSC, read(OF_A_THREAD), None, (2300, 2300)),
        (TSC, read(OF_A_DESCRIPTOR), 10, (1000, 1000)),
        (TSC, read(ALARM), None, (1000, 1000)),
        (TSC, read(REALTIME, "syscall"), 0, (1000, 1000)),
        (TSC, read(COARSE, "syscall"), 0, (800, 800)),
        (TSC, Call("vdso", MACHINE, "time", None), 0, (30, 30)),
        (TSC, Call("vdso", MACHINE, "gettimeofday", None), 0, (30, 700)),
        (TSC, Call("vdso", MACHINE, "clock_getres", REALTIME), 0, (200, 200)),
        (HPET, read(REALTIME), 10, (10100, 10100)),
        (HPET, read(REALTIME), None, (10100, 10100)),
        (HPET, read(REALTIME), 1, (9 * 4 + 1010, 10100)),
        (HPET, read(COARSE), 0, (40, 40)),
        ({"vdso": TSC["vdso"]}, read(REALTIME), 0, (200, None)),
        ({"vdso": TSC["vdso"]}, read(REALTIME), 1, UNKNOWN),
        ({"syscall": TSC["syscall"]}, read(REALTIME), 0, UNKNOWN),
    ],
)
def test_ten_calls_are_priced_by_the_way_that_each_took(monkeypatch, prices, call, fell_back, expected):
    costs, _ = priced(monkeypatch, prices)
    costs.measure([call])
    assert costs.estimate(call, 10, fell_back) == expected


@pytest.mark.parametrize(
    "call",
    [
        Call("vdso", MACHINE, "getrandom", None),
        Call("syscall", MACHINE, "getrandom", None),
        Call("syscall", MACHINE, "exit_group", None),
        Call("io_uring", MACHINE, "nop", None),
    ],
)
def test_a_call_whose_cost_goes_by_its_arguments_is_neither_made_nor_priced(monkeypatch, call):
    costs, asked = priced(monkeypatch, TSC)
    costs.measure([call])
    assert (asked, costs.estimate(call, 10, 0)) == ([], UNKNOWN)


def test_nothing_is_timed_twice_or_by_an_estimate(monkeypatch):
    costs, asked = priced(monkeypatch, {"vdso": TSC["vdso"]})
    assert (costs.estimate(read(REALTIME), 1, 0), asked) == (UNKNOWN, [])
    costs.measure([read(REALTIME), read(REALTIME)])
    costs.measure_common()
    assert len(asked) == len(set(asked))


def test_the_common_calls_stand_for_every_clock_id(monkeypatch):
    costs, asked = priced(monkeypatch, TSC)
    costs.measure_common()
    asked.clear()
    for function in ("clock_gettime", "clock_getres"):
        costs.measure(Call(kind, MACHINE, function, clock) for kind in ("vdso", "syscall") for clock in range(-99, 99))
    assert asked == []


@pytest.fixture(scope="module")
def here():
    if "jiffies" in CLOCKSOURCE.read_text():
        pytest.skip("needs a clock that is finer than the timer's tick")
    costs = Costs()
    costs.measure_common()
    return costs


def test_this_machines_prices_are_sane(here, abi):
    fine = here.estimate(read(REALTIME, abi=abi), 1, None)
    coarse = here.estimate(read(COARSE, abi=abi), 1, 0)
    syscall = here.estimate(read(REALTIME, "syscall", abi), 1, 0)
    assert 0.1 < coarse.cost_ns == coarse.slow_cost_ns < syscall.cost_ns <= fine.slow_cost_ns < 10**7
    assert 0.1 < fine.cost_ns <= fine.slow_cost_ns
    assert here.estimate(read(OF_A_THREAD, abi=abi), 1, 1).cost_ns > coarse.cost_ns


@x86_only
def test_a_vsyscall_has_a_price_if_there_is_the_page(here):
    cost = here.estimate(Call("vsyscall", "x86_64", "time", None), 1, 0).cost_ns
    assert (cost is None) == (vsyscall_mode() == "none")


def test_an_abi_that_does_not_run_here_has_no_price():
    costs = Costs()
    costs.measure([read(REALTIME, abi="arm")])
    assert costs.estimate(read(REALTIME, abi="arm"), 1, 0) == UNKNOWN


def test_no_price_comes_of_a_child_that_cannot_start(monkeypatch):
    def refuse(*_, **__):
        raise BlockingIOError(11, "Resource temporarily unavailable")

    monkeypatch.setattr(brief.Caller, "__init__", refuse)
    costs = Costs()
    costs.measure_common()
    assert costs.estimate(read(REALTIME), 1, 0) == UNKNOWN


def test_a_sandbox_that_kills_for_a_syscall_leaves_the_vdsos_price(here, slow):
    if slow:
        pytest.skip("needs a clocksource that the vDSO can read")
    script = f"""
import json
from vdsoscope.commands.trace.costs import Call, Costs
call, costs = Call("vdso", "{MACHINE}", "gettimeofday", None), Costs()
costs.measure([call])
print(json.dumps(costs.estimate(call, 1, 0)))
"""
    number = syscall_numbers(descriptor(MACHINE).syscalls)["gettimeofday"]
    command = [subject("sandboxed.c"), str(number), sys.executable, "-c", script]
    cost, slow_cost = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    assert cost > 0
    assert slow_cost is None
