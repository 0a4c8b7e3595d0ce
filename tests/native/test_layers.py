"""The tracer's includes point one way, and its table of syscalls is right."""

import re

import pytest

from tests.support import ROOT
from vdsoscope.arch.base import syscall_numbers

TRACER = ROOT / "native" / "tracer"
LAYERS = ["base", "syscalls", "target", "collect", "patch", "sinks", "process"]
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
        name = "mmap2" if name == "MMAP" and "mmap2" in true_numbers else name.lower()
        assert int(numbers.split(",")[column]) == true_numbers[name], name
