"""A fault must not turn into a skip, and a skip that nobody expects must fail the run."""

import os
import subprocess
import sys

import pytest

from fixtures import machine, subjects
from tests.expected_skips import VARIABLE
from tests.support import ROOT, subject, tool

SKIPPING = {
    "in a test": "def test_it(): pytest.skip('needs a moon')",
    "in a fixture": "@pytest.fixture\ndef moon(): pytest.skip('needs a moon')\ndef test_it(moon): pass",
    "by a mark": "@pytest.mark.skipif(True, reason='needs a moon')\ndef test_it(): pass",
    "on import": "pytest.importorskip('moon', reason='needs a moon')",
}


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_only_an_expected_skip_passes(workers, tmp_path):
    for number, source in enumerate([*SKIPPING.values(), "def test_it(): pass"]):
        (tmp_path / f"test_{number}.py").write_text(f"import pytest\n{source}\n")

    def run_expecting(reasons):
        (tmp_path / "reasons").write_text(reasons)
        command = [sys.executable, "-m", "pytest", "-p", "tests.expected_skips", f"--numprocesses={workers}"]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), VARIABLE: str(tmp_path / "reasons")}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert run_expecting("needs a m*\n").returncode == 0
    done = run_expecting("# needs a moon\nneeds a\n")
    assert done.returncode == 1
    assert f"unexpected skip: needs a moon\n    {len(SKIPPING)} skipped" in done.stdout


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "flags", [("-include", "no-such-header.h"), ("-lno-such-library",), ("-fno-such-option",)], ids=" ".join
)
def test_a_subject_that_does_not_build_is_an_error(flags):
    subject("idle.c")
    with pytest.raises(RuntimeError, match="no-such"):
        subjects.build("idle.c", *flags)


def test_a_compiler_that_builds_nothing_is_missing():
    with pytest.raises(subjects.MissingToolchain, match=r"needs a working .*false -static$"):
        subjects.build("idle.c", "-static", "-s", compiler=tool("false"))


def test_a_probe_that_breaks_is_an_error():
    subject("machine_has.c")
    with pytest.raises(RuntimeError, match="no such capability"):
        machine.has("moon")
