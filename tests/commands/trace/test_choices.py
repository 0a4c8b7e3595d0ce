"""What is counted, by what, and how many calls are allowed."""

import json
import os
import subprocess

import pytest

import vdsoscope
from tests.support import counted, logged, need, run, subject, table_of

ODD_NAME = 'w"r\\i\033[1mter'
MIXED = {
    "clock_gettime:REALTIME": 10,
    "clock_gettime:MONOTONIC_COARSE": 20,
    "clock_gettime:PROCESS_CPUTIME_ID": 10,
    "clock_gettime:99": 10,
    "clock_getres:MONOTONIC": 10,
}


def numbers(table):
    """A 32-bit libc has its own ways with gettimeofday and clock_getres, so `calls` is asked only for clocks."""
    return {call: count for call, (count, _) in table.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("only", "kept"),
    [
        (["clock_gettime:monotonic_coarse"], ["clock_gettime:MONOTONIC_COARSE"]),
        (["clock_gettime:99,__vdso_clock_gettime:2"], ["clock_gettime:99", "clock_gettime:PROCESS_CPUTIME_ID"]),
        (["clock_gettime:99", "clock_gettime:CLOCK_TAI"], ["clock_gettime:99"]),
        (
            ["!clock_gettime:realtime,clock_gettime:6,clock_getres,gettimeofday"],
            ["clock_gettime:99", "clock_gettime:PROCESS_CPUTIME_ID"],
        ),
    ],
)
def test_a_clock_is_chosen_alike_in_a_count_and_a_log(calls, only, kept):
    options = [word for text in only for word in ("-e", text)]
    expected = {call: MIXED[call] for call in kept}
    assert numbers(counted(*options, calls, "mixed", 10)["table"]) == expected
    _, lines, last = logged(*options, calls, "mixed", 10)
    assert (numbers(table_of(lines)), last["lost"], last["total"]) == (expected, 0, len(lines))


@pytest.mark.parametrize("how", ["--all", "--no-vdso"])
def test_a_clock_is_chosen_among_syscalls_too(how):
    data = counted(how, "-e", "clock_gettime:2", subject("calls.c"), "mixed", 10)
    assert numbers(data["table"]) == {"clock_gettime:PROCESS_CPUTIME_ID": 10}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ("--all -e io_uring", {"io_uring"}),
        ("-e io_uring,vdso", {"io_uring", "vdso"}),
        ("--all -e vdso", {"vdso"}),
        ("--all -e !syscall", {"io_uring", "vdso"}),
        ("-e syscall", {"syscall"}),
    ],
)
def test_a_kind_is_chosen(options, kinds):
    command = ["sh", "-c", f"date; {subject('others.c')} uring 5"]
    need("io_uring")
    data = counted(*options.split(), *command)
    assert ({row["kind"] for row in data["calls"]}, data["complete"]) == (kinds, True)
    assert ("syscalls" in data["watched"], "io_uring" in data["watched"]) == ("syscall" in kinds, "io_uring" in kinds)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("only", "words"),
    [
        ("time:monotonic", "takes no clock"),
        ("clock_gettime:monotonik", "CLOCK_MONOTONIC"),
        ("iouring", "io_uring"),
        ("realtime", "clock_gettime:realtime"),
    ],
)
def test_a_bad_filter(only, words):
    assert words in run("trace", "-e", only, "true", status=125).stderr


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--by", "thread,caller"], ["--by", "caller", "--by", "process, thread"]])
def test_several_keys_and_the_threads_last_names(options):
    rows = counted(*options, subject("named_threads.c"))["calls"]
    assert {(row["thread"], row["count"]) for row in rows} == {("leader", 1), ("reader", 3), (ODD_NAME, 5)}
    assert {os.path.basename(row["caller"]["file"]) for row in rows} == {"checking.h"}
    text = run("trace", *options, subject("named_threads.c")).stderr
    assert ("reader" in text, "checking.h" in text, "\033" in text) == (True, True, False)


def test_perfetto_has_the_threads_last_names(tmp_path):
    protos = pytest.importorskip("perfetto.protos.perfetto.trace.perfetto_trace_pb2", reason="needs perfetto")
    assert vdsoscope.trace(subject("named_threads.c"), log=tmp_path / "trace", format="perfetto").lost == 0
    tracks = [packet.track_descriptor for packet in protos.Trace.FromString((tmp_path / "trace").read_bytes()).packet]
    names = {track.uuid: track.thread.thread_name for track in tracks if track.HasField("thread")}
    assert sorted(names.values()) == ["leader", "reader", ODD_NAME]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("limit", "ending", "status"), [(10, "true", 0), (9, "true", 1), (9, "exit 7", 7), (10, "exit 7", 7)]
)
def test_max_calls(limit, ending, status):
    done = run("trace", "--max-calls", limit, "sh", "-c", f"{subject('calls.c')} loop 10; {ending}", status=status)
    assert ("10 calls, but --max-calls allows 9" in done.stderr) == (limit == 9)


def test_max_calls_never_passes_on_an_incomplete_count(tmp_path):
    options = ["--max-calls", 10**6, "--json", "-o", tmp_path / "report"]
    assert "incomplete count" in run("trace", *options, subject("calls.c"), "scribble", 10, status=1).stderr
    assert json.loads((tmp_path / "report").read_text())["max_calls"] == 10**6
    assert not vdsoscope.trace([subject("calls.c"), "scribble", "10"], max_calls=10**6).within_limit


def test_the_commands_environment_folder_and_streams(tmp_path):
    (tmp_path / "bin").mkdir()
    (script := tmp_path / "bin/tell").write_text('#!/bin/sh\nread line; echo "$WORD $PWD $line"; echo oops >&2\n')
    script.chmod(0o755)
    (tmp_path / "input").write_text("typed\n")
    with open(tmp_path / "input") as stdin, open(tmp_path / "output", "w") as stdout:
        options = {"cwd": tmp_path, "stdin": stdin, "stdout": stdout, "stderr": subprocess.STDOUT}
        assert vdsoscope.trace("tell", env={"WORD": "hello", "PATH": "bin"}, **options).exit_status == 0
    assert (tmp_path / "output").read_text() == f"hello {tmp_path.resolve()} typed\noops\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cwd": "/no/such"}, "cannot start"),
        ({"stdout": subprocess.PIPE}, "PIPE"),
        ({"stdin": 9999}, "not an open"),
        ({"env": {"PATH": "/no"}}, "cannot run"),
    ],
)
def test_bad_surroundings(options, words):
    with pytest.raises(vdsoscope.InputError, match=words):
        vdsoscope.trace("true", **options)
