"""top's figures, on real programs. They are sampled, so the bounds are wide."""

import os
import signal
import subprocess
import sys

import pytest

import vdsoscope
from tests.commands.top.sampling import (
    ENOUGH,
    access,
    as_a_user,
    let_run,
    need_the_kernel,
    need_the_machine,
    one_report,
    row_of,
    sampled,
    sampling,
    spender,
    spending,
    stopped,
)
from tests.support import need, output_of, run, running, subject, tool, wait_for


@pytest.fixture(params=["as it is", "as a user"])
def under(request):
    return as_a_user() if request.param == "as a user" else []


def flags_of(abi):
    return ["-m32"] * (abi == "i386")


def hidden(row):
    return row["vdso_share"] + (row["fallback_share"] or 0)


def names(row):
    return [each["function"].removesuffix("64") for each in row["functions"]]


@pytest.mark.slow
@pytest.mark.parametrize("call", ["clock_gettime", "gettimeofday"])
def test_the_function_is_named(abi, call, under, slow):
    with spending(call, flags=flags_of(abi), under=under) as child:
        row = sampled(child.pid, under)
    assert names(row) == [call]
    assert hidden(row) > (0.02 if slow else 0.3)
    assert row["functions"][0]["share"] == pytest.approx(hidden(row))
    assert slow or not row["fallback_share"]


@pytest.mark.slow
def test_a_fallback_is_charged_and_a_plain_syscall_is_not(abi):
    need_the_kernel()
    with spending("fallback", flags=flags_of(abi)) as child:
        row = sampled(child.pid)
    assert row["fallback_share"] > 0.1
    assert names(row) == ["clock_gettime"]
    assert row["functions"][0]["fallback_share"] == row["fallback_share"]
    with spending("syscall", flags=flags_of(abi)) as child:
        row = sampled(child.pid)
    assert (row["vdso_share"], row["fallback_share"], row["functions"]) == (0, 0, [])


@pytest.mark.slow
def test_the_share_is_near_perfs(tmp_path):
    need_the_kernel()
    need("fast-clock")
    if subprocess.run([tool("perf"), "--version"], capture_output=True).returncode:
        pytest.skip("needs a perf that runs")
    with sampling() as top:
        record = ["record", "-q", "-N", "-e", "cpu-clock", "-F", 1999, "-o", tmp_path / "data"]
        output_of("perf", *record, spender(), "clock_gettime", 30, 1, env={**os.environ, "SPENDER_NAME": "beside-perf"})
        (ours,) = (row for row in top.finish()["processes"] if row["command"] == "beside-perf")
    objects = output_of("perf", "script", "-f", "-i", tmp_path / "data", "-F", "ip,dso").splitlines()
    assert ours["vdso_share"] == pytest.approx(sum("[vdso]" in line for line in objects) / len(objects), abs=0.15)


@pytest.mark.slow
def test_most_hidden_time_comes_first_and_intervals_add_up(under):
    with (
        spending("clock_gettime", 3000, under=under) as light,
        spending("clock_gettime", under=under) as heavy,
        running(*under, subject("idle.c")) as idle,
        sampling("-p", f"{light.pid}, {idle.pid}", "-p", heavy.pid, under=under) as top,
    ):
        let_run(light.pid)
        let_run(heavy.pid)
        whole = top.finish()
    assert (whole["scope"], whole["interval"]) == ("pids", None)
    assert [row["pid"] for row in whole["processes"]] == [heavy.pid, light.pid, idle.pid]
    assert whole["next_command"].endswith(f"-p {heavy.pid}")
    assert (row_of(whole, idle.pid)["samples"], row_of(whole, idle.pid)["vdso_share"]) == (0, None)
    assert [part["interval"] for part in top.intervals] == list(range(1, len(top.intervals) + 1))
    for key in ("samples", "lost", "elapsed_ns"):
        assert sum(part[key] for part in top.intervals) == whole[key]


