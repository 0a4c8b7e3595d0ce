"""A log holds what the program got, and when."""

import itertools
import json
import re
import sys

import pytest

from tests.support import logged, run, subject, x86_only

# Calls the vDSO itself, and prints what each call wrote as a log's `value`.
SCRIPT = """
import ctypes, json, os, struct
vdso, out = ctypes.CDLL("linux-vdso.so.1"), ctypes.create_string_buffer(32)
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

def call(name, layout, keys, *arguments):
    (getattr(vdso, "__vdso_" + name, None) or vdso["__kernel_" + name])(*arguments)
    print(json.dumps(dict(zip(keys.split(), struct.unpack_from(layout, out)))))
"""


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("clock_gettime", "'2q', 'tv_sec tv_nsec', 11, out"),
        ("clock_getres", "'2q', 'tv_sec tv_nsec', 6, out"),
        ("gettimeofday", "'2q2i', 'tv_sec tv_usec tz_minuteswest tz_dsttime', out, ctypes.byref(out, 16)"),
        pytest.param("time", "'q', 'time', out", marks=x86_only),
        pytest.param("getcpu", "'2I', 'cpu node', out, ctypes.byref(out, 4), None", marks=x86_only),
    ],
    ids=lambda each: each if each.isidentifier() else "",
)
def test_a_json_value_is_what_the_call_wrote(function, arguments, tmp_path):
    script = f"{SCRIPT}call('{function}', {arguments})"
    done = run("trace", "--json", "-o", tmp_path / "log", "-e", function, sys.executable, "-c", script)
    _, *calls, _ = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert json.loads(done.stdout) in [call["value"] for call in calls]


def test_a_duration_fits_before_the_next_call(slow):
    if slow:
        pytest.skip("needs a clocksource that the vDSO can read")
    _, calls, _ = logged("-T", subject("calls.c"), "loop", 1000)
    assert all(0 <= a["duration_ns"] <= b["time_ns"] - a["time_ns"] for a, b in itertools.pairwise(calls))
    assert sum(call["duration_ns"] for call in calls) > 0


def test_a_relative_time_is_since_the_call_before():
    log = run("trace", "-r", subject("calls.c"), "loop", 5).stderr
    lines = re.findall(r"(\d+\.\d{9}) clock_gettime\(CLOCK_MONOTONIC, \{tv_sec=(\d+), tv_nsec=(\d+)", log)
    readings = [int(seconds) * 10**9 + int(nanoseconds) for _, seconds, nanoseconds in lines]
    gaps = [later - earlier for earlier, later in itertools.pairwise(readings)]
    assert ([int(stamp.replace(".", "")) for stamp, _, _ in lines], len(lines)) == ([0, *gaps], 5)
