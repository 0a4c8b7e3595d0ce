"""Short commands from start to end, beside an empty typer command and gdb."""

import compileall
import os
import sys
import tempfile

import vdsoscope
from benchmarks.harness import VDSOSCOPE, fastest, show

EMPTY = "import typer; typer.run(lambda: None)"
WITH_LIBRARIES = f"import capstone, elftools.elf.elffile; {EMPTY}"  # which the reading commands need
GDB = ["gdb", "-batch", "-ex", "starti", "-ex", "disassemble __vdso_clock_gettime", "/bin/true"]
TARGETS = {"disasm clock_gettime": 1.6, "verify": 2.6, "audit": 2.6}
TRACE_TARGET = 2
WITHOUT_CACHE = ["env", "-u", "HOME", "-u", "XDG_CACHE_HOME"]

if __name__ == "__main__":
    print(__doc__)
    # An installed package has bytecode, as the baseline's do; a checkout under PYTHONDONTWRITEBYTECODE has none.
    compileall.compile_dir(os.path.dirname(vdsoscope.__file__), quiet=1)
    commands = {name: [*VDSOSCOPE, *name.split()] for name in TARGETS}
    baselines = {"empty": [sys.executable, "-c", EMPTY], "libraries": [sys.executable, "-c", WITH_LIBRARIES]}
    traces = {
        "trace -c true": [*VDSOSCOPE, "trace", "-c", "true"],
        "trace -c date, which measures a cost": [*VDSOSCOPE, "trace", "-c", "date"],
        "trace -c true, with no cache": [*WITHOUT_CACHE, *VDSOSCOPE, "trace", "-c", "true"],
    }
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # the first round fills it
        runs = fastest({**baselines, "gdb": GDB, **traces, **commands}, 15)
    show("empty typer command", runs["empty"].seconds * 1000, "ms")
    for name in traces:
        target = TRACE_TARGET if name == "trace -c true" else None
        show(f"{name} / empty", runs[name].seconds / runs["empty"].seconds, "x", target)
    show("empty typer command with capstone and pyelftools", runs["libraries"].seconds * 1000, "ms")
    for name, limit in TARGETS.items():
        show(f"{name} / empty with libraries", runs[name].seconds / runs["libraries"].seconds, "x", limit)
        show(f"{name}, memory", runs[name].megabytes, "MB", 100)
    if "gdb" in runs:
        show("disasm clock_gettime / gdb", runs["disasm clock_gettime"].seconds / runs["gdb"].seconds, "x")
