"""Several processes, trees and cgroups are counted exactly, and all are left as they were."""

import contextlib
import json
import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import vdsoscope
from tests.commands.trace.servers import children_of, nginx, postgresql, worker_that_serves
from tests.commands.trace.watching import HOOK_MODES, ask, assert_ends_well, attached, program, started_in, vdso_bytes
from tests.support import COMMAND, MACHINE, output_of, run, running, subject, tool, wait_for, without_privilege
from vdsoscope.arch import descriptor
from vdsoscope.arch.base import syscall_numbers

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
attaches_to_any_process = pytest.mark.skipif(
    os.geteuid() != 0 and YAMA.exists() and YAMA.read_text() != "0\n", reason="needs the right to attach to any process"
)


def calls_while_open(master):
    """The workers' total so far, once they have made enough new calls for several to have come and gone."""
    goal = int(ask(master, "count")) + 100
    ask(master, "open")
    wait_for(lambda: int(ask(master, "count")) >= goal)
    return int(ask(master, "close"))


def counts_by_pid(seen):
    return {row["pid"]: row["count"] for row in seen.summary["calls"]}


def is_traced(pid):
    return "TracerPid:\t0\n" not in Path(f"/proc/{pid}/status").read_text()


@pytest.fixture
def three():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(running(subject("on_request.c"))) for _ in range(3)]


# Several processes


@pytest.mark.mostly_slow
@pytest.mark.parametrize("spelling", ["-p {0} -p {1} -p {2}", "-p {0},{1},{2},{0}", "-p {0}_{1} --pid {2}"])
def test_several_processes(three, spelling):
    options = [word.replace("_", " ") for word in spelling.format(*(child.pid for child in three)).split()]
    with attached("count", None, options=[*options, "--by", "process"]) as seen:
        for calls, child in enumerate(three, 1):
            ask(child, calls)
    assert counts_by_pid(seen) == {child.pid: calls for calls, child in enumerate(three, 1)}
    assert (seen.summary["complete"], seen.summary["detached"]) == (True, True)


def test_the_trace_goes_on_until_the_last_has_ended(three):
    command = [*COMMAND, "trace", "-p", ",".join(str(child.pid) for child in three)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached to 3 processes (3 threads)" in tracer.stderr.readline()
        for child in three:
            ask(child, 5)
            assert_ends_well(child)
        assert "+++ every process has ended +++\nstrace would have shown " in (log := tracer.stderr.read())
    assert (tracer.returncode, "these 15 calls" in log) == (0, True)


def test_those_that_cannot_be_hooked_are_reported_and_the_rest_go_on(three):
    debugged = three[0]
    memfd_create = syscall_numbers(descriptor(MACHINE).syscalls)["memfd_create"]
    with (
        running(subject("sandboxed.c"), str(memfd_create), subject("on_request.c")) as sandboxed,
        subprocess.Popen([tool("strace"), "-qqo", os.devnull, "-p", str(debugged.pid)]) as strace,
    ):
        try:
            wait_for(lambda: is_traced(debugged.pid))
            with running(*without_privilege(), subject("on_request.c")) as free:
                pids = f"{debugged.pid},4194999,{sandboxed.pid},{free.pid}"
                with attached("count", pids, under=without_privilege()) as seen:
                    for child in (free, debugged, sandboxed):
                        ask(child, 7)
        finally:
            strace.terminate()
    assert (seen.vdso_calls, seen.summary["complete"], seen.gaps(free.pid)) == (7, False, [])
    assert "strace" in seen.gaps(debugged.pid)[0]
    assert "no process" in seen.gaps(4194999)[0]
    assert len(seen.gaps(sandboxed.pid)) == 1


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-p", "4194998,4194999"], "no process 4194998"),
        (["-p", ""], "no pid"),
        (["-p", "nginx"], "not a pid"),
        (["--cgroup", "/no/such.service"], "no cgroup"),
        (["--cgroup", "/etc"], "no cgroup"),
        (["--cgroup", ""], "no cgroup"),
    ],
)
def test_bad_targets(options, words):
    assert words in run("trace", "-c", *options, status=125).stderr


