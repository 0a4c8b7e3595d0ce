"""The tracer's includes point one way, and its table of syscalls is right."""

import graphlib
import os
import re
import shlex
import subprocess

import pytest

from tests.support import MACHINE, ROOT, tool
from vdsoscope.arch.base import syscall_numbers

NATIVE = ROOT / "native"
TRACER = NATIVE / "tracer"
LAYERS = ["base", "syscalls", "target", "collect", "patch", "sinks", "process"]
NAMES_IN_32_BITS = {"MMAP": "mmap2", "OLD_SELECT": "select", "SELECT": "_newselect"}
SHARED_BY_FEATURES = {"counting/events.h", "counting/origins.h"}


def includes_of(path):
    return re.findall(r'#include "tracer/(.+)"', path.read_text())


def test_a_layer_includes_only_those_below_it():
    for rank, layer in enumerate(LAYERS):
        for path in (TRACER / layer).iterdir():
            assert {name.split("/")[0] for name in includes_of(path)} <= set(LAYERS[: rank + 1]), path


def test_no_feature_includes_another():
    files = [path for path in TRACER.glob("*/*") if path.parent.name not in LAYERS]
    assert len(files) > 20
    for path in files:
        foreign = {name for name in includes_of(path) if name.split("/")[0] not in (*LAYERS, path.parent.name)}
        assert foreign <= SHARED_BY_FEATURES, path


def includes():
    """Pairs of a file and one that it includes, both relative to native/. What the build writes is left out."""
    pairs = []
    for folder in ("protocol", "common", "hook", "tracer"):
        for path in (NATIVE / folder).rglob("*"):
            if path.suffix in (".c", ".h", ".S", ".inc"):
                for name in re.findall(r'^\s*#\s*include "(.+)"', path.read_text(), re.MULTILINE):
                    if not (ROOT / "build" / "include" / name).exists():
                        found = next(place for place in (path.parent / name, NATIVE / name) if place.exists())
                        pairs.append((path.relative_to(NATIVE), found.resolve().relative_to(NATIVE)))
    return pairs


def test_what_is_shared_includes_nothing_of_the_tracer():
    allowed = {"protocol": {"protocol"}, "common": {"protocol", "common"}, "hook": {"protocol", "hook"}}
    pairs = [(file, used) for file, used in includes() if file.parts[0] in allowed]
    assert {file.parts[0] for file, _ in pairs} == set(allowed)
    assert [(file, used) for file, used in pairs if used.parts[0] not in allowed[file.parts[0]]] == []


def test_modules_form_no_circle():
    modules = graphlib.TopologicalSorter()
    for file, used in includes():
        if file.suffix != ".S" and file.with_suffix("") != used.with_suffix(""):
            modules.add(file.with_suffix(""), used.with_suffix(""))
    assert len(list(modules.static_order())) > len(LAYERS)  # a circle raises CycleError, which names it


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "flag"), [("tracer", "-D_GNU_SOURCE"), ("hook", "-ffreestanding")])
def test_only_the_signal_handler_has_a_writable_variable(folder, flag, tmp_path):
    other_machines = tuple({"x86_64", "aarch64"} - {MACHINE})
    sources = [path for path in (NATIVE / folder).rglob("*.c") if not path.stem.endswith(other_machines)]
    # Without -fno-pie, a constant table of pointers would count as writable.
    options = ["-c", "-std=gnu11", "-fno-pie", flag, f"-I{NATIVE}", f"-I{ROOT}/build/include"]
    for source in sources:
        output = tmp_path / f"{source.parent.name}-{source.stem}.o"
        subprocess.run([*shlex.split(os.environ.get("CC") or "cc"), *options, source, "-o", output], check=True)
    listing = subprocess.check_output([tool("nm"), "-AP", *os.listdir(tmp_path)], cwd=tmp_path, text=True)
    symbols = [line.split()[:3] for line in listing.splitlines()]
    assert any(kind == "T" for _, _, kind in symbols)
    writable = [(file, name) for file, name, kind in symbols if kind in "bBcCdDgGsSvV"]
    assert [file for file, _ in writable] == ["process-signals.o:"] * (folder == "tracer"), writable


def test_only_task_c_changes_a_state_or_an_intent():
    assignment = re.compile(r"->(state = TASK_|intent = )")
    assert [path.name for path in TRACER.rglob("*.[ch]") if assignment.search(path.read_text())] == ["task.c"]


@pytest.mark.parametrize(("column", "table"), list(enumerate(["x86_64", "i386", "arm64", "arm"])))
def test_the_table_of_syscalls(column, table):
    rows = re.findall(r"\[KNOWN_(\w+)\] = \{(.+)\}", (TRACER / "syscalls" / "table.c").read_text())
    declared = re.findall(r"^    KNOWN_(\w+),", (TRACER / "syscalls" / "table.h").read_text(), re.MULTILINE)
    assert [name for name, _ in rows] == declared[1:-1]
    true_numbers = syscall_numbers(table)
    for name, numbers in rows:
        if column == numbers.count(",") + 1:  # only a warp needs this row, and 32-bit arm is not warped
            continue
        true_name = NAMES_IN_32_BITS.get(name, name.lower()) if "mmap2" in true_numbers else name.lower()
        assert int(numbers.split(",")[column]) == true_numbers.get(true_name, 0), name
    assert len(rows) > 100
