"""Run the C tests of this folder against the real sources, a case for each."""

import functools
import os
import re
import shlex
import subprocess

import pytest

from tests.support import ROOT

HERE = ROOT / "tests" / "native"
TRACER = ROOT / "native" / "tracer"
FLAGS = ["-O1", "-std=gnu11", "-Wall", "-Wextra", "-Werror", "-pthread", "-D_GNU_SOURCE"]
FLAGS += [f"-I{ROOT}/native", f"-I{ROOT}/build/include", *shlex.split(os.environ.get("VDSOSCOPE_HOSTED_CFLAGS", ""))]
SINKS = [f"sinks/{name}" for name in ("text", "json", "perfetto", "protobuf", "values", "words", "line")]
SINKS += ["base/names", "../common/memory"]
MODULES = {
    "ring": ["collect/ring_reader"],
    "tally": ["collect/tally", "../common/memory"],
    "patience": [],
    "id_table": ["../common/id_table"],
    "live_settings": [],
    "output": ["sinks/output"],
    "sinks": SINKS,
    "perfetto_sample": SINKS,
}
CASES = [
    (name, test) for name in MODULES for test in re.findall(r"\bvoid (test_\w+)\(", (HERE / f"{name}.c").read_text())
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    @functools.cache
    def make(*arguments):
        made = tmp_path_factory.mktemp("native") / "made"
        subprocess.run([*shlex.split(os.environ.get("CC") or "cc"), *FLAGS, *arguments, "-o", made], check=True)
        return made

    return lambda name: make(HERE / f"{name}.c", *(make("-c", TRACER / f"{each}.c") for each in MODULES[name]))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("name", "test"), CASES)
def test_c(program, name, test):
    done = subprocess.run([program(name), test], capture_output=True, text=True, errors="replace", timeout=60)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def packets(program):
    protos = pytest.importorskip("perfetto.protos.perfetto.trace.perfetto_trace_pb2", reason="needs perfetto")
    return protos.Trace.FromString(subprocess.check_output([program("perfetto_sample")], timeout=60)).packet


def test_perfetto_events(packets):
    def facts(packet):
        event = packet.track_event
        notes = {note.name: getattr(note, note.WhichOneof("value")) for note in event.debug_annotations}
        return packet.timestamp, event.Type.Name(event.type), list(event.categories), event.name, notes

    failed = {"clock": "CLOCK_MONOTONIC", "result": -22, "fell_back": True, "time_coarse": True}
    assert {packet.trusted_packet_sequence_id for packet in packets} == {1}
    assert [facts(packet) for packet in packets if packet.HasField("track_event")] == [
        (1500, "TYPE_SLICE_BEGIN", ["vdso"], "clock_gettime", failed),
        (1500 + 2**62, "TYPE_SLICE_END", [], "", {}),
        (1500, "TYPE_INSTANT", ["vdso"], "time", {"result": 0, "stack": "f" * 1500 * 128}),
        (1500, "TYPE_INSTANT", ["syscall"], "syscall_0", {"result": 0}),
        (0, "TYPE_INSTANT", ["io_uring"], "readv", {}),
        (0, "TYPE_INSTANT", ["vsyscall"], "getcpu", {}),
    ]


def test_perfetto_tracks_are_described_before_use_and_only_when_they_change(packets):
    tracks, used, threads = {}, [], []
    for packet in packets:
        if packet.HasField("track_event"):
            used.append(tracks[packet.track_event.track_uuid])
        else:
            track = tracks[packet.track_descriptor.uuid] = packet.track_descriptor
            if track.HasField("thread"):
                threads.append((track.thread.pid, track.thread.tid, track.thread.thread_name))
    assert threads == [(10, 11, "caf?"), (10, 11, "after exec")]
    names = [track.name or track.thread.thread_name for track in used]
    assert names == [*["caf?"] * 3, "after exec", "polled io_uring, when noticed", "unknown thread"]
    process = tracks[used[-2].parent_uuid].process
    assert (process.pid, process.process_name) == (10, "after exec")
    assert not used[-1].HasField("parent_uuid")