# Trees


@pytest.mark.slow
@pytest.mark.parametrize("mode", HOOK_MODES)
def test_a_tree_is_exact_while_workers_come_and_go(abi, mode):
    with running(program("service.c", abi), "4", "2000", "churn") as master:
        with attached(mode, master.pid, options=["--tree"]) as seen:
            calls = calls_while_open(master)
        assert (seen.vdso_calls, seen.summary["why_incomplete"]) == (calls, [])
        assert calls_while_open(master) > calls > 0
        assert_ends_well(master)


def test_every_worker_is_restored_and_let_go():
    with running(subject("service.c"), "40", "5000") as master:
        family = [master.pid, *children_of(master.pid)]
        before = vdso_bytes(master.pid)
        with attached("count", master.pid, options=["--tree"]) as seen:
            assert all(vdso_bytes(pid) != before for pid in family)
            calls = calls_while_open(master)
        assert seen.vdso_calls == calls
        assert [pid for pid in family if is_traced(pid) or vdso_bytes(pid) != before] == []


@pytest.mark.slow
@attaches_to_any_process
def test_a_tree_from_outside_its_container():
    namespaces = [tool("unshare"), "--map-root-user", "--pid", "--mount-proc", "--net", "--kill-child"]
    if subprocess.run([*namespaces, "true"], capture_output=True).returncode:
        pytest.skip("needs user and pid namespaces")
    with running(*namespaces, subject("service.c"), "3", "2000", "churn") as container:
        with attached("caller", container.pid, options=["--tree"]) as seen:
            calls = calls_while_open(container)
        assert (seen.vdso_calls, seen.summary["why_incomplete"]) == (calls, [])
        # A worker that ends before its first calls are looked at leaves them unattributed.
        named = [row for row in seen.summary["calls"] if row["caller"]["file"]]
        assert {row["caller"]["file"].rpartition("/")[2] for row in named} == {"checking.h"}
        assert sum(row["count"] for row in named) + seen.summary["unattributed"] == calls


@pytest.mark.slow
@attaches_to_any_process
def test_nginx_under_wrk_through_a_reload(tmp_path):
    with nginx(tmp_path) as (master, port):
        old_workers = children_of(master.pid)
        with subprocess.Popen(
            [tool("wrk"), "-t1", "-c4", "-d120", f"http://127.0.0.1:{port}/"], stdout=subprocess.PIPE, text=True
        ) as load:
            try:
                with attached("count", master.pid, options=["--tree", "--by", "process"]) as seen:
                    served = {worker_that_serves(port)}
                    master.send_signal(signal.SIGHUP)
                    wait_for(lambda: not children_of(master.pid) & old_workers)
                    served.add(worker_that_serves(port))
            finally:
                load.send_signal(signal.SIGINT)
            assert "Non-2xx" not in load.stdout.read()
        assert worker_that_serves(port) in children_of(master.pid)
    assert len(served) == 2
    assert served <= set(counts_by_pid(seen))
    assert seen.summary["why_incomplete"] == []


@pytest.mark.slow
@attaches_to_any_process
def test_postgresql_under_pgbench(tmp_path):
    """Each transaction has a backend of its own, and reads the clock a known number of times from one function."""
    (script := tmp_path / "script").write_text("SELECT clock_timestamp() FROM generate_series(1, 1000);")
    with postgresql() as (postmaster, pgbench):
        older = children_of(postmaster.pid)
        with attached("caller", postmaster.pid, options=["--tree", "--by", "process"]) as seen:
            assert any(map(is_traced, older & children_of(postmaster.pid)))
            said = output_of(pgbench[0], "-nC", "-c2", "-t10", "-f", script, *pgbench[1:])
        assert "processed: 20/20" in said
        assert "processed: 1/1" in output_of(pgbench[0], "-n", "-t1", "-f", script, *pgbench[1:])
    counts = Counter()  # over a worker's callers, since its first calls may be unattributed
    for row in seen.summary["calls"]:
        counts[row["pid"], row["program"], row["function"]] += row["count"]
    busy = {key: count for key, count in counts.items() if count >= 1000}
    assert (len({pid for pid, _, _ in busy}), {program for _, program, _ in busy}) == (20, {"postgres"})
    assert all(count < 1100 for count in busy.values())
    assert seen.summary["why_incomplete"] == []


