"""Rows by executable."""

import os
import shutil
import sys
from collections import Counter

import pytest

import vdsoscope
from tests.commands.trace.watching import attached
from tests.support import counted, run, running, tool

ONLY = "clock_gettime:realtime"
PYTHON = os.path.realpath(sys.executable)


@pytest.fixture
def dates(tmp_path):
    """Three copies of date. The kernel's names for them are all the same, as it keeps only 15 bytes."""
    paths = [tmp_path / name for name in ("a/a-very-long-name-1", "a/a-very-long-name-2", "b/a-very-long-name-2")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        shutil.copy(tool("date"), path)
    return [str(path) for path in paths]


def script_of(dates):
    return ["sh", "-c", "; ".join(path for times, path in enumerate(dates, 1) for _ in range(times))]


def test_each_executable_has_one_row(dates):
    rows = vdsoscope.trace(script_of(dates), by="program", only=ONLY).calls
    assert [(row.executable, row.program, row.count, row.pid) for row in reversed(rows)] == [
        (path, os.path.basename(path), times, None) for times, path in enumerate(dates, 1)
    ]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "options",
    [
        {"by": "program"},
        {"by": "program,process"},
        {"by": "caller", "stacks": True},
        {"by": "program", "no_vdso": True},
    ],
)
def test_calls_before_an_exec_stay_with_the_earlier_program(dates, options):
    script = f"import os, time; [time.clock_gettime(7) for _ in range(5)]; os.execv({dates[0]!r}, ['date'])"
    calls = Counter()
    for row in vdsoscope.trace([sys.executable, "-c", script], only="clock_gettime", **options).calls:
        calls[row.program, row.clock] += row.count
    assert calls[os.path.basename(PYTHON), "CLOCK_BOOTTIME"] == 5
    assert {key: n for key, n in calls.items() if key[0] != os.path.basename(PYTHON)} == {
        ("a-very-long-name-1", "CLOCK_REALTIME"): 1
    }


def test_text_metrics_and_folded_stacks_tell_programs_apart(dates):
    def written(*options):
        return run("trace", "--by", "program", "-e", ONLY, *options, "--", *script_of(dates)).stderr

    rows = [line.split() for line in written().splitlines() if line.endswith("CLOCK_REALTIME")]
    assert [(row[0], row[-3]) for row in rows] == [("3", dates[2]), ("2", dates[1]), ("1", "a-very-long-name-1")]
    assert f'program="a-very-long-name-2",executable="{dates[2]}"}} 3\n' in written("--format", "prometheus")
    assert written("--format", "folded").startswith("a-very-long-name-1;")


@pytest.mark.slow
def test_a_process_that_has_renamed_itself_counts_under_its_executable():
    script = "import ctypes, time; ctypes.CDLL(None).prctl(15, b'worker'); print('ready')"
    script += "; input(); time.time(); print(); input()"
    options = ("--by", "program", "-e", ONLY)
    with running(sys.executable, "-uc", script) as child, attached("count", child.pid, options=options) as seen:
        print(file=child.stdin, flush=True)
        child.stdout.readline()
    assert [(row["executable"], row["count"]) for row in seen.summary["calls"]] == [(PYTHON, 1)]


def test_rows_do_not_grow_with_the_processes(dates):
    loop = f"for n in $(seq 40); do {dates[0]}; done"
    assert [row["count"] for row in counted("--by", "program", "-e", ONLY, "sh", "-c", loop)["calls"]] == [40]
