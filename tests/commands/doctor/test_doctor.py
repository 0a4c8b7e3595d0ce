import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

import vdsoscope
from tests.support import output_of, run, tool
from vdsoscope._native.protocol import Problem
from vdsoscope.commands.doctor.clocks import check_values
from vdsoscope.commands.doctor.measures import Order
from vdsoscope.commands.doctor.surroundings import check_trace
from vdsoscope.commands.trace.problems import PROBLEMS
from vdsoscope.host.clocksource import clocksource
from vdsoscope.host.live import NoVdso


def test_this_machine(slow):
    report = json.loads(run("doctor", "--json", status=slow).stdout)
    severities = [finding["severity"] for finding in report["findings"]]
    assert severities == sorted(severities, key=["problem", "warning", "ok"].index)
    assert all(finding["remedy"] for finding in report["findings"] if finding["severity"] != "ok")
    with open("/sys/devices/system/clocksource/clocksource0/current_clocksource") as source:
        assert (report["vdso"], report["clocksource"]["current"]) == (True, source.read().strip())


@pytest.mark.slow
def test_promtool_accepts_the_metrics(slow):
    text = run("doctor", "--format", "prometheus", status=slow).stdout
    assert f"\nvdsoscope_problems {slow}\n" in text
    assert output_of("promtool", "check", "metrics", input=text) == ""


@pytest.mark.slow
def test_valgrind_gets_a_full_report():
    report = json.loads(run("doctor", "--json", under=[tool("valgrind"), "-q", "--tool=none"], status=1).stdout)
    assert (report["vdso"], [finding["id"] for finding in report["findings"]][:1]) == (False, ["vdso"])
    assert "valgrind" in next(finding["message"] for finding in report["findings"] if finding["id"] == "emulator")


@pytest.mark.slow
def test_it_knows_when_trace_cannot_work():
    report = json.loads(run("doctor", "--json", under=[tool("strace"), "-fo/dev/null"], status=None).stdout)
    assert [f["severity"] for f in report["findings"] if f["id"] == "trace"] == ["warning"]


@pytest.mark.parametrize(
    ("function", "change", "problem"),
    [("gettimeofday", {"verdict": "kernel"}, "clock-speed"), ("clock_getres", {"correct": False}, "wrong-clock")],
)
def test_a_slow_or_wrong_call_is_a_problem(monkeypatch, function, change, problem):
    proof = vdsoscope.verify()
    calls = tuple(replace(call, **change) if call.function == function else call for call in proof.calls)
    monkeypatch.setattr("vdsoscope.commands.doctor.report.verify", lambda: replace(proof, calls=calls))
    (finding,) = (each for each in vdsoscope.doctor().findings if each.id == problem)
    assert (finding.severity, function in finding.evidence[0]) == ("problem", True)


def test_without_a_vdso_trace_is_not_said_to_need_sudo(monkeypatch):
    wording = PROBLEMS[Problem.NO_VDSO]
    unhooked = SimpleNamespace(not_watched=[vdsoscope.NotWatched("probe", 1, wording.reason)], gaps=())

    def no_vdso():
        raise NoVdso("the kernel was booted with vdso=0", "Boot without vdso=0.")

    monkeypatch.setattr("vdsoscope.commands.doctor.report.machine_vdso", no_vdso)
    monkeypatch.setattr("vdsoscope.commands.doctor.surroundings.trace", lambda _: unhooked)
    (finding,) = (each for each in vdsoscope.doctor().findings if each.id == "trace")
    assert ("no vDSO" in finding.message, finding.remedy.startswith("Boot without vdso=0.")) == (True, True)


@pytest.mark.parametrize(
    ("problem", "uid", "remedy"),
    [
        ("UNREADABLE", 0, "with CAP_SYS_PTRACE"),
        ("UNREADABLE", 1000, "with sudo"),
        ("NO_EXECUTABLE_MEMORY", 0, "policy"),
    ],
)
def test_a_failed_trial_of_trace_gets_the_remedy_for_its_cause(monkeypatch, problem, uid, remedy):
    wording = PROBLEMS[Problem[problem]]
    unhooked = SimpleNamespace(
        not_watched=[vdsoscope.NotWatched("probe", 1, wording.reason)], gaps=[vdsoscope.Gap("probe", *wording)]
    )
    monkeypatch.setattr("vdsoscope.commands.doctor.surroundings.trace", lambda _: unhooked)
    monkeypatch.setattr("os.geteuid", lambda: uid)
    (finding,) = check_trace(None)
    assert (finding.message.endswith(wording.cause), remedy in finding.remedy) == (True, True)


def test_a_backward_step_is_a_problem():
    found = check_values(vdsoscope.verify().calls, Order(steps_back=2, cpus_visited=1, cpus_allowed=1))
    assert [(f.id, f.severity) for f in found] == [("backward-clock", "problem")]


def test_it_says_when_only_some_cpus_were_tried():
    (finding,) = check_values(vdsoscope.verify().calls, Order(steps_back=0, cpus_visited=32, cpus_allowed=128))
    assert "32 of 128 CPUs" in finding.message


def test_one_rare_clock_in_the_kernel_is_no_slow_clocksource(monkeypatch, slow):
    if slow:
        pytest.skip("needs a clocksource that the vDSO can read")
    proof = vdsoscope.verify()
    calls = tuple(replace(call, verdict="kernel") if call.clock == "CLOCK_TAI" else call for call in proof.calls)
    monkeypatch.setattr("vdsoscope.commands.doctor.report.verify", lambda: replace(proof, calls=calls))
    (finding,) = (each for each in vdsoscope.doctor().findings if each.id == "clock-speed")
    assert (finding.severity, finding.message) == ("warning", "clock reads stay in user space, except for CLOCK_TAI")


@pytest.mark.parametrize(
    ("check", "severity", "commands"),
    [
        ("clock-speed", "ok", []),
        ("pti", "warning", []),
        ("clock-speed", "problem", ["top"]),
        ("wrong-clock", "problem", ["vvar"]),
        ("clock-fallback", "warning", ["audit --seccomp PROFILE"]),
    ],
)
def test_only_some_findings_lead_to_a_next_command(check, severity, commands):
    finding = vdsoscope.DoctorFinding(check, severity, "the message", "The remedy.")
    text = vdsoscope.to_text(vdsoscope.Diagnosis(True, clocksource(), "none", False, None, (finding,)))
    assert re.findall(r"^  vdsoscope (.*)", text, re.M) == commands
