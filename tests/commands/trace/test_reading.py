"""read_trace, on logs of today and of each release, and on files that are none."""

import gzip
import json
import os
import random
import tracemalloc

import pytest

from tests.support import ROOT, run, subject
from vdsoscope.commands.trace.reading import LONGEST_LINE, read_trace
from vdsoscope.engine.frames import Caller
from vdsoscope.errors import InputError
from vdsoscope.values import plain

RELEASED = ROOT / "fixtures" / "released" / "0.1.0"
LOG = RELEASED / "log.jsonl"
HEADER, *CALLS, END = LOG.read_text().splitlines(keepends=True)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "log"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def changed(line, **keys):
    return json.dumps(json.loads(line) | keys) + "\n"


def is_part(part, whole):
    """Later versions add keys, at any depth."""
    if isinstance(part, dict):
        return all(key in whole and is_part(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_part, part, whole))
    return part == whole


def assert_read_whole(path):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    log = read_trace(path)
    assert log.end is None
    events = list(log)
    assert len(events) == log.end.total - log.end.lost > 0
    assert is_part(lines[1:-1], plain(events))
    assert log.header.wall_time_ns == lines[0]["wall_time_ns"]
    assert log.header.command == tuple(lines[0]["command"])
    end = plain(log.end)
    assert all(end[key] == lines[-1][key] for key in end.keys() & lines[-1].keys())
    return log, events


def read_until_refused(path):
    events = []
    with pytest.raises(InputError) as refusal:
        for event in read_trace(path):
            events.append(event)
    return events, refusal.value.message


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.jsonl")), ids=lambda path: path.name)
def test_a_released_log_is_read_and_what_it_does_not_say_is_none(path):
    log, events = assert_read_whole(path)
    assert (log.end.complete, log.end.cpu_ns, events[0].unfinished) == (None, None, None)


def test_stacks_are_callers():
    first, second = read_trace(RELEASED / "log-stacks.jsonl")
    assert first.stack[1] == Caller("read_clock", "/example/calls", 0x1C95, "/example/calls.c", 28)
    assert len({first, second, first}) == 2


@pytest.mark.slow
@pytest.mark.parametrize("options", [["-k", "-T"], ["--all"]], ids=" ".join)
def test_every_key_of_todays_events_is_a_field(tmp_path, options):
    run("trace", "--json", *options, "-o", tmp_path / "log", "--", subject("calls.c"), "mixed", 1)
    log, _ = assert_read_whole(tmp_path / "log")
    assert log.end.complete is True


def test_an_old_header_gives_its_pid_as_pids(saved):
    assert read_trace(saved(changed(HEADER, command=None, pid=42) + END)).header.pids == (42,)


def test_unknown_keys_are_passed_over(saved):
    path = saved("".join(changed(line, later={"a": [1]}) for line in (HEADER, *CALLS, END)))
    assert list(read_trace(path)) == list(read_trace(LOG))


@pytest.mark.parametrize(
    ("encoding", "newline", "tail"),
    [
        ("utf-8-sig", "\n", "\n"),
        ("utf-8", "\r\n", "\r\n\r\n \r\n"),
        ("utf-16", "\r\n", "\r\n"),
        ("utf-8", "\n\n", ""),
        ("utf-8", "\r", "\r"),
    ],
)
def test_a_log_reads_alike_however_it_was_saved(saved, encoding, newline, tail):
    log, clean = (
        read_trace(saved((newline.join(LOG.read_text().splitlines()) + tail).encode(encoding))),
        read_trace(LOG),
    )
    assert (log.header, list(log), log.end) == (clean.header, list(clean), clean.end)


