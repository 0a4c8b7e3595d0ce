"""The forms of a log that the flags choose, from Python."""

import json
import re

import pytest

import vdsoscope
from tests.support import subject


@pytest.fixture
def log_of(tmp_path):
    def log_of(**options):
        report = vdsoscope.trace([subject("read_clock.c"), "7"], log=tmp_path / "log", **options)
        return (tmp_path / "log").read_text(), report

    return log_of


@pytest.mark.parametrize(
    ("timestamps", "pattern"),
    [
        (None, r"\] "),
        ("seconds", r"\] ~?\d\d:\d\d:\d\d "),
        ("microseconds", r"\] ~?\d\d:\d\d:\d\d\.\d{6} "),
        ("relative", r"\] [ ~]*\d+\.\d+ "),
    ],
)
def test_timestamps(log_of, timestamps, pattern):
    assert re.search(pattern + r"clock_gettime\(CLOCK_BOOTTIME", log_of(format="text", timestamps=timestamps)[0])


@pytest.mark.parametrize("wanted", [False, True])
def test_call_durations(log_of, slow, wanted):
    lines = map(json.loads, log_of(call_durations=wanted)[0].splitlines())
    (call,) = (line for line in lines if line.get("clock") == "CLOCK_BOOTTIME")
    assert (call.get("duration_ns") is not None) == (wanted and not slow)
    text = log_of(format="text", call_durations=wanted)[0]
    assert bool(re.search(r"CLOCK_BOOTTIME.* = 0 <", text)) == wanted


@pytest.mark.slow
def test_folded(log_of):
    text, report = log_of(format="folded")
    assert re.search(r";main;.*clock_gettime:CLOCK_BOOTTIME 1$", text, re.M)
    assert text == vdsoscope.to_folded(report)
    assert sum(int(line.split()[-1]) for line in text.splitlines()) == report.total


def test_folded_onto_a_full_disk():
    with pytest.raises(vdsoscope.InputError, match="No space left"):
        vdsoscope.trace([subject("read_clock.c"), "7"], log="/dev/full", format="folded")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"timestamps": "seconds"}, "text log"),
        ({"format": "text", "timestamps": "second"}, "Did you mean seconds"),
        ({"format": "folded", "call_durations": True}, "single calls"),
        ({"format": "foldd"}, "Did you mean folded"),
    ],
)
def test_options_that_do_not_fit_are_refused_before_anything_is_written(log_of, tmp_path, options, words):
    with pytest.raises(vdsoscope.InputError, match=words):
        log_of(**options)
    assert not (tmp_path / "log").exists()
