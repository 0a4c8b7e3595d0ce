import io
import re
import subprocess
from dataclasses import replace

import pytest

import vdsoscope
from tests.support import MACHINE, has, report, run, subject, terminal_lines, tool, x86_only
from vdsoscope.calls import UNKNOWN_EXPORT, clock_name
from vdsoscope.commands.verify.checks import Observation
from vdsoscope.commands.verify.report import CallVerdict
from vdsoscope.host.caller import Caller
from vdsoscope.render.screen import Screen
from vdsoscope.render.verify import show_verify

WITNESSES = ["seccomp", "sud"] if MACHINE == "x86_64" else ["seccomp"]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("witness", WITNESSES)
def test_verdicts(abi, witness):
    data = report("verify", "--abi", abi, "--witness", witness)
    rows = {(row["function"], row["clock"]): row for row in data["calls"]}
    assert data["witness"] == witness
    assert rows["clock_gettime", "CLOCK_MONOTONIC_COARSE"]["verdict"] == "user-space"
    cpu_time = rows["clock_gettime", "CLOCK_PROCESS_CPUTIME_ID"]
    assert (cpu_time["verdict"], cpu_time["syscalls"], cpu_time["correct"]) == ("kernel", ["clock_gettime"], True)
    assert rows["clock_gettime", "99"]["error"] == "-EINVAL"
    assert all(row["reason"] for row in rows.values() if row["verdict"] != "user-space")
    assert all(row["correct"] is not False for row in rows.values())


def test_strace_agrees_on_every_clock():
    verdicts = {c.clock: c.verdict for c in vdsoscope.verify().calls if c.function == "clock_gettime"}
    for clock in range(12):
        log = subprocess.run([tool("strace"), subject("read_clock.c"), str(clock)], capture_output=True, text=True)
        entered = "clock_gettime(" in log.stderr.split("getppid")[1]
        assert verdicts[clock_name(clock)] == ("kernel" if entered else "user-space")


@pytest.mark.slow
def test_it_works_under_strace():
    assert report("verify", under=[tool("strace"), "-f", "-o", "/dev/null"])["calls"] == report("verify")["calls"]


@pytest.mark.slow
def test_require():
    run("verify", "--require", "clock_gettime:monotonic_coarse", "--require", "__vdso_clock_getres:1")
    assert "enters the kernel" in run("verify", "--require", "clock_gettime:2", status=1).stdout
    assert "CLOCK_MONOTONIC" in run("verify", "--require", "clock_gettime:monotonik", status=2).stderr


def test_a_required_call_that_cannot_be_made_is_a_gap(monkeypatch):
    unmade = Observation([], None, "its state cannot be mapped here")
    monkeypatch.setattr("vdsoscope.commands.verify.report.check", lambda *_: unmade)
    result = vdsoscope.verify(require=["clock_getres:monotonic"])
    (gap,) = result.gaps
    assert ("clock_getres" in gap.subject, "cannot be mapped" in gap.reason) == (True, True)
    assert (result.has_passed, result.failures) == (False, (str(gap),))
    assert vdsoscope.verify().gaps == ()


def test_no_verdict_when_the_control_is_missed(monkeypatch):
    monkeypatch.setattr("vdsoscope.host.caller.Caller.control", lambda _: False)
    with pytest.raises(vdsoscope.UnavailableError, match="did not detect a test syscall"):
        vdsoscope.verify()


# CLOCK_REALTIME, 0, is decades ahead of CLOCK_MONOTONIC, 1.
@pytest.mark.parametrize(("asked", "read"), [(0, 1), (1, 0)], ids=["too early", "too late"])
def test_a_wrong_reading_is_caught(monkeypatch, asked, read):
    honest = Caller.call

    def swapped(self, name, first, *rest):
        return honest(self, name, read if (name, first) == ("clock_gettime", asked) else first, *rest)

    monkeypatch.setattr(Caller, "call", swapped)
    result = vdsoscope.verify()
    assert [(c.function, c.clock) for c in result.calls if c.correct is False] == [("clock_gettime", clock_name(asked))]
    assert [f"{clock_name(asked)} is wrong" in failure for failure in result.failures] == [True]


@x86_only
def test_a_wrong_cpu_is_caught(monkeypatch):
    honest = Caller.call

    def without_output(self, name, first, *rest):
        return honest(self, name, 0 if name == "getcpu" else first, *rest)

    monkeypatch.setattr(Caller, "call", without_output)
    assert [c.function for c in vdsoscope.verify().calls if c.correct is False] == ["getcpu"]


def test_a_terminal_gets_only_the_clocks_that_exist():
    short, whole = terminal_lines("verify"), terminal_lines("verify", "-v")
    assert len(short) <= 24
    assert "calls stay in user space" in short[0]
    assert ["99" in " ".join(lines).split() for lines in (short, whole)] == [False, True]
    assert "99" in run("verify").stdout.split()


def test_a_required_call_gets_only_its_verdict():
    passed = terminal_lines("verify", "--require", "clock_gettime:monotonic_coarse")
    failed = terminal_lines("verify", "--require", "clock_gettime:99")
    assert passed[0] == "PASSED  clock_gettime:monotonic_coarse stays in user space."
    assert failed[0].startswith("FAILED  clock_gettime:99 is required, but enters the kernel")
    assert not has("fast-clock") or max(len(passed), len(failed)) <= 4


def test_a_short_answer_hides_no_wrong_result_and_no_unknown_function():
    result = vdsoscope.verify()
    wrong = [replace(c, correct=False) if (c.function, c.clock) == ("clock_getres", "99") else c for c in result.calls]
    unknown = CallVerdict("novelty", None, "not-called", (), None, UNKNOWN_EXPORT)
    screen = Screen(text := io.StringIO())
    screen.is_short = True
    show_verify(screen, replace(result, calls=(*wrong, unknown)))
    assert re.search(r"clock_getres  with clock id 99\n +WRONG RESULT", text.getvalue())
    assert "Not called\n  novelty\n" in text.getvalue()
