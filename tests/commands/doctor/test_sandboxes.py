"""doctor and verify where a way to the time is closed."""

import json
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from fixtures.clock_sandbox import rule
from tests.support import COMMAND, MACHINE, need_i386, subject, x86_only

OUTCOMES = {
    "EPERM": "fails with EPERM",
    "ENOSYS": "fails with ENOSYS",
    "EINVAL": "fails with EINVAL",
    "success": "returns 0 and stores nothing",
    "kill-process": "ends in SIGSYS",
    "kill-thread": "ends in SIGSYS",
    "trap": "ends in SIGSYS",
}


def each_of(actions, quick):
    return [pytest.param(action, marks=() if action in quick else pytest.mark.slow) for action in actions]


def allow_cores():
    _, most = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (most, most))


@pytest.fixture
def sandboxed(tmp_path, slow):
    """Runs a command under some rules, and sees that it leaves no core file."""
    if slow:
        pytest.skip("needs a clocksource that the vDSO can read")

    def run(rules, *command, status=0, outside=()):
        words = [*outside, subject("clock_sandbox.c"), *rules, "--", *command]
        done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path, timeout=120, preexec_fn=allow_cores)
        assert done.returncode == status, (done.stdout, done.stderr)
        assert list(tmp_path.iterdir()) == []
        return done

    return run


def findings_of(done):
    return {finding["id"]: finding for finding in json.loads(done.stdout)["findings"]}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("action", each_of(OUTCOMES, quick=("EPERM", "kill-process")))
def test_a_clock_that_cannot_be_timed_is_not_measured(sandboxed, action):
    done = sandboxed([rule(MACHINE, "clock_gettime", action)], *COMMAND, "doctor", "--json")
    findings = findings_of(done)
    assert json.loads(done.stdout)["clock_read_ns"] is None
    assert {findings[name]["severity"] for name in ("clock-speed", "clock-fallback", "clock-values")} == {"warning"}
    assert findings["clock-speed"]["message"].startswith("clock reads stay in user space")
    assert findings["clock-speed"]["message"].endswith("not measured")
    expected = f"a seccomp filter refuses the fallback syscall: clock_gettime {OUTCOMES[action]}"
    assert findings["clock-fallback"]["message"] == expected


def test_no_metric_stands_for_what_was_not_measured(sandboxed):
    text = sandboxed([rule(MACHINE, "clock_gettime", "EPERM")], *COMMAND, "doctor", "--format", "prometheus").stdout
    assert "clock_read_seconds" not in text
    assert 'vdsoscope_finding_severity{id="clock-fallback"} 1\n' in text


@pytest.mark.slow
@x86_only
@pytest.mark.parametrize("action", each_of(OUTCOMES, quick=("kill-thread",)))
def test_every_other_syscall_of_either_width_is_named(sandboxed, action):
    need_i386()
    native = ["clock_getres", "gettimeofday", "time", "getcpu"]
    narrow = ["clock_gettime", "clock_gettime64", "clock_getres", "clock_getres_time64", *native[1:]]
    rules = [rule("x86_64", name, action) for name in native] + [rule("i386", name, action) for name in narrow]
    findings = findings_of(sandboxed(rules, *COMMAND, "doctor", "--json"))
    for name, syscalls in (("clock-fallback", native), ("vdso32", narrow)):
        assert findings[name]["message"].endswith(": " + ", ".join(f"{each} {OUTCOMES[action]}" for each in syscalls))
    assert (findings["clock-speed"]["severity"], findings["clock-values"]["severity"]) == ("ok", "warning")


@pytest.mark.mostly_slow
@x86_only
@pytest.mark.parametrize(
    ("syscall", "action", "said"),
    [
        ("clock_gettime64", "EPERM", "a seccomp filter refuses the fallback syscall: clock_gettime64 fails with EPERM"),
        (None, "kill-process", "could not be checked: a seccomp filter killed the i386 helper"),
    ],
)
def test_a_filter_against_32_bit_programs_only(sandboxed, syscall, action, said):
    need_i386()
    findings = findings_of(sandboxed([rule("i386", syscall, action)], *COMMAND, "doctor", "--json"))
    assert (findings["vdso32"]["severity"], findings["clock-fallback"]["severity"]) == ("warning", "ok")
    assert said in findings["vdso32"]["message"]


