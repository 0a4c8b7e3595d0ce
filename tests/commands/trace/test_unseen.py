"""A task that runs unseen makes the count incomplete, and ordinary programs raise no false alarm."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import vdsoscope
from tests.commands.trace.watching import ask, assert_ends_well, attached, started_in, untraced
from tests.support import (
    COMMAND,
    in_own_mount_namespace,
    output_of,
    run,
    running,
    subject,
    tool,
    wait_for,
    without_privilege,
)
from vdsoscope._native.protocol import AttachedMessage
from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.handler import TraceHandler
from vdsoscope.commands.trace.request import Listener, Output, make_request
from vdsoscope.engine.attaching import Attacher
from vdsoscope.engine.session import Session

EVASIONS = [
    "waited",
    "silent",
    "forked",
    "shared",
    "zombie",
    "outliving",
    "grandchild",
    "sibling",
    "threaded",
    "thread",
]
SET_NOT_DUMPABLE = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
SHY = f"{SET_NOT_DUMPABLE}; print('ready', flush=True); open(0).read()"


def reasons(summary):
    return " ".join(gap["reason"] for gap in summary["gaps"])


def is_caught(report):
    return not report.within_limit and any("CLONE_UNTRACED" in gap.reason for gap in report.gaps)


# Tasks that ptrace does not report


@pytest.mark.parametrize("how", [*EVASIONS, pytest.param("lasting", marks=pytest.mark.slow)])
def test_an_untraced_task_passes_no_limit(how):
    assert is_caught(vdsoscope.trace([subject("evading.c"), how], max_calls=10**6))


def test_an_untraced_child_is_noticed_among_traced_ones_and_their_orphans():
    script = '"$0" orphans; date >/dev/null; "$0" waited; date >/dev/null'
    report = vdsoscope.trace(["sh", "-c", script, subject("evading.c")], max_calls=10**6)
    assert (is_caught(report), [gap.subject.startswith("evading") for gap in report.gaps]) == (True, [True])


@pytest.mark.parametrize("how", ["waited", "zombie"])
def test_an_untraced_child_counts_against_an_attach_only_if_it_came_meanwhile(how):
    with running(subject("evading.c")) as child:
        with attached("count", child.pid) as during:
            ask(child, how)
        with attached("count", child.pid) as after:
            ask(child, "adopting")
    assert ("CLONE_UNTRACED" in reasons(during.summary), after.summary["gaps"]) == (True, [])


@pytest.mark.parametrize("how", ["orphans", "adopting"])
def test_zombies_and_orphans_are_no_false_alarm(how):
    report = vdsoscope.trace([subject("evading.c"), how])
    assert (report.total, report.gaps) == (40, ())


def test_pipelines_and_jobs_are_no_false_alarm():
    script = "(true & exec true); cat <(echo a) | sort | wc -l; x=$(sleep 0.01 & echo b); trap '' CHLD; ls; true & wait"
    assert vdsoscope.trace([tool("bash"), "-c", script], stdout=subprocess.DEVNULL).gaps == ()


def test_with_syscalls_watched_even_a_child_that_leaves_no_mark_is_noticed():
    assert is_caught(vdsoscope.trace([subject("evading.c"), "ignored"], all=True, max_calls=10**6))


def test_with_syscalls_watched_the_hook_is_checked_before_each_exec():
    command = [subject("overwriting.c"), "exec-at-once"]
    untraced(*command, needs="a vDSO that can be written")
    assert "overwrote the hook" in vdsoscope.trace(command, all=True, stdout=subprocess.DEVNULL).gaps[0].reason


# Processes that /proc hides


@pytest.fixture
def hidepid():
    """A command prefix. Kernels before 5.8, where the option would change the machine's /proc too, refuse this word."""
    return [*in_own_mount_namespace("mount -t proc -o hidepid=invisible,gid=65001 proc /proc"), *without_privilege()]


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--tree"], []])
def test_a_descendant_that_proc_hides(hidepid, options):
    with running(*without_privilege(), "sh", "-c", '"$0" -c "$1"; :', sys.executable, SHY) as parent:
        hidden = int(output_of("pgrep", "-P", parent.pid))
        words = ["trace", "--max-calls", 0, "--duration", 0.05, "--json", *options, "-p"]
        summary = json.loads(run(*words, parent.pid, under=hidepid, status=1).stderr)
        assert "hidepid" in run(*words, hidden, under=hidepid, status=125).stderr
    assert [each["pid"] for each in summary["not_watched"] if each["pid"]] == [hidden]


@pytest.mark.slow
def test_a_member_of_a_cgroup_that_proc_hides(hidepid, cgroup):
    _, folder = cgroup
    with started_in(folder, *without_privilege(), subject("on_request.c")):
        words = ["trace", "--max-calls", 0, "--duration", 0.05, "--json", "--cgroup", folder]
        run(*words, under=hidepid)
        with started_in(folder, *without_privilege(), sys.executable, "-c", SHY):
            assert "hidepid" in reasons(json.loads(run(*words, under=hidepid, status=1).stderr))


# Cgroups


