"""trace inside gVisor, whose ptrace and /proc differ from Linux's."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT, subject, table_of, tool, x86_only

pytestmark = x86_only
IN_TURN = {"clock_gettime:MONOTONIC_COARSE": (50, 0), "clock_gettime:THREAD_CPUTIME_ID": (50, 50)}


@pytest.fixture(scope="module")
def python_inside():
    sandbox = [tool("runsc"), "--network=none", "--ignore-cgroups", "do"]
    if subprocess.run([*sandbox, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a machine on which runsc can start a sandbox")

    def run(*arguments, status=0):
        command = [*sandbox, "timeout", "-sKILL", "60", sys.executable, *map(str, arguments)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=ROOT)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def counted(python_inside):
    def run(*arguments):
        done = python_inside("-m", "vdsoscope", "trace", "-c", "--json", *arguments)
        assert done.stdout.startswith("ok\n")
        text = done.stdout + done.stderr
        data, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
        assert data["complete"]
        return {**data, "table": table_of(data["calls"])}

    return run


@pytest.mark.slow
def test_children_and_their_programs(counted):
    assert counted(subject("calls.c"), "spawns", 100)["table"]["clock_gettime:MONOTONIC"][0] == 400


@pytest.mark.slow
def test_callers(counted):
    data = counted("--by", "caller", subject("others.c"), "in_turn", 50)
    assert (data["table"], {row["caller"]["symbol"] for row in data["calls"]}) == (IN_TURN, {"in_turn"})


@pytest.mark.slow
def test_a_command_starts_only_when_the_sandbox_has_calibrated_its_clock(python_inside):
    """Until then every read falls back, and the hook has no clock by which to wait for a caller's name."""
    done = python_inside("-m", "vdsoscope", "trace", "-c", "-o", "/dev/null", "cat", "/proc/uptime")
    assert float(done.stdout.split()[0]) >= 1.9


@pytest.mark.slow
def test_without_the_vdso(counted):
    table = counted("--no-vdso", subject("others.c"), "in_turn", 50)["table"]
    assert [table[call] for call in IN_TURN] == [(50, 50), (50, 50)]


@pytest.mark.slow
def test_everything(counted):
    table = counted("--all", subject("others.c"), "in_turn", 50)["table"]
    assert [table[call] for call in IN_TURN] == list(IN_TURN.values())
    assert [table[call][0] for call in ("getppid", "execve", "exit_group")] == [50, 1, 1]


@pytest.mark.slow
def test_vsyscalls_work_and_are_said_not_to_be_watched(counted):
    data = counted("--all", subject("others.c"), "vsyscall", 5)
    assert "vsyscall" not in data["watched"]
    assert any("under gVisor" in gap["reason"] for gap in data["not_watched"])


def test_an_attach_is_refused_with_the_reason(python_inside):
    assert "under gVisor" in python_inside("-m", "vdsoscope", "trace", "-p", 1, status=125).stderr