@pytest.mark.slow
def test_what_a_process_starts_is_followed_through_fork_and_exec(abi, under):
    """The children are gone before top looks, and each has its vDSO somewhere else."""
    script = 'echo ready; read go; for n in $(seq 40); do "$0" gettimeofday 0 0.01 2 >/dev/null; done; exec "$0" clock_gettime 0 $1'  # noqa: E501
    environment = {**os.environ, "SPENDER_NAME": "brief"}
    with (
        running(*under, "sh", "-c", script, spender(*flags_of(abi)), str(ENOUGH), env=environment) as shell,
        sampling("-p", shell.pid, under=under) as top,
    ):
        shell.stdin.close()
        whole = top.finish(interrupt=False)  # it ends with them
    children = [row for row in whole["processes"] if row["command"] == "brief" and row["pid"] != shell.pid]
    assert len(children) >= 30
    assert {name for row in children for name in names(row)} == {"gettimeofday"}
    assert all(row["ended"] for row in whole["processes"])
    assert names(row_of(whole, shell.pid)) == ["clock_gettime"]
    (together,) = (row for row in whole["ended"] if row["command"] == "brief")
    assert together["processes"] == len(children) + 1
    assert together["samples"] == sum(row["samples"] for row in children) + row_of(whole, shell.pid)["samples"]
    assert whole["next_command"] is None


@pytest.mark.slow
def test_a_fork_without_an_exec_has_its_parents_vdso(under):
    script = """if True:
        import os, time
        print("ready", flush=True), input()
        if not os.fork():
            while time.process_time() < 0.3:
                for _ in range(10000): time.monotonic()
        else:
            os.wait()"""
    with running(*under, sys.executable, "-c", script) as parent, sampling("-p", parent.pid, under=under) as top:
        print(file=parent.stdin, flush=True)
        child = top.finish(interrupt=False)["processes"][0]
    assert (child["pid"] != parent.pid, names(child)) == (True, ["clock_gettime"])


@pytest.mark.slow
def test_an_unrelated_process_that_starts_later_is_found(under):
    with sampling(under=under) as top, spending("clock_gettime", under=under) as child:
        top.until(lambda part: any(row["pid"] == child.pid and row["functions"] for row in part["processes"]))
        assert names(row_of(top.finish(), child.pid)) == ["clock_gettime"]


@pytest.mark.slow
def test_no_sample_counts_twice_in_a_process_whose_fork_was_lost():
    """The process has inherited events. top does not know of its fork, and so opens more events for it."""
    under = as_a_user()
    pinned = [tool("taskset"), "-c", str(min(os.sched_getaffinity(0))), *under]
    script = """echo ready; read go; "$0" clock_gettime 0 "$1" >/dev/null; for n in $(seq 9); do /bin/true; done
        SPENDER_NAME=twice "$0" clock_gettime 0 1.5; read end"""
    overflowing = 1.2 * 997 / access(under)["sample_hz"]
    with running(*pinned, "sh", "-c", script, spender(), str(overflowing)) as shell, sampling(under=under) as top:
        with stopped(top.sampler):
            print(file=shell.stdin, flush=True)
            assert shell.stdout.readline() == "ready\n"
        top.until(lambda part: any(row["command"] == "twice" for row in part["ended"]))
        whole = top.finish()
    (row,) = (row for row in whole["processes"] if row["command"] == "twice")
    assert 0 < row["samples"] / whole["sample_hz"] < 1.35 * 1.5


@pytest.mark.slow
def test_a_user_is_told_what_is_not_seen():
    under = as_a_user()
    with spending("fallback", under=under) as child, sampling(under=under) as top:
        let_run(child.pid)
        whole = top.finish()
    assert whole["scope"] == "user"
    assert "your own processes" in whole["notes"][0]
    assert "your own processes" in whole["gaps"][0]["reason"]
    assert "kernel.perf_event_paranoid" in whole["notes"][-1]
    assert (row_of(whole, child.pid)["fallback_share"] is None) == (not whole["sees_kernel"])


@pytest.mark.slow
def test_a_process_that_is_out_of_reach_is_reported_and_the_rest_go_on():
    under = as_a_user()
    script = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); print('ready', flush=True); input()"
    with running(*under, sys.executable, "-c", script) as shy, spending("clock_gettime", under=under) as child:
        assert "not dumpable" in run("top", "-p", shy.pid, under=under, status=3).stderr
        data = one_report("-p", f"{shy.pid} {child.pid}", "--duration", 0.1, under=under)
    assert [row["pid"] for row in data["processes"]] == [child.pid]
    assert [row["pid"] for row in data["not_watched"]] == [shy.pid]


