"""top under a slow clocksource, and at each level of kernel.perf_event_paranoid."""

import pytest

pytestmark = pytest.mark.guest


def rows_of(report):
    return {row["pid"]: row for row in report["processes"]}


@pytest.mark.where(holds=lambda guest: guest.tries_top)
def test_the_fallback_share(guest, seen):
    rows = rows_of(seen.part("top").json("top"))
    for pid, function in zip(
        seen["top"]["pids"], ["clock_gettime", *["clock_gettime64"] * guest.runs_i386], strict=True
    ):
        row = rows[pid]
        assert row["functions"][0]["function"] == function
        if guest.slow:
            assert row["fallback_share"] > max(0.25, row["vdso_share"])
        else:
            assert (row["vdso_share"] > 0.05, row["fallback_share"]) == (True, 0)


@pytest.mark.where(holds=lambda guest: guest.tries_top)
def test_a_tree_and_a_cgroup_into_a_file(guest, seen):
    report = seen.part("top").json("service")
    spenders = [row for row in report["processes"] if row["command"] != "sh" and row["samples"]]
    assert seen["top"]["pids"][0] in [row["pid"] for row in spenders]
    assert [row["title"].split()[1:] for row in spenders] == [["clock_gettime", "0", "0"]] * 2
    assert report["not_watched"] == []


@pytest.mark.where(holds=lambda guest: guest.tries_yama)
def test_what_a_user_sees_at_each_level(guest, seen):
    levels = seen.part("paranoia")
    own, roots = levels["own"], levels["root's"]
    assert "kernel.perf_event_paranoid is 3" in levels.text("3", status=3)
    reports = [levels.json(level) for level in "210"]
    assert [report["scope"] for report in reports] == ["user", "user", "machine"]
    at_2, at_1, at_0 = map(rows_of, reports)
    assert at_2[own]["fallback_share"] is None
    assert min(at_1[own]["fallback_share"], at_0[own]["fallback_share"]) > 0.25
    assert roots not in at_2 | at_1
    assert (at_0[roots]["vdso_share"], at_0[roots]["fallback_share"]) == (None, None)
    assert roots in [row["pid"] for row in reports[-1]["not_watched"]]
