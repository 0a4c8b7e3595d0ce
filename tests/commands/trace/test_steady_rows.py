"""Rows and series do not multiply or move when ids and names change."""

import re
import sys
from itertools import pairwise

import pytest

import vdsoscope
from tests.support import run

OWN_CLOCKS = """
import threading, time
def read():
    time.clock_gettime(time.pthread_getcpuclockid(threading.get_ident()))
for _ in range(300):
    thread = threading.Thread(target=read)
    thread.start()
    thread.join()
"""
# More ids than the hook has entries. No such threads or devices exist, so the calls fail.
MANY_IDS = """
import ctypes
read, place = ctypes.CDLL(None).clock_gettime, ctypes.create_string_buffer(16)
for owner in range(5_000_000, 5_070_000):
    read(~owner << 3 | 6, place)
for low_bits in (2, 3, 7):
    read(~5_000_000 << 3 | low_bits, place)
    read(~5_000_001 << 3 | low_bits, place)
"""
RENAMING = """
import ctypes, os, sys, time
for name in (b"first", b"second"):
    ctypes.CDLL(None).prctl(15, name)
    for _ in range(1000):
        time.clock_gettime(time.CLOCK_BOOTTIME)
    while name not in open(sys.argv[1], "rb").read():
        time.sleep(0.01)
os.execvp("true", ["true"])
"""


def rows_of(script, **options):
    return [(row.clock, row.count) for row in vdsoscope.trace([sys.executable, "-c", script], **options).calls]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [{}, {"by": "caller"}, {"no_vdso": True}])
def test_the_threads_own_clocks_have_one_row(options):
    assert rows_of(OWN_CLOCKS, only="cputime", **options) == [("THREAD_CPU_CLOCK", 300)]


@pytest.mark.slow
def test_ids_do_not_use_up_the_hooks_table():
    rows = dict(rows_of(MANY_IDS, only="clock_gettime"))
    wanted = {"THREAD_CPU_CLOCK": 70_000, "PROCESS_CPU_CLOCK": 2, "DEVICE_CLOCK": 2, "INVALID_CLOCK": 2}
    assert {clock: n for clock, n in rows.items() if not str(clock).startswith("CLOCK_")} == wanted


@pytest.mark.slow
def test_a_filter_can_still_name_one_id():
    assert rows_of(MANY_IDS, only=f"clock_gettime:{~5_000_001 << 3 | 6}") == [("THREAD_CPU_CLOCK", 1)]


@pytest.mark.slow
def test_no_series_falls_or_doubles_when_a_name_changes(tmp_path):
    path = tmp_path / "metrics"
    with open(path, "w") as file:
        options = ("--by", "thread", "--interval", 0.02, "--format", "prometheus", "-e", "clock_gettime:boottime")
        run("trace", *options, "--", sys.executable, "-c", RENAMING, path, stderr=file)
    scrapes = [
        {labels: int(calls) for labels, calls in re.findall(r"^vdsoscope_trace_calls_total(.*) (\d+)$", text, re.M)}
        for text in path.read_text().split("# HELP vdsoscope_trace_calls_total")
    ]
    for earlier, later in pairwise(scrapes):
        assert all(later.get(labels, 0) >= calls for labels, calls in earlier.items()), (earlier, later)
    assert sum(scrapes[-1].values()) == 2000
