"""Adding a vDSO function touches only the table."""

import os
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import MACHINE, ROOT
from vdsoscope.calls import FUNCTIONS

ROWS = """
FUNCTIONS["new_clock"] = Function("new_clock", ("clock", "timespec64"), "new_clock")
FUNCTIONS["new_plain"] = Function("new_plain", ("value",), "new_plain", "long")
"""
GENERATE = """
import sys
from pathlib import Path
from native.protocol.generate import write_views
write_views(sys.argv[1:], Path("include"), Path("view.py"))
"""


@pytest.mark.slow
def test_a_new_row_reaches_c_assembly_and_python(tmp_path):
    for folder in ("native", "vdsoscope"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "vdsoscope" / "calls.py").open("a") as table:
        table.write(ROWS)
    (tmp_path / "include").mkdir()
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), "-std=gnu11", "-Inative", "-Iinclude"]
    subprocess.run([sys.executable, "-c", GENERATE, *compiler], cwd=tmp_path, check=True)

    view = runpy.run_path(str(tmp_path / "view.py"))
    assert [function.name.lower() for function in view["Function"]] == [*FUNCTIONS, "new_clock", "new_plain"]
    assert view["CLOCK_FUNCTION_COUNT"] == sum(function.takes_clock for function in FUNCTIONS.values()) + 1

    check = [*compiler, "-fsyntax-only", "-Wall", "-Wextra", "-Werror"]
    other_machines = tuple({"x86_64", "aarch64"} - {MACHINE})
    tracer = [path for path in tmp_path.glob("native/tracer/**/*.c") if not path.stem.endswith(other_machines)]
    subprocess.run([*check, "-D_GNU_SOURCE", *tracer], cwd=tmp_path, check=True)
    hook = [*tmp_path.glob("native/hook/*.c"), f"native/hook/{MACHINE}.S"]
    subprocess.run([*check, "-ffreestanding", "-nostdinc", *hook], cwd=tmp_path, check=True)
