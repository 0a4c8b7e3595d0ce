"""warp on slow clocksources, without a vDSO, on aarch64, and as root."""

import pytest

from tests.guest.matrix import WARPED_DATE

pytestmark = pytest.mark.guest
A_DAY = 86400


def test_every_read_is_warped_once(guest, seen):
    steps = [step for step in seen if step.startswith("warp ") and step != "warp waits"]
    assert "warp agree" in steps
    assert {step: seen.text(step) for step in steps if not 0 <= int(seen.text(step)) - WARPED_DATE < A_DAY} == {}


@pytest.mark.where(holds=lambda guest: guest.thorough)
def test_root_cannot_set_the_machines_clock(guest, seen):
    assert seen["warp set"]["status"] == 0
    assert seen["year after warp"] == seen["year"] and int(seen["year"]) > 2020


@pytest.mark.where(holds=lambda guest: guest.thorough or str(guest) == "amd64 6.1 vdso=0")
def test_every_wait_is_translated(guest, seen):
    """Each wait is for 1,000 s of the warp's time, which is 2 s, and has checked itself by the warp's clock."""
    assert 2 <= seen["warp waits"]["ns"] / 1e9 < 500
    lacking = [line for line in seen.text("warp waits").splitlines() if " " in line]
    assert lacking == ["lacking futex-wait-date"] * (guest.version == "6.1")


@pytest.mark.where(holds=lambda guest: guest.thorough)
def test_steering_skipping_and_seeds(guest, seen):
    stepped, advanced, (overruns,) = seen["steering"]
    assert stepped == ["cancellable", "futex-date", "sleep-date", "timer-date", "timerfd-date"]
    assert (advanced, overruns) == (["alarm", "epoll", "sleep", "timer", "timerfd"], str(24 * 60))
    assert (seen.text("skipping"), seen["skipping"]["ns"] < 600e9) == ("", True)
    assert seen.text("seed 1") == seen.text("seed 2") and len(set(seen.text("seed 1").split())) == 7