@pytest.mark.slow
def test_a_log_cut_anywhere_yields_its_whole_events_and_then_says_so(saved):
    text, events = LOG.read_text().rstrip(), list(read_trace(LOG))
    for size in range(1, len(text)):
        seen, message = read_until_refused(saved(text[:size]))
        assert "cut short" in message
        assert seen == events[: text[: size + 1].partition("\n")[2].count("\n")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\ufeff\r\n\r\n", "is empty"),
        ((RELEASED / "trace-count.json").read_text(), "trace -c"),
        (changed((RELEASED / "trace-count.json").read_text()), "counts of 'trace -c'"),
        (changed((RELEASED / "trace-count.json").read_text(), interval=1) * 2, "--interval"),
        (changed(HEADER, schema=2) + END, "schema 2.*Upgrade"),
        (changed(HEADER, wall_time_ns="now") + END, "Expected `int`.*wall_time_ns"),
        ("".join(CALLS) + END, "header line is missing"),
        ('{"level": "info"}\n', "not a vdsoscope log"),
        ("name,count\n", "not a vdsoscope log"),
        ("[" * 100_000, "not a vdsoscope log"),
        (gzip.compress(LOG.read_bytes(), mtime=0), "compressed"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_another_kind_of_file_is_refused_at_the_call(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(saved(content))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("format", "cause"), [("text", "is a text log"), ("perfetto", "Perfetto")])
def test_a_log_of_another_format_is_named(tmp_path, format, cause):
    run("trace", "--format", format, "-o", tmp_path / "log", "--", subject("calls.c"), "mixed", 1)
    with pytest.raises(InputError, match=f"{cause}.*--json"):
        read_trace(tmp_path / "log")


@pytest.mark.parametrize(
    ("name", "cause"), [("none", "No such file"), ("", "is a folder"), ("a\0\x1b", r"a\\x00\\x1b")]
)
def test_a_path_that_cannot_be_read_is_refused_at_the_call(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(tmp_path / name)


def test_an_endless_line_is_refused_at_the_limit():
    with pytest.raises(InputError, match=f"longer than {LONGEST_LINE >> 20} MiB"):
        read_trace("/dev/zero")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("the program's own warning\n", "line 3 of .* is not a JSON object"),
        (CALLS[0][:50] + "\n", "line 3 of .* is not a JSON object"),
        (changed(CALLS[0], pid=True), "line 3 of .* got `bool`.*pid"),
        (changed(CALLS[0], stack=[{"symbol": "f", "object": None, "address": "x"}]), "an address.*stack.*address"),
        ('{"level": "info"}\n', "missing required field `time_ns`"),
        (END + HEADER, "continues after line 3"),
    ],
    ids=range(6),
)
def test_a_damaged_line_is_named_after_the_events_before_it(saved, line, cause):
    log = read_trace(saved(HEADER + CALLS[0] + line + CALLS[1] + END))
    assert next(log).function == "clock_gettime"
    with pytest.raises(InputError, match=cause):
        next(log)


def test_mutated_logs_are_read_or_refused(saved):
    chance, sound, refused = random.Random(1), (RELEASED / "log-stacks.jsonl").read_bytes(), 0
    for _ in range(500):
        at = chance.randrange(len(sound))
        patch = chance.choice([b"null", b"[]", b"{}", b'"', b"1e999", b"\xff", b"\n", b"9" * 5000, b""])
        try:
            list(read_trace(saved(sound[:at] + patch + sound[at + chance.randrange(6) :])))
        except InputError:
            refused += 1
    assert 0 < refused < 500


@pytest.mark.slow
def test_memory_does_not_grow_with_the_log(saved):
    path = saved(HEADER + CALLS[0] * 10_000 + END)
    list(read_trace(LOG))
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_trace(path)) == 10_000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 10
    finally:
        tracemalloc.stop()


def test_events_come_from_a_pipe_as_they_are_written():
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as output:
        print(HEADER + CALLS[0], end="", file=output, flush=True)
        with read_trace(f"/proc/self/fd/{reader}") as log:
            assert next(log).clock == "CLOCK_REALTIME"


def test_the_file_is_closed_however_reading_ends():
    def is_open():
        return any(os.path.realpath(entry) == str(LOG) for entry in os.scandir("/proc/self/fd"))

    with read_trace(LOG) as log:
        assert is_open()
    assert not is_open()
    assert (list(log), log.end) == ([], None)
    log = read_trace(LOG)
    list(log)
    assert not is_open()
    next(read_trace(LOG))
    assert not is_open()
