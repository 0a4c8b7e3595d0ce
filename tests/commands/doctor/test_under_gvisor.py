"""gVisor has a vDSO of its own, may lack CLOCK_TAI, pins no thread, and lists a vsyscall page that cannot be read."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT, tool, x86_only

pytestmark = x86_only
SCRIPT = """
import json, vdsoscope
from vdsoscope.render.audit.machine import show_machine
from vdsoscope.render.screen import Screen
for name in ("doctor", "audit_machine", "maps", "verify"):
    print(json.dumps(json.loads(vdsoscope.to_json(getattr(vdsoscope, name)()))))
show_machine(Screen(), vdsoscope.audit_machine())
"""


def in_a_new_sandbox(script):
    sandbox = [tool("runsc"), "--network=none", "--ignore-cgroups", "do"]
    if subprocess.run([*sandbox, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a machine on which runsc can start a sandbox")
    command = [*sandbox, "timeout", "-sKILL", "120", sys.executable, "-c", script]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def inside():
    *reports, text = in_a_new_sandbox(SCRIPT).split("\n", 4)
    return dict(zip(("doctor", "audit", "maps", "verify"), map(json.loads, reports), strict=True), text=text)


@pytest.mark.slow
@pytest.mark.parametrize(
    "signs", ["verify(require=['clock_gettime:MONOTONIC']).failures", "disasm('clock_gettime:MONOTONIC').call.syscalls"]
)
def test_a_sandbox_that_is_still_calibrating_its_clock_is_not_called_slow(signs):
    assert in_a_new_sandbox(f"import vdsoscope; print(vdsoscope.{signs})") == "()\n"


@pytest.mark.slow
def test_doctor(inside):
    findings = {finding["id"]: finding for finding in inside["doctor"]["findings"]}
    assert [name for name in findings if findings[name]["severity"] == "problem"] == []
    assert findings["clock-speed"]["message"].startswith("clock reads stay in user space")
    assert "cannot attach" in findings["trace"]["message"]
    assert "gVisor" in findings["emulator"]["message"]


def test_what_gvisor_hides_is_not_known(inside):
    severities = {finding["id"]: finding["severity"] for finding in inside["doctor"]["findings"]}
    assert (inside["doctor"]["pti"], severities["pti"], severities["mitigations"]) == (None, "warning", "warning")


def test_audit(inside):
    assert ("clock_gettime", "CLOCK_MONOTONIC") in {(row["name"], row["clock"]) for row in inside["audit"]["hidden"]}
    assert "What strace misses" in inside["text"]
    assert "slow" not in inside["text"]


def test_verify_blames_neither_the_vdso_nor_the_clocksource(inside):
    assert inside["verify"]["failures"] == []
    assert [row for row in inside["verify"]["calls"] if "clocksource" in (row["reason"] or "")] == []


def test_the_vsyscall_mode_agrees_with_the_page(inside):
    (mapping,) = (each for each in inside["maps"]["mappings"] if each["name"] == "[vsyscall]")
    mode = "emulate" if mapping["pages"][0]["readable"] else "xonly"
    assert inside["maps"]["vsyscall"] == inside["doctor"]["vsyscall"] == mode