# Cgroups


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["{path}", "0::{path}", "{folder}"])
def test_a_cgroup_and_those_below_it(cgroup, spelling):
    path, folder = cgroup
    with (
        started_in(folder, subject("on_request.c")) as lone,
        started_in(folder / "inner", subject("service.c"), "3", "2000", "churn") as master,
        running(subject("on_request.c")) as outsider,
    ):
        with attached("count", None, options=["--cgroup", spelling.format(path=path, folder=folder)]) as seen:
            ask(lone, 1000)
            ask(outsider, 50_000)
            calls = calls_while_open(master)
        assert (seen.vdso_calls, seen.summary["why_incomplete"]) == (calls + 1000, [])


def test_a_process_that_joins_is_counted_and_said_to_be_late(cgroup):
    path, folder = cgroup
    with running(subject("on_request.c")) as joiner:
        before = vdso_bytes(joiner.pid)
        with attached("count", None, options=["--cgroup", path]) as seen:
            (folder / "inner/cgroup.procs").write_text(str(joiner.pid))
            wait_for(lambda: vdso_bytes(joiner.pid) != before)
            ask(joiner, 9)
        assert vdso_bytes(joiner.pid) == before
    assert (seen.vdso_calls, seen.summary["complete"]) == (9, False)
    assert "first calls may be missing" in seen.gaps(joiner.pid)[0]


def test_an_empty_cgroup_is_no_count_of_zero(cgroup):
    report = vdsoscope.trace(cgroup=cgroup[0], duration=0.05)
    assert (report.complete, "no process was found" in report.why_incomplete[0]) == (False, True)


def test_vdsoscope_may_be_in_the_cgroup_itself(cgroup):
    path, folder = cgroup
    with started_in(folder, subject("on_request.c")) as child:
        join = {"preexec_fn": lambda: (folder / "cgroup.procs").write_text("0")}
        done = run("trace", "-c", "--json", "--cgroup", path, "--duration", 0.1, **join)
        ask(child, 1)
    assert (json.loads(done.stderr)["total"], json.loads(done.stderr)["why_incomplete"]) == (0, [])


@pytest.mark.slow
def test_a_frozen_process_is_left_as_it_was(cgroup):
    path, folder = cgroup
    with (
        started_in(folder / "inner", subject("on_request.c")) as frozen,
        started_in(folder, subject("on_request.c")) as other,
    ):
        before = vdso_bytes(frozen.pid)
        (folder / "inner/cgroup.freeze").write_text("1")
        try:
            wait_for(lambda: "frozen 1" in (folder / "inner/cgroup.events").read_text())
            with attached("count", None, options=["--cgroup", path]) as seen:
                ask(other, 4)
        finally:
            (folder / "inner/cgroup.freeze").write_text("0")
        ask(frozen, 1)
        assert (seen.vdso_calls, vdso_bytes(frozen.pid)) == (4, before)
        assert "frozen" in seen.gaps(frozen.pid)[0]
        assert_ends_well(frozen)


def test_a_process_that_joins_and_ends_at_once_makes_the_count_incomplete(cgroup):
    path, folder = cgroup
    with started_in(folder, subject("on_request.c")), attached("count", None, options=["--cgroup", path]) as seen:
        subprocess.run(["sh", "-c", 'echo $$ >"$0"', folder / "inner/cgroup.procs"], check=True)
    assert seen.summary["complete"] is False