@pytest.mark.parametrize("action", each_of(("EIO", "success", "kill-process"), quick=("kill-process",)))
def test_verify_still_tells_which_calls_enter_the_kernel(sandboxed, action):
    done = sandboxed([rule(MACHINE, "clock_gettime", action)], *COMMAND, "verify", "--json")
    rows = {row["clock"]: row for row in json.loads(done.stdout)["calls"] if row["function"] == "clock_gettime"}
    for clock, verdict in (("CLOCK_MONOTONIC", "user-space"), ("CLOCK_THREAD_CPUTIME_ID", "kernel")):
        assert (rows[clock]["verdict"], rows[clock]["correct"]) == (verdict, None)


def test_the_library_leaves_no_core_either(sandboxed):
    script = "import vdsoscope; vdsoscope.verify()"
    sandboxed([rule(MACHINE, "clock_getres", "kill-process")], COMMAND[0], "-c", script)


@pytest.fixture
def without_vdso():
    return [*COMMAND, "trace", "-c", "--no-vdso", "-o", "/dev/null", "--"]


@pytest.mark.slow
def test_when_pythons_own_clock_reads_fail(sandboxed, without_vdso, installed):
    rules = [rule(MACHINE, "clock_gettime", "EPERM")]
    findings = findings_of(sandboxed(rules, installed, "doctor", "--json", outside=without_vdso, status=1))
    assert findings["clock-fallback"]["message"].startswith("clock reads fail, as a seccomp filter")
    assert "clock reads fail" in findings["trace"]["message"]


def test_when_pythons_own_clock_reads_kill_it(sandboxed, without_vdso, installed):
    rules = [rule(MACHINE, "clock_gettime", "kill-process")]
    done = sandboxed(rules, installed, "doctor", outside=without_vdso, status=3)
    assert "a seccomp filter that kills for clock_gettime" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_doctor_that_is_killed_leaves_nothing_running(installed, tmp_path, number):
    launcher, script = shutil.copy(installed, tmp_path), tmp_path / "_vdsoscope"
    script.write_text("#!/bin/sh\necho started\nread line\necho outlived\n")
    script.chmod(0o755)
    with subprocess.Popen([launcher, "doctor"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as doctor:
        assert doctor.stdout.readline() == b"started\n"
        doctor.send_signal(number)
        assert doctor.wait() == -number
        doctor.stdin.close()
        assert doctor.stdout.read() == b""


def test_doctor_starts_under_a_filter_that_kills_for_prctl(sandboxed, installed):
    assert "Usage" in sandboxed([rule(MACHINE, "prctl", "kill-process")], installed, "doctor", "--help").stdout


@pytest.fixture
def static_launcher(installed):
    """The loader itself reads the counter. So the launcher is static, wherever a static program can be built."""
    subject("idle.c", "-static")
    with Path(installed).open("rb") as file:
        assert not any(ELFFile(file).iter_segments("PT_INTERP"))
    return installed


@x86_only
def test_a_forbidden_counter_is_a_problem(sandboxed, static_launcher):
    done = sandboxed(["counter"], static_launcher, "doctor", "--json", status=1)
    findings = findings_of(done)
    assert (findings["counter"]["severity"], findings["clock-speed"]["severity"]) == ("problem", "warning")
    assert json.loads(done.stdout)["clock_read_ns"] is None


@x86_only
@pytest.mark.parametrize(("command", "status"), [("doctor", 3), ("verify", 3), ("trace", 125)])
def test_a_ban_that_stays_is_named(sandboxed, static_launcher, command, status):
    rules = ["counter", rule("x86_64", "prctl", "EPERM")]
    assert "PR_SET_TSC" in sandboxed(rules, static_launcher, command, status=status).stderr
