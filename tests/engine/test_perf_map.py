"""A perf map is foreign text. These read one as this process's own."""

import os
import random
from pathlib import Path

import pytest

from vdsoscope.engine.callers import perf_map
from vdsoscope.engine.callers.code_history import CodeHistory
from vdsoscope.engine.callers.hotspot import method_in
from vdsoscope.engine.callers.perf_map import PerfMap
from vdsoscope.engine.callers.v8 import function_in
from vdsoscope.host.process import Process


@pytest.fixture
def path():
    path = Path(f"/tmp/perf-{os.getpid()}.map")
    yield path
    path.unlink(missing_ok=True)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def labels(source):
    return [entry.label for entry in source.new_entries(is_appended=True)]


def test_malformed_lines_are_passed_over(path):
    bad = [b"", b"10", b"10 20", b"10 20 ", b"zz 20 a", b"-10 20 a", b"10 0 a", b"0 ffffffffffff a", b"10 20 a\0b"]
    bad += [b"1" * 17 + b" 20 a", b"10 20 " + b"a" * 20_000, b"x" * (3 << 20) + b"10 20 a"]
    path.write_bytes(b"\n".join([b"10 20 first", *bad, b"0x0000A0 0x20 \xff last one\r", b""]))
    assert list(PerfMap(Process()).new_entries(True)) == [(0x10, 0x30, b"first"), (0xA0, 0xC0, b"\xff last one")]


def test_a_map_that_comes_late_grows_and_is_removed(path):
    source = PerfMap(Process())
    assert labels(source) == []
    append(path, b"10 20 one\n30 20 tw")
    assert labels(source) == [b"one"]
    with path.open("ab") as file:
        path.unlink()
        file.write(b"o\n")
    assert (labels(source), labels(source), source.refusal) == ([b"two"], [], None)


def test_a_map_that_is_written_anew_is_not_read_from_its_middle(path):
    source = PerfMap(Process())
    path.write_bytes(b"10 20 a\n")
    assert labels(source) == [b"a"]
    path.write_bytes(b"1234567890 20 b\n")
    assert list(source.new_entries(True)) == [(0x1234567890, 0x12345678B0, b"b")]


def _link(path):
    path.unlink()
    path.symlink_to(__file__)


def _fifo(path):
    path.unlink()
    os.mkfifo(path)


def _give_away(path):
    if os.geteuid():
        pytest.skip("needs root, to give a file away")
    os.chown(path, 12345, -1)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (_link, "not a regular file"),
        (_fifo, "not a regular file"),
        (_give_away, "another user (uid 12345)"),
        (lambda path: os.utime(path, (1, 1)), "older than the process"),
        (lambda path: os.truncate(path, 1 << 36), "exceeds the limit"),
    ],
)
def test_a_map_that_cannot_be_trusted_is_refused(path, spoil, reason):
    path.write_bytes(b"10 20 name\n")
    spoil(path)
    source = PerfMap(Process())
    assert labels(source) == []
    assert reason in source.refusal


def test_past_the_limit_the_earlier_lines_are_dropped_too(path, monkeypatch):
    monkeypatch.setattr(perf_map, "MOST_LINES", 2)
    history = CodeHistory(PerfMap(Process()))
    for expected in (0, 1, None):
        append(path, b"10 20 name\n")
        history.update()
        assert history.current(0x18) == expected


def test_code_that_a_later_line_overlaps_has_gone(path):
    path.write_bytes(b"1000 100 old\n1080 100 new\n")
    history = CodeHistory(PerfMap(Process()))
    history.update()
    assert [history.current(address) for address in (0x1010, 0x1090, 0x117F, 0x1180)] == [None, 1, 1, None]
    assert (history.labels_since(0, 0x1090), history.labels_since(1, 0x1090)) == ({b"old", b"new"}, {b"new"})


def test_the_index_finds_what_a_search_of_every_line_does(path):
    dice = random.Random(1)
    spans = [(dice.randrange(1 << 20), dice.randint(1, 1 << dice.randint(1, 18))) for _ in range(500)]
    path.write_text("".join(f"{start:x} {size:x} name\n" for start, size in spans))
    history = CodeHistory(PerfMap(Process()))
    history.update()
    for at in [start + step for start, size in spans for step in (-1, 0, size - 1, size)]:
        assert history.overlapping(at, at + 1) == [n for n, (a, size) in enumerate(spans) if a <= at < a + size]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (b"JS:~hot /srv/app.js:3:20", ("hot", "/srv/app.js", 3)),
        (b"JS:+'hot /srv/app.js:3:20", ("hot", "/srv/app.js", 3)),
        (b"LazyCompile:*hot /srv/app.js:3", ("hot", "/srv/app.js", 3)),
        (b"JS:^get age /my files/a:1.js:7:2", ("get age", "/my files/a:1.js", 7)),
        (b"JS:* node:internal/timers:5:1", ("(anonymous)", "node:internal/timers", 5)),
        (b"JS:*o.run file:///my%20files/a.mjs:2:1", ("o.run", "/my files/a.mjs", 2)),
        (b"JS:~run evalmachine.<anonymous>:2:1", ("run", "evalmachine.<anonymous>", 2)),
        (b"JS:~made :2:1", ("made", None, None)),
        (b"JS:add-3-liftoff", ("add-3-liftoff", None, None)),
        (b"JS:~\xff /a.js:1:1", ("\\xff", "/a.js", 1)),
        (b"Builtin:ArrayMap", None),
        (b"something else", None),
    ],
)
def test_v8s_labels(label, expected):
    found = function_in(label)
    assert (found and (found.symbol, found.file, found.line)) == expected


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (b"void App.hot()", "App.hot"),
        (b"long[] a.b.C$D.<init>(int, java.lang.String[])", "a.b.C$D.<init>"),
        (b"void App$$Lambda$1/0x00007f0001000a00.run()", "App$$Lambda$1.run"),
        (b"StubRoutines (1)", None),
        (b"void App.ho", None),
    ],
)
def test_hotspots_labels(label, expected):
    found = method_in(label)
    assert (found and found.symbol) == expected
