"""`to_text` gives what the commands print."""

import os
import re

import pytest

import vdsoscope
from tests.support import ROOT, need, run

RELEASED = ROOT / "fixtures" / "released" / "0.1.0"
OLD, NEW, PROFILE = (str(RELEASED / name) for name in ("old.so", "new.so", "profile.json"))
CASES = {
    "info": (lambda: vdsoscope.info(file=OLD), "info", OLD),
    "symbols": (lambda: vdsoscope.symbols(file=OLD), "symbols", OLD),
    "diff": (lambda: vdsoscope.diff(OLD, NEW), "diff", OLD, NEW),
    "disasm": (lambda: vdsoscope.disasm("clock_gettime"), "disasm", "clock_gettime"),
    "where": (lambda: vdsoscope.where(["clock_gettime"]), "where", "clock_gettime"),
    "verify": (vdsoscope.verify, "verify"),
    "machine": (vdsoscope.audit_machine, "audit"),
    "programs": (lambda: vdsoscope.audit_programs(["/bin/date"]), "audit", "/bin/date"),
    "seccomp": (lambda: vdsoscope.audit_seccomp([PROFILE]), "audit", "--seccomp", PROFILE),
}


def without_hint(text):
    return text.partition("\nNext, to ")[0]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", CASES)
def test_it_is_what_the_command_prints(name):
    result, *words = CASES[name]
    assert without_hint(vdsoscope.to_text(result())) == without_hint(run(*words, status=None).stdout) != ""


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ["maps", "vvar", "doctor"])
def test_what_changes_between_runs_starts_alike(name):
    text, printed = vdsoscope.to_text(getattr(vdsoscope, name)()), run(name, status=None).stdout
    assert re.findall("[A-Za-z]{4,}", text)[:3] == re.findall("[A-Za-z]{4,}", printed)[:3] != []


@pytest.mark.slow
def test_the_other_results(tmp_path):
    assert vdsoscope.to_text(vdsoscope.dump(tmp_path / "image")).startswith("Wrote the ")
    assert "None" not in vdsoscope.to_text(vdsoscope.dump())
    assert "The arithmetic" not in vdsoscope.to_text(vdsoscope.disasm("clock_gettime"))
    assert "One real call" in vdsoscope.to_text(vdsoscope.disasm("clock_gettime:monotonic"))
    assert "clock_gettime" in vdsoscope.to_text(vdsoscope.bench(quick=True, only=["vdso"]))


@pytest.mark.slow
def test_top():
    need("perf")
    assert "\nNext, to " in vdsoscope.to_text(vdsoscope.top(os.getpid(), duration=0.1))


def test_a_count_has_its_intervals_and_its_keys():
    report = vdsoscope.trace(["date"], by="program", interval=60)
    assert re.match(
        r"--- interval 1: .* program .* date .*--- the whole run ---.*Watched:", vdsoscope.to_text(report), re.S
    )


def test_anything_else_is_refused():
    with pytest.raises(vdsoscope.InputError, match="str"):
        vdsoscope.to_text("text")
