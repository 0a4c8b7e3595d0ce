import json
from dataclasses import replace

import pytest

import vdsoscope
from tests.support import output_of, run, tool
from vdsoscope.commands.doctor.causes import Clues, explain
from vdsoscope.commands.doctor.clocks import Costs, check_clocks
from vdsoscope.host.clocksource import Clocksource
from vdsoscope.host.live import machine_vdso
from vdsoscope.host.mitigations import in_force

WATCHDOG = "<4>[9.1] clocksource: timekeeping watchdog on CPU3: Marking clocksource 'tsc' as unstable because of skew"


def test_this_machine(slow):
    report = json.loads(run("doctor", "--json", status=slow).stdout)
    severities = [finding["severity"] for finding in report["findings"]]
    assert severities == sorted(severities, key=["problem", "warning", "ok"].index)
    assert all(finding["remedy"] for finding in report["findings"] if finding["severity"] != "ok")
    with open("/sys/devices/system/clocksource/clocksource0/current_clocksource") as source:
        assert (report["vdso"], report["clocksource"]["current"]) == (True, source.read().strip())


def test_promtool_accepts_the_metrics(slow):
    text = run("doctor", "--format", "prometheus", status=slow).stdout
    assert f"\nvdsoscope_problems {slow}\n" in text
    assert output_of("promtool", "check", "metrics", input=text) == ""


def test_valgrind_gets_a_full_report():
    report = json.loads(run("doctor", "--json", under=[tool("valgrind"), "-q", "--tool=none"], status=1).stdout)
    assert (report["vdso"], [finding["id"] for finding in report["findings"]][:1]) == (False, ["vdso"])
    assert "valgrind" in next(finding["message"] for finding in report["findings"] if finding["id"] == "emulator")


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
    monkeypatch.setattr("vdsoscope.commands.doctor.clocks.verify", lambda: replace(proof, calls=calls))
    (finding,) = (each for each in vdsoscope.doctor().findings if each.id == problem)
    assert (finding.severity, function in finding.evidence[0]) == ("problem", True)


def test_a_backward_step_is_a_problem():
    assert ("backward-clock", "problem") in [
        (f.id, f.severity) for f in check_clocks(machine_vdso(), Costs(1, 1, 1), 2)
    ]


@pytest.mark.parametrize(
    ("current", "available", "log", "flags", "stable", "cause", "advised"),
    [
        ("hpet", "hpet acpi_pm", WATCHDOG, "tsc", None, "demoted", None),
        ("hpet", "tsc hpet", "", "tsc", None, "after boot", "tsc"),
        ("kvm-clock", "kvm-clock tsc", "", "tsc", False, "stable clock", "tsc"),
        ("xen", "xen hpet", None, "tsc", False, "stable clock", None),
        ("acpi_pm", "acpi_pm", "", "tsc", None, "change rate", None),
        ("hpet", "hpet", None, "tsc constant_tsc nonstop_tsc", None, "not known", None),
    ],
)
def test_causes(current, available, log, flags, stable, cause, advised):
    found, _, remedy = explain(
        Clues(Clocksource(current, tuple(available.split())), {}, log, set(flags.split()), stable)
    )
    assert cause in found
    assert (remedy.partition("echo ")[2].partition(" ")[0] or None) == advised


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Mitigation: Retpolines; IBPB: conditional; IBRS_FW; BHI: Not affected", ["retpolines"]),
        ("Mitigation: IBRS; IBPB: conditional; BHI: SW loop, KVM: SW loop", ["IBRS", "BHB clearing"]),
        ("Mitigation: Enhanced / Automatic IBRS; BHI: Vulnerable, KVM: SW loop", ["enhanced IBRS"]),
        ("Vulnerable: Safe RET, no microcode", ["return-stack untraining"]),
        ("Mitigation: Clear CPU buffers; SMT vulnerable", ["buffer clearing"]),
        ("Mitigation: CSV2, BHB", ["BHB clearing"]),
        ("Mitigation: CSV2, but not BHB", []),
        ("Not affected", []),
    ],
)
def test_mitigations(text, names):
    assert [each.name for each in in_force({"file": text})] == names
