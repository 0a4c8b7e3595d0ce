"""The library's renderers give what the commands print."""

import re

import pytest

import vdsoscope
from tests.support import run


@pytest.mark.mostly_slow
@pytest.mark.parametrize("command", ["info", "symbols", "disasm"])
def test_json(command):
    result = getattr(vdsoscope, command)()
    assert vdsoscope.to_json(result) == run(command, "--json").stdout
    assert vdsoscope.to_json(result, indent=None).count("\n") == 1


def test_dot():
    assert vdsoscope.to_dot(vdsoscope.disasm("clock_gettime")) == run("disasm", "clock_gettime", "--dot").stdout


def test_prometheus():
    findings = (vdsoscope.DoctorFinding("clock-speed", "problem", "slow"), vdsoscope.DoctorFinding("pti", "ok", "off"))
    diagnosis = vdsoscope.Diagnosis(True, vdsoscope.Clocksource("hpet", None), "none", None, 500.0, findings)
    text = vdsoscope.to_prometheus(diagnosis)
    assert diagnosis.problems == findings[:1]
    assert text.endswith("\n")
    assert dict(re.findall(r"^vdsoscope_(\S+) (\S+)$", text, re.M)) == {
        "vdso_present": "1",
        'clocksource_info{current="hpet"}': "1",
        "clock_read_seconds": "5e-07",
        'vsyscall_info{mode="none"}': "1",
        "problems": "1",
        'finding_severity{id="clock-speed"}': "2",
        'finding_severity{id="pti"}': "0",
    }


@pytest.mark.slow
def test_a_saved_benchmark_is_compared_and_drawn(tmp_path):
    before = vdsoscope.bench(quick=True, only="function-call")
    (saved := tmp_path / "before.json").write_text(vdsoscope.to_json(before))
    after = vdsoscope.bench(quick=True, only="function-call", compare=saved)
    assert before.comparison is None
    assert after.comparison.settings == ()
    assert [(row.saved_ns, row.ns) for row in after.comparison.results] == [(before.results[0].ns, after.results[0].ns)]
    vdsoscope.save_plot(after, tmp_path / "costs.svg")
    assert "saved run" in (tmp_path / "costs.svg").read_text()
    with pytest.raises(vdsoscope.InputError, match=r"\.png or \.svg"):
        vdsoscope.save_plot(after, tmp_path / "costs.gif")
