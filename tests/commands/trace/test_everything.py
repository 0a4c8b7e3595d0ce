"""--all, and the timeline."""

import json
import re
import signal
import subprocess
from collections import Counter

import pytest

import vdsoscope
from fixtures import machine
from tests.support import COMMAND, counted, logged, run, running, subject, tool, without_privilege, x86_only


@pytest.fixture
def others(abi):
    return subject("others.c", *["-m32"] * (abi == "i386"))


@pytest.fixture
def rings(others):
    if subprocess.run([others, "uring", "1"], capture_output=True).returncode == 77:
        pytest.skip("needs io_uring")
    return others


def of_kind(rows, kind):
    return {row["function"]: row["count"] for row in rows if row["kind"] == kind}


@pytest.mark.mostly_slow
def test_one_timeline_with_a_fallback_shown_once(others):
    _, calls, last = logged("--all", others, "in_turn", 200, under=without_privilege())
    turns = [(c["kind"], c["fell_back"]) for c in calls if c["function"].startswith(("clock_gettime", "getppid"))]
    assert turns == [("vdso", False), ("syscall", False), ("vdso", True)] * 200
    assert [call["time_ns"] for call in calls] == sorted(call["time_ns"] for call in calls)
    assert (calls[0]["function"], calls[-1]["function"], calls[-1]["result"]) == ("execve", "exit_group", None)
    assert (last["total"], last["total"] - last["strace_would_see"], last["lost"]) == (len(calls), 200, 0)


@pytest.mark.mostly_slow
def test_the_syscalls_are_straces(others):
    command = ["sh", "-c", f"{others} in_turn 5; exit 0"]
    log = subprocess.run([tool("strace"), "-fqq", "-esignal=none", *command], capture_output=True, text=True).stderr
    theirs = Counter(re.findall(r"^(?:\[pid +\d+\] )?(\w+)\(", log, re.M))
    ours = Counter()
    for row in counted("--all", *command)["calls"]:
        ours[row["function"]] += row["count"] if row["kind"] == "syscall" else row["fell_back"]
    assert +ours == theirs


@pytest.mark.mostly_slow
def test_io_uring_by_opcode(rings):
    rows = counted("--all", rings, "uring", 1000, under=without_privilege())["calls"]
    assert (of_kind(rows, "io_uring"), of_kind(rows, "syscall")["io_uring_enter"]) == ({"read": 1000}, 32)


@pytest.mark.mostly_slow
def test_a_polled_ring_is_counted_from_its_head(rings):
    _, calls, last = logged("--all", "-e", "unknown,read", rings, "polled", 1000)
    operations = [(call["function"], call["time_ns"]) for call in calls if call["kind"] == "io_uring"]
    assert (operations, last["lost"]) == ([("unknown", None)] * 1000, 0)


@pytest.mark.mostly_slow
def test_a_ring_from_before_the_attach(rings, tmp_path):
    with running(rings, "uring_later", "100") as child:
        command = [*COMMAND, "trace", "--all", "-c", "--json", "-o", tmp_path / "report", "-p", str(child.pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as tracer:
            assert b"attached" in tracer.stderr.readline()
            assert child.communicate("x")[0] == "ok\n"
    assert of_kind(json.loads((tmp_path / "report").read_text())["calls"], "io_uring") == {"read": 100}


@pytest.mark.slow
@x86_only
def test_vsyscalls():
    if not machine.has_vsyscall_page():
        pytest.skip("needs the vsyscall page")
    data = counted("--all", subject("others.c"), "vsyscall", 50, under=without_privilege())
    assert (of_kind(data["calls"], "vsyscall"), data["stdout"]) == ({"time": 50}, "ok\n")
    assert {"counter instructions", "rseq"} <= {each["name"] for each in data["not_watched"]}
    late = counted("--all", "--duration", 60, subject("others.c"), "vsyscall", 50)
    assert "vsyscall page" in [each["name"] for each in late["not_watched"]]


def test_detaching_leaves_a_sleeper_asleep():
    with running(subject("on_request.c")) as child:
        assert "syscalls" in vdsoscope.trace(pid=child.pid, duration=0.1, all=True).watched
        assert child.communicate("3\n")[0] == "done\n"
        assert child.returncode not in (-signal.SIGTRAP, 1)


@pytest.mark.slow
def test_perfettos_own_definition_reads_the_trace(tmp_path):
    protos = pytest.importorskip("perfetto.protos.perfetto.trace.perfetto_trace_pb2", reason="needs perfetto")
    done = run(
        "trace", "--all", "-k", "--format", "perfetto", "-o", tmp_path / "trace", subject("calls.c"), "threads", 50
    )
    trace = protos.Trace.FromString((tmp_path / "trace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    threads, calls, depth = {}, Counter(), Counter()
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        if packet.track_descriptor.HasField("thread"):
            threads[packet.track_descriptor.uuid] = packet.track_descriptor.thread.tid
        elif packet.HasField("track_event"):
            event = packet.track_event
            calls[threads[event.track_uuid]] += event.name == "clock_gettime"
            depth[event.track_uuid] += {event.TYPE_SLICE_BEGIN: 1, event.TYPE_SLICE_END: -1}.get(event.type, 0)
    assert (sorted(calls.values()), set(depth.values())) == ([0, 50, 100, 150, 200], {0})
    assert "strace would have shown" in done.stderr
    assert "Incomplete" not in done.stderr
    assert "-o FILE" in run("trace", "--format", "perfetto", "true", status=125).stderr
