"""Dates, durations and rates are read as people write them, and bad ones are refused before anything runs."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.commands.warp.warping import warp
from vdsoscope import InputError
from vdsoscope.commands.warp.amounts import duration_ns
from vdsoscope.commands.warp.dates import date_ns
from vdsoscope.commands.warp.request import Clock, make_request

SECOND = 10**9
OVERFLOW = 2**31 * SECOND  # 2038-01-19 03:14:08 UTC


@pytest.fixture
def in_paris(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "date",
    [
        "2038-01-19T03:14:08Z",
        " 2038-01-19 04:14:08\n",
        "2038-01-19 05:14:08 +02:00",
        "2038-01-19 03:14:08 UTC",
        "20380119T031408Z",
        "2038/01/19 04:14:08",
        "@2147483648",
        "Jan 19 03:14:08 2038 GMT",
        "Tue Jan 19 04:14:08 CET 2038",
        "Tue, 19 Jan 2038 03:14:08 +0000",
        "19-Jan-2038 4:14:08 am",
        "19.01.2038 04:14:08",
        2147483648,
        datetime(2038, 1, 19, 3, 14, 8, tzinfo=UTC),
    ],
    ids=repr,
)
def test_spellings_of_a_date(in_paris, date):
    assert date_ns(date) == OVERFLOW


def test_a_zones_name_tells_which_of_a_repeated_hour_is_meant(in_paris):
    assert date_ns("2030-10-27 02:30 CET") - date_ns("2030-10-27 02:30 CEST") == 3600 * SECOND
    assert date_ns("1970-01-02 UTC") == date_ns("1970-01-02Z") == 86400 * SECOND


@pytest.mark.parametrize(
    ("date", "cause"),
    [
        ("03/04/2030", "ambiguous"),
        ("Jan 19", "incomplete"),
        ("12:00", "incomplete"),
        ("19 Jan 38", "ambiguous"),
        ("2038", "ambiguous"),
        ("2147483648", "write @2147483648"),
        ("2030-02-29", "day is out of range|day 29 must be"),
        ("2030-01-01 25:00", "hour must be"),
        ("2030-03-31 02:30", "does not exist"),
        ("2030-10-27 02:30", "twice"),
        ("Jan 19 03:14:08 2038 IST", "zone IST is not known"),
        ("Jan 19 03:14:08 2038 GMT+1", "ambiguous"),
        ("2030-01-01 10:00 UTC +01:00", "ambiguous"),
        ("2030-01-01 10:00 Z+1", "ambiguous"),
        ("2030-01-01+01:00", "no time"),
        ("2030-01-01 -05:00", "no time"),
        ("2030-01-01 10:00+01:99", "59 minutes"),
        ("Mon Jan 19 2038", "is a Tue"),
        ("Jan 19 03:14:08 2038 CEST", "not the local zone on that date"),
        ("1969-12-31T23:59:59Z", "out of range"),
        ("9999-12-31", "out of range"),
        ("0001-01-01", "out of range"),
        ("@-1", "out of range"),
        ("@1e9", "not a date|ambiguous"),
        ("next tuesday", "not a date"),
        ("", "not a date"),
        ("9" * 5000, "at most"),
        (float("nan"), "out of range"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_dates_that_are_refused(in_paris, date, cause):
    with pytest.raises(InputError, match=cause):
        date_ns(date)


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [("90", 90), ("+31d", 2678400), ("-1h30m", -5400), ("1y 1w", 32140800), ("1.5s", 1.5), ("250ms", 0.25), (2, 2)],
)
def test_durations(duration, seconds):
    assert duration_ns(duration) == duration_ns(timedelta(seconds=seconds)) == seconds * SECOND


@pytest.mark.parametrize("duration", ["", "+", "1M", "1month", "1h30", "1d-1h", "--1", "1e3", "300y", float("inf")])
def test_durations_that_are_refused(duration):
    with pytest.raises(InputError):
        duration_ns(duration)


@pytest.mark.parametrize(
    ("spec", "clock"),
    [
        ("+14d", Clock(offset_ns=14 * 86400 * SECOND)),
        ("-1,5m x10", Clock(offset_ns=-90 * SECOND, rate=10)),
        ("@2038-01-19 04:14:08", Clock(OVERFLOW)),
        ("2038-01-19 04:14:08", Clock(OVERFLOW, is_frozen=True)),
        ("@2038-01-19 04:14:08 x0,5", Clock(OVERFLOW, rate=0.5)),
        ("x2", Clock(rate=2)),
    ],
)
def test_faketimes_form(in_paris, spec, clock):
    assert make_request(spec=spec).clock == clock


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--at", "03/04/2030"], "ambiguous"),
        ([], "no clock"),
        (["--offset", "3x"], "unknown unit"),
        (["--offset", "-100y"], "out of range"),
        (["--rate", "0"], "out of range"),
        (["--rate", "nan"], "out of range"),
        (["--rate", "fast"], "not a rate"),
        (["--at", "@1", "--offset", "1"], "both"),
        (["-f", "+1d", "--rate", "2"], "cannot be combined"),
        (["-f", "+1d i2,0"], "each read"),
        (["-f", "14d"], "neither"),
    ],
    ids=str,
)
def test_bad_input_gives_125_and_an_example_before_anything_runs(options, cause):
    done = warp(*options, "--", "echo", "ran", status=125)
    assert (done.stdout, cause in done.stderr, len(done.stderr.splitlines())) == ("", True, 2), done.stderr
