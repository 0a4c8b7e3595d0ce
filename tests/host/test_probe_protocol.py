"""Python's view of the probe's protocol: it fits both probes, and a machine that has none still reads files."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vdsoscope
from native.protocol.generate import declarations, python_view
from tests.support import MACHINE, ROOT
from vdsoscope._native import probe_protocol

RUN = """
import os, sys
machine = sys.argv.pop(1)
real = os.uname()
os.uname = lambda: os.uname_result((*real[:4], machine))
import vdsoscope.cli
assert vdsoscope.cli.__file__.startswith(os.getcwd())
vdsoscope.cli.main()
"""


@pytest.mark.skipif(MACHINE != "x86_64", reason="needs a compiler for i386")
def test_i386_lays_the_structs_out_alike(tmp_path):
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), "-m32", f"-I{ROOT}/native"]
    view = python_view(declarations(compiler, ROOT / "native" / "protocol" / "probe.h", tmp_path))
    assert view == Path(probe_protocol.__file__).read_text()


@pytest.fixture(scope="module")
def run_unbuilt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbuilt").resolve()
    shutil.copytree(ROOT / "vdsoscope", folder / "vdsoscope", ignore=shutil.ignore_patterns("_native"))
    vdsoscope.dump(folder / "vdso.so")

    def run(machine, words):
        command = [sys.executable, "-c", RUN, machine, *words.split()]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--help", "verify"),
        ("info --file vdso.so", "vdso.so"),
        ("symbols --file vdso.so", "clock_gettime"),
        ("disasm clock_gettime --file vdso.so", "ret"),
        ("diff vdso.so vdso.so", "vdso.so"),
        ("dump --file vdso.so -o again.bin", "again.bin"),
        (f"audit {shutil.which('date')}", "clock_gettime"),
    ],
)
def test_files_are_read_without_the_build(run_unbuilt, words, shown):
    done = run_unbuilt("riscv64", words)
    assert done.returncode == 0, done.stderr
    assert shown in done.stdout + done.stderr


@pytest.mark.mostly_slow
@pytest.mark.parametrize("words", ["info", "verify", "vvar", "bench", "doctor", "audit", "dump -o live.so"])
@pytest.mark.parametrize(
    ("machine", "error"), [("riscv64", "live commands do not run on riscv64"), (MACHINE, "is missing or older")]
)
def test_live_commands_say_what_is_missing(run_unbuilt, words, machine, error):
    done = run_unbuilt(machine, words)
    assert done.returncode == 3, done.stderr
    assert error in done.stderr
    assert "Traceback" not in done.stderr
