"""Apart from its clocks the program is unchanged, and what must differ gets a clear message."""

import os
import signal
import subprocess
import sys

import pytest

from fixtures.clock_sandbox import rule
from tests.commands.trace.watching import program
from tests.commands.warp.warping import started, warp
from tests.support import COMMAND, MACHINE, need, output_of, subject, tool, wait_for, without_privilege
from vdsoscope.host.process import status_of

SHIFT = ("--offset", "1d")
SLEEPER = ("sh", "-c", "echo ready; echo $$ $PPID; exec sleep 600")


def test_it_prints_nothing_and_ends_as_the_command_does():
    done = warp(*SHIFT, "sh", "-c", "cat; exit 3", input="text", status=3)
    assert (done.stdout, done.stderr) == ("text", "")
    warp(*SHIFT, "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    assert "cannot run" in warp(*SHIFT, "no-such-program", status=127).stderr


def test_the_command_has_the_same_descriptors_limits_and_signals():
    command = ["sh", "-c", "ls /proc/self/fd; ulimit -a; grep -E 'Sig(Blk|Ign)' /proc/self/status"]
    assert warp("--rate", 2, *command).stdout == subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.mostly_slow
def test_a_read_takes_little_of_the_programs_stack(abi):
    meter = program("stack_meter.c", abi, "-Wl,-z,now")
    plain, warped = (list(map(int, text.split())) for text in (output_of(meter), warp("--rate", 2, meter).stdout))
    assert 0 < max(after - before for before, after in zip(plain, warped, strict=True)) <= 256


def test_a_signal_for_vdsoscope_reaches_the_command():
    with started(*SHIFT, *SLEEPER) as child:
        child.send_signal(signal.SIGTERM)
        assert (child.wait(), child.stderr.read()) == (-signal.SIGTERM, "")


@pytest.mark.parametrize("victim", ["python", "tracer"])
def test_the_command_does_not_outlive_a_killed_vdsoscope(victim):
    with started(*SHIFT, *SLEEPER) as child:
        command, tracer = map(int, child.stdout.readline().split())
        os.kill(child.pid if victim == "python" else tracer, signal.SIGKILL)
        assert "killed" in child.stderr.read()
        wait_for(lambda: status_of(command).get("State", "Z").startswith("Z"))
        assert child.wait() == (-signal.SIGKILL if victim == "python" else 125)


def test_an_interrupt_kills_the_daemons_that_are_left():
    with started(*SHIFT, "sh", "-c", "sleep 600 & echo ready; echo $$ $!") as child:
        command, daemon = map(int, child.stdout.readline().split())
        wait_for(lambda: not status_of(command))
        child.send_signal(signal.SIGTERM)
        assert (child.wait(), "have been killed" in child.stderr.read()) == (0, True)
        assert status_of(daemon).get("State", "Z").startswith("Z")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("inner", [["warp", *SHIFT], ["trace"]], ids=lambda words: words[0])
def test_vdsoscope_inside_a_warp_says_why_it_cannot_run(inner):
    assert "already traced" in warp(*SHIFT, *COMMAND, *inner, "true", status=125).stderr


@pytest.mark.slow
@pytest.mark.parametrize("debugger", [["strace"], ["gdb", "-batch", "-ex", "run"]], ids=lambda words: words[0])
def test_a_debugger_gets_a_message(debugger):
    done = warp(*SHIFT, tool(debugger[0]), *debugger[1:], "true", status=None)
    assert "cannot use ptrace" in done.stderr


def test_a_process_that_cannot_be_hooked_never_runs():
    need("seccomp")
    sandbox = [subject("clock_sandbox.c"), rule(MACHINE, "reboot", "EPERM"), "--"]
    done = warp(*SHIFT, "sh", "-c", '"$@"; sleep 600', "sh", *sandbox, "date", under=without_privilege(), status=125)
    assert (done.stdout, "date (pid" in done.stderr, "seccomp filter" in done.stderr) == ("", True, True)


def test_it_works_under_an_inherited_filter():
    need("seccomp")
    sandbox = [*without_privilege(), subject("clock_sandbox.c"), rule(MACHINE, "pidfd_getfd", "EPERM"), "--"]
    assert warp("--at", "@86400", "--rate", 1000, "sh", "-c", "sleep 9; date -u +%Y", under=sandbox).stdout == "1970\n"


def test_another_time_namespace_ends_a_run_that_has_a_rate():
    enter = [tool("unshare"), "--user", "--map-root-user", "--time", "--monotonic", "1000", "--fork"]
    if subprocess.run([*enter, "true"], capture_output=True).returncode:
        pytest.skip("needs user and time namespaces")
    assert warp("--at", "@86400", *enter, "date", "-u", "+%Y").stdout == "1970\n"
    assert "time namespace" in warp("--rate", 2, *enter, sys.executable, "-c", "", status=125).stderr