@pytest.mark.slow
def test_more_threads_than_descriptors():
    under = as_a_user()
    needed = 200 * os.cpu_count()
    with spending("clock_gettime", under=under, SPENDER_SLEEPERS="200") as crowd:
        soft = [tool("prlimit"), f"--nofile=100:{2 * needed}", *under]
        assert names(sampled(crowd.pid, soft)) == ["clock_gettime"]
        hard = [tool("prlimit"), f"--nofile={needed // 2}", *under]
        assert "ulimit -n" in run("top", "-p", crowd.pid, under=hard, status=3).stderr


def test_the_descriptors_of_ended_threads_are_closed():
    under = as_a_user()
    with (
        running(*under, subject("idle.c")) as idle,
        spending("syscall", 3000, under=under, SPENDER_SLEEPERS="50") as crowd,
        sampling("-p", idle.pid, "-p", crowd.pid, under=under) as top,
    ):
        folder = f"/proc/{top.sampler}/fd"
        before = len(os.listdir(folder))
        crowd.kill()
        top.until(lambda _: len(os.listdir(folder)) < before - 50)
        assert row_of(top.finish(), crowd.pid)["ended"]


@pytest.mark.slow
def test_lost_samples_are_counted_even_if_nothing_follows_them(under):
    with (
        running(*under, subject("idle.c")) as idle,
        spending("clock_gettime", under=under) as child,
        sampling("-p", idle.pid, "-p", child.pid, under=under) as top,
    ):
        if len(os.sched_getaffinity(0)) > 1:
            for tid in os.listdir(f"/proc/{child.pid}/task"):
                os.sched_setaffinity(int(tid), [min(os.sched_getaffinity(0))])
        with stopped(top.sampler):
            let_run(child.pid, 2 * 997 / top.intervals[0]["sample_hz"])  # twice what a ring holds
            child.send_signal(signal.SIGSTOP)
        whole = top.finish()
    assert whole["lost"] > 100
    assert any("lost" in note for note in whole["notes"])
    assert any("lost" in gap["reason"] for gap in whole["gaps"])
    assert names(row_of(whole, child.pid)) == ["clock_gettime"]


@pytest.mark.slow
def test_it_neither_traces_nor_signals_nor_reads_a_process(tmp_path):
    access()
    with spending("clock_gettime") as child:
        strace = [tool("strace"), "-f", "-o", tmp_path / "log"]
        run("top", "-p", child.pid, "--duration", 0.2, under=strace)
    log = (tmp_path / "log").read_text()
    assert "perf_event_open(" in log
    assert not [word for word in ("ptrace(", "process_vm_", f"kill({child.pid}", f'{child.pid}/mem"') if word in log]


def test_the_machine_has_no_kernel_threads_in_it():
    need_the_machine()
    data = one_report("--duration", 0.5)
    assert data["samples"] >= sum(row["samples"] for row in data["processes"])
    assert not [row for row in data["processes"] if (row["command"] or "").startswith(("kworker", "swapper"))]


def test_the_api():
    access()
    with spending("clock_gettime") as child:
        results = []
        wait_for(lambda: results.append(vdsoscope.top(child.pid, duration=0.2)) or results[-1].processes[0].functions)
    (row,) = results[-1].processes
    assert (row.pid, row.functions[0].function) == (child.pid, "clock_gettime")
    assert f'vdsoscope_top_vdso_ratio{{pid="{child.pid}"' in vdsoscope.to_prometheus(results[-1])
    with pytest.raises(vdsoscope.InputError):
        vdsoscope.top([])


def test_a_masters_existing_workers_are_said_not_to_be_sampled():
    need("perf")
    with running(subject("service.c"), "2", "5000") as master:
        notes = vdsoscope.top(master.pid, duration=0.1).notes
    assert "Existing descendants are not sampled (2)" in notes[0]
