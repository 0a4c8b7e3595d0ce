"""A zero means none: whatever top did not sample is a gap, in the text, the JSON and the metrics alike."""

import json
import os
import sys

import pytest

import vdsoscope
from tests.commands.top.sampling import (
    access,
    as_a_user,
    let_run,
    need_the_machine,
    row_of,
    sampling,
    spender,
    spending,
)
from tests.commands.trace.watching import ask
from tests.support import in_own_mount_namespace, output_of, run, running, subject
from vdsoscope.commands.top import cpus

ONLINE = "/sys/devices/system/cpu/online"


def reasons(report):
    return " ".join(gap["reason"] for gap in report["gaps"])


@pytest.mark.slow
def test_a_masters_existing_worker_is_recorded_in_every_format():
    access()
    with running("sh", "-c", '"$0" clock_gettime 0 0; :', spender()) as master:
        worker = int(output_of("pgrep", "-P", master.pid))
        options = ["top", "-p", master.pid, "--duration", 0.1, "--format"]
        text, data, metrics = (run(*options, each).stdout for each in ("text", "json", "prometheus"))
    data = json.loads(data)
    (gap,) = (gap for gap in data["gaps"] if f"(pid {worker})" in gap["subject"])
    assert [each["pid"] for each in data["not_watched"]] == [worker]
    assert (str(vdsoscope.Gap(**gap)) in text, "used no measurable CPU time" in text) == (True, False)
    assert "vdsoscope_top_unwatched_processes 1\n" in metrics
    assert f"vdsoscope_top_gaps {len(data['gaps'])}\n" in metrics
    assert f'vdsoscope_top_gap_info{{subject="{gap["subject"]}",reason="{gap["reason"]}"' in metrics


def test_a_process_that_is_sampled_throughout_leaves_no_gap():
    need_the_machine()
    with spending("clock_gettime") as child:
        result = vdsoscope.top(child.pid, duration=0.2)
    assert (result.gaps, "vdsoscope_top_gaps 0\n" in vdsoscope.to_prometheus(result)) == ((), True)


@pytest.mark.slow
@pytest.mark.parametrize("listed", ["{other}", "4000-4003", "{other},4000"])
@pytest.mark.parametrize("is_privileged", [True, False])
def test_the_cpus_in_use_are_sampled_whatever_sysfs_lists(tmp_path, listed, is_privileged):
    access()
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        pytest.skip("needs two CPUs")
    other, used = allowed[0], allowed[-1]
    (tmp_path / "online").write_text(listed.format(other=other) + "\n")
    user = [] if is_privileged else as_a_user()
    under = [*in_own_mount_namespace(f"mount --bind {tmp_path}/online {ONLINE}"), "taskset", "-c", str(other), *user]
    with spending("clock_gettime", under=["taskset", "-c", str(used), *user]) as child:
        run("top", "--duration", 0.01, under=under)  # a refusal must fail this test, where sampling() would skip it
        with sampling("-p", child.pid, under=under) as top:
            let_run(child.pid)
            whole = top.finish()
    assert row_of(whole, child.pid)["vdso_share"] > 0
    assert not [gap for gap in whole["gaps"] if gap["subject"].startswith("CPU")]


def test_a_cpu_that_comes_online_is_a_gap(monkeypatch):
    access()

    def bring_one_online(_):
        monkeypatch.setattr(cpus, "_listed_as_online", lambda: {*os.sched_getaffinity(0), 4000})

    with running(subject("idle.c")) as child:
        whole = vdsoscope.top(child.pid, duration=0.6, interval=0.1, on_interval=bring_one_online)
    assert "CPU 4000" in [gap.subject for gap in whole.gaps]


@pytest.mark.slow
def test_a_vdso_that_is_moved_is_found_again_and_the_time_between_is_a_gap():
    with running(subject("moving_vdso.c")) as child, sampling("-p", child.pid) as top:
        ask(child, "spin")
        top.until(lambda part: part["samples"] == 0)
        ask(child, "move")
        ask(child, "spin")
        whole = top.finish()
    assert "moved its vDSO" in reasons(whole)


@pytest.mark.slow
def test_threads_that_are_too_brief_for_a_sample_are_a_gap():
    under = as_a_user()
    script = "import threading\nprint('ready', flush=True)\ninput()\n"
    script += (
        "for _ in range(20): thread = threading.Thread(); thread.start(); thread.join()\nprint('done', flush=True)\n"
    )
    with (
        running(*under, sys.executable, "-c", script + "input()") as child,
        sampling("-p", child.pid, under=under) as top,
    ):
        ask(child, "go")
        assert "before their first sample" in reasons(top.finish())
