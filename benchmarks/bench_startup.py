"""The reading commands, beside an empty typer command and gdb."""

import compileall
import os
import sys

import vdsoscope
from benchmarks.harness import VDSOSCOPE, fastest, show

EMPTY = "import typer, capstone, elftools.elf.elffile; typer.run(lambda: None)"
GDB = ["gdb", "-batch", "-ex", "starti", "-ex", "disassemble __vdso_clock_gettime", "/bin/true"]
TARGETS = {"disasm clock_gettime": 1.6, "verify": 2.6, "audit": 2.6}

if __name__ == "__main__":
    print(__doc__)
    # An installed package has bytecode, as the baseline's do; a checkout under PYTHONDONTWRITEBYTECODE has none.
    compileall.compile_dir(os.path.dirname(vdsoscope.__file__), quiet=1)
    commands = {name: [*VDSOSCOPE, *name.split()] for name in TARGETS}
    runs = fastest({"empty": [sys.executable, "-c", EMPTY], "gdb": GDB, **commands}, 15)
    show("empty typer command", runs["empty"].seconds * 1000, "ms")
    for name, limit in TARGETS.items():
        show(f"{name} / empty", runs[name].seconds / runs["empty"].seconds, "x", limit)
        show(f"{name}, memory", runs[name].megabytes, "MB", 100)
    if "gdb" in runs:
        show("disasm clock_gettime / gdb", runs["disasm clock_gettime"].seconds / runs["gdb"].seconds, "x")