def start_brief_process_in(folder):
    assert untraced(subject("evading.c"), "into", folder, needs="CLONE_INTO_CGROUP").returncode == 0


@pytest.mark.mostly_slow
@pytest.mark.parametrize("service", [["on_request.c"], ["spender.c", "syscall", "0", "0"]], ids=["quiet", "busy"])
def test_a_brief_process_that_is_created_in_the_cgroup(cgroup, service):
    _, folder = cgroup
    with started_in(folder, subject(service[0]), *service[1:]):
        with attached("count", None, options=["--cgroup", folder, "--cgroup", folder / "inner"]) as undisturbed:
            pass
        with attached("count", None, options=["--cgroup", folder, "--max-calls", "1000"], status=1) as seen:
            start_brief_process_in(folder / "inner")
    assert (undisturbed.summary["gaps"], "short-lived" in " ".join(undisturbed.summary["notes"])) == ([], False)
    assert seen.summary["complete"] is False


@pytest.mark.slow
def test_a_brief_process_is_noticed_among_many_that_are_watched(cgroup):
    _, folder = cgroup
    with started_in(folder, subject("evading.c")) as service:
        with attached("count", None, options=["--cgroup", folder]) as undisturbed:
            ask(service, "adopting")
        with attached("count", None, options=["--cgroup", folder]) as seen:
            ask(service, "adopting")
            start_brief_process_in(folder)
    assert (undisturbed.summary["total"], undisturbed.summary["gaps"], seen.summary["complete"]) == (40, [], False)


@pytest.mark.slow
def test_vdsoscopes_own_time_in_the_cgroup_neither_hides_a_process_nor_passes_for_one(cgroup):
    _, folder = cgroup
    inside = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', folder]
    with started_in(folder, subject("on_request.c")) as service:
        with attached("caller", None, options=["--cgroup", folder], under=inside) as undisturbed:
            ask(service, 5)
        with attached("count", None, options=["--cgroup", folder], under=inside) as seen:
            start_brief_process_in(folder)
    assert (undisturbed.summary["gaps"], seen.summary["complete"]) == ([], False)


def test_a_joiner_that_ends_during_its_attach_is_a_gap():
    """The tracer counts its CPU time as watched, so nothing else would show it."""
    request = make_request(Output(), pids=[os.getppid()])
    facts = Facts(request, Session(request.target))
    attacher = Attacher(facts.session, TraceHandler(facts, Listener()), orders=None, tracer=0)
    attacher.is_settled = True
    attacher.on_attached(AttachedMessage(pid=4242, threads=0))
    assert [problem.pid for problem in facts.problems] == [4242]


def test_a_cgroup_that_is_made_anew_is_a_gap(cgroup):
    _, folder = cgroup
    inner = folder / "inner"
    with (
        started_in(inner, subject("on_request.c")) as service,
        attached("count", None, options=["--cgroup", inner]) as seen,
    ):
        assert_ends_well(service)
        wait_for(lambda: "populated 0" in (inner / "cgroup.events").read_text())
        inner.rmdir()
        inner.mkdir()
    assert "created again" in reasons(seen.summary)


@pytest.fixture(params=["pids", "systemd"])
def old_cgroup(request):
    """A new cgroup in a hierarchy of version 1. Only that of pids counts its tasks."""
    folder = Path("/sys/fs/cgroup", request.param, f"vdsoscope-test-{os.getpid()}")
    if not (folder.parent / "tasks").exists() or not os.access(folder.parent, os.W_OK):
        pytest.skip("needs the right to make a cgroup of version 1")
    folder.mkdir()
    yield folder
    wait_for(lambda: not (folder / "tasks").read_text())
    folder.rmdir()


def traced_from_a_pid_namespace(folder):
    """The namespace has one member of the cgroup."""
    script = 'sleep 600 & echo $! >"$0/cgroup.procs"; "$@"'  # the member ends with the namespace
    options = ["--max-calls", "0", "--duration", "0.05", "--json", "-o", "/dev/stdout"]
    trace = [*COMMAND, "trace", *options, "--cgroup", folder]
    namespace = [tool("unshare"), "--pid", "--fork", "--mount-proc"]
    return json.loads(subprocess.run([*namespace, "sh", "-c", script, folder, *trace], capture_output=True).stdout)


@pytest.mark.slow
def test_version_1_does_not_list_the_members_in_other_pid_namespaces(old_cgroup):
    can_be_proven = (old_cgroup / "pids.current").exists()
    assert traced_from_a_pid_namespace(old_cgroup)["within_limit"] == can_be_proven
    with started_in(old_cgroup, subject("on_request.c")):
        summary = traced_from_a_pid_namespace(old_cgroup)
    assert (summary["within_limit"], "outside this pid namespace" in reasons(summary)) == (False, True)


def test_version_1_cannot_tell_what_passed_through_a_new_cgroup(old_cgroup):
    with (
        started_in(old_cgroup, subject("on_request.c")),
        attached("count", None, options=["--cgroup", old_cgroup]) as seen,
    ):
        (old_cgroup / "new").mkdir()
        (old_cgroup / "new").rmdir()
    assert "child cgroup was created in it" in reasons(seen.summary)
