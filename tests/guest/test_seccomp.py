"""A profile is judged for the guest's own architecture and clocksource."""

import pytest

pytestmark = pytest.mark.guest


def test_a_profile(guest, seen):
    report = seen.json("profile")
    on_arm = ["clock_getres"] * (guest.arch == "arm64")
    assert report["profiles"][0]["abis"] == [guest.machine]
    assert report["fallback_denied"] == ["clock_gettime", "gettimeofday"]
    if not guest.has_vdso:
        assert report["bypassed"] == []
    elif guest.slow:  # the coarse clocks are still served
        assert report["bypassed"] == [*on_arm, "clock_gettime"]
    else:
        assert report["bypassed"] == [*on_arm, "clock_gettime", "gettimeofday"]
    assert ("gettimeofday" in report["broken_here"]) == (guest.slow or not guest.has_vdso)


@pytest.mark.where(holds=lambda guest: guest.thorough)
@pytest.mark.parametrize("job", ["epoll", "nap"])
def test_a_process_sleeps_on_while_its_filter_is_read(seen, job):
    sleepers = seen.part("filtered sleepers")
    assert sleepers.json(job)["profiles"][0]["is_filtered"]
    assert (sleepers[job]["still asleep"], sleepers[job]["its status"]) == (True, 0)


@pytest.mark.where(holds=lambda guest: guest.thorough)
def test_a_trace_does_not_resume_a_sleep_by_a_forbidden_syscall(seen):
    sleepers = seen.part("filtered sleepers")
    assert sleepers.summary("traced nap")["detached"]
    assert (sleepers["traced nap"]["still asleep"], sleepers["traced nap"]["its status"]) == (True, 0)
