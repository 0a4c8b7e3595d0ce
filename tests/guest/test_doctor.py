"""A slow clocksource and a filter against its fallback, so that no fine clock read works, not even Python's."""

import pytest

pytestmark = pytest.mark.guest
under_filters = pytest.mark.where(holds=lambda guest: guest.tries_filters)


@under_filters
def test_a_refused_fallback_gets_a_full_report(seen):
    report = seen.json("refused doctor", status=1)
    findings = {finding["id"]: finding for finding in report["findings"]}
    assert report["clock_read_ns"] is None
    assert [name for name in findings if findings[name]["severity"] == "problem"] == ["clock-speed", "clock-fallback"]
    assert "(cost not measured), with clocksource hpet" in findings["clock-speed"]["message"]
    assert "a seccomp filter refuses the fallback syscall: clock_gettime" in findings["clock-fallback"]["message"]
    assert (findings["clock-values"]["severity"], findings["trace"]["severity"]) == ("warning", "warning")


@under_filters
def test_a_refused_reading_is_not_called_correct(seen):
    rows = {(row["function"], row["clock"]): row for row in seen.json("refused verify")["calls"]}
    row = rows["clock_gettime", "CLOCK_MONOTONIC"]
    assert (row["verdict"], row["error"], row["correct"]) == ("kernel", "-EPERM", None)


@under_filters
def test_a_fatal_fallback_is_named(seen):
    assert "a seccomp filter that kills for clock_gettime" in seen.text("killed doctor", status=3)
