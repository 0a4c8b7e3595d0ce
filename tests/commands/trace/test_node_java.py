"""Callers in JavaScript and Java, and in other generated code."""

import contextlib
import json
import os
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from fixtures.subjects import PROGRAMS
from fixtures.torture.script import allow_any_tracer
from tests.support import COMMAND, counted, logged, output_of, run, running, subject, tool

SCRIPT = str(PROGRAMS / "clock_users.js")
NAMING = ("--perf-basic-prof", "--interpreted-frames-native-stack")
NO_INLINING = "--no-turbo-inlining"
FRAME_POINTERS = "-XX:+PreserveFramePointer"
JAVA_FLAGS = ("-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", FRAME_POINTERS, "-XX:-Inline")
ROUNDS = 3000
HOT = 20 * ROUNDS


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    """node leaves a log there."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    """-Xbatch waits for each compilation, so that a loaded machine does not leave more to the interpreter."""
    folder = tmp_path_factory.mktemp("classes")
    output_of("javac", "-d", folder, PROGRAMS / "ClockUsers.java")
    return tool("java"), "-Xbatch", "-XX:-UsePerfData", "-cp", str(folder)


@pytest.fixture
def noting_pid(tmp_path):
    """A prefix for a command, so that its map is removed afterwards."""
    yield "sh", "-c", 'echo $$ >>pids; exec "$@"', "sh"
    for pid in (tmp_path / "pids").read_text().split():
        Path(f"/tmp/perf-{pid}.map").unlink(missing_ok=True)


def totals(report):
    found = Counter()
    for row in report["calls"]:
        found[row["caller"]["symbol"]] += row["count"]
    return found


def stacks_through(name, *command):
    lines = run("trace", "--format", "folded", "-o", "/dev/stdout", "--", *command).stdout.splitlines()
    found = Counter({stack: int(count) for stack, _, count in (line.rpartition(" ") for line in lines)})
    return Counter({stack: count for stack, count in found.items() if name in stack})


@contextlib.contextmanager
def waiting(*command):
    with running(*command, str(ROUNDS), "wait", preexec_fn=allow_any_tracer) as child:
        try:
            yield child
        finally:
            Path(f"/tmp/perf-{child.pid}.map").unlink(missing_ok=True)


def has_hot_calls(report, name):
    """In an attach no thread waits, so a part of the first burst may be unattributed. None may go to another caller."""
    attributed = totals(report)[name]
    return attributed > 0 and attributed + report["unattributed"] >= HOT


def attached(child, afterwards=lambda: None):
    """The report of one more batch of rounds."""
    command = [*COMMAND, "trace", "--by", "caller", "--json", "-o", "report", "-p", str(child.pid)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracing:
        try:
            assert "attached" in tracing.stderr.readline()
            print(file=child.stdin, flush=True)
            assert child.stdout.readline() == "done\n"
            afterwards()
        finally:
            tracing.send_signal(signal.SIGINT)
        assert "Traceback" not in tracing.communicate(timeout=60)[1]
    return json.loads(Path("report").read_text())


@pytest.mark.slow
def test_node_says_which_flags_name_its_functions_and_they_do(noting_pid):
    report = counted("--by", "caller", "--", tool("node"), SCRIPT, ROUNDS)
    assert totals(report)["[JavaScript generated code]"] >= HOT
    assert f'NODE_OPTIONS="{" ".join(NAMING)}"' in report["notes"][-1]
    flags = re.search(r"start node with ([-a-z ]+)", report["notes"][-1])[1].split()

    report = counted("--by", "caller", "--skip", "now[M]s", "--", *noting_pid, "node", *flags, SCRIPT, ROUNDS, "worker")
    heaviest = report["calls"][0]
    named = {"symbol": "hotMetrics", "file": SCRIPT, "line": 9, "language": "javascript", "address": None}
    assert (heaviest["count"], named.items() <= heaviest["caller"].items()) == (HOT, True)
    found = totals(report)
    assert (found["get age"] > ROUNDS / 2, found["stampReply"] >= ROUNDS, found["nowMs"]) == (True, True, 0)
    assert not [note for note in report["notes"] if "start node" in note]


@pytest.mark.slow
def test_an_interpreted_function_is_not_taken_for_its_caller(noting_pid):
    code = "function inner() { return Date.now() }; for (let i = 0; i < 3e5; i++) if (i > 299996) inner()"
    options = {"env": {**os.environ, "NODE_OPTIONS": NAMING[0]}}
    report = counted(
        "--by", "caller", "-e", "gettimeofday", "--", *noting_pid, tool("node"), NO_INLINING, "-e", code, **options
    )
    assert (totals(report)["[JavaScript generated code]"] >= 3, totals(report)["(anonymous)"]) == (True, 0)
    assert (NAMING[1] in report["notes"][-1], NAMING[0] in report["notes"][-1]) == (True, False)


@pytest.mark.slow
def test_a_stripped_node_is_unwound_to_the_root(noting_pid):
    output_of("strip", "-o", "server", os.path.realpath(tool("node")))
    if subprocess.run(["./server", "-v"], capture_output=True).returncode:
        pytest.skip("needs a node that runs from another folder")
    stacks = stacks_through("hotMetrics", *noting_pid, "./server", *NAMING, NO_INLINING, SCRIPT, ROUNDS)
    assert stacks.total() >= HOT
    assert re.search(r"^[^[]*__libc_start_main.*;serve[^;]*;hotMetrics", stacks.most_common(1)[0][0])


@pytest.mark.slow
def test_a_log_names_frames_unless_it_is_native(noting_pid):
    for options, languages in (((), {"native", "javascript"}), (("--native",), {"native"})):
        _, calls, _ = logged("-k", *options, "-e", "gettimeofday", "--", *noting_pid, tool("node"), *NAMING, SCRIPT, 2)
        frames = [frame for call in calls for frame in call["stack"]]
        assert {frame["language"] for frame in frames} == languages
        assert sum(frame["symbol"] == "hotMetrics" for frame in frames) == (0 if options else 40)
        assert all(call["stack_complete"] for call in calls)


@pytest.mark.slow
def test_an_address_that_other_code_takes_over_gets_no_name():
    def reuse():
        with open(f"/tmp/perf-{child.pid}.map", "r+b") as file:
            own = [line for line in file if b"hotMetrics" in line]
            file.write(b"\xff\xfe no line\n" + b"".join(own).replace(b"hotMetrics", b"other"))

    with waiting(tool("node"), *NAMING, "--no-opt", "--no-sparkplug", SCRIPT) as child:
        assert has_hot_calls(attached(child), "hotMetrics")
        report = attached(child, reuse)
    found = totals(report)
    assert (found["other"], found["hotMetrics"], found["nowMs"] + report["unattributed"] >= ROUNDS) == (0, 0, True)
    assert found["nowMs"] > 0
    assert any("reused" in note for note in report["notes"])


@pytest.mark.slow
def test_java_with_its_flags(java, noting_pid):
    report = counted("--by", "caller", "--", *noting_pid, *java, *JAVA_FLAGS, "ClockUsers", 10 * ROUNDS)
    found = totals(report)
    assert 0.9 < found["ClockUsers.hotMetrics"] / (20 * HOT) < 1.01
    assert 0.9 < found["ClockUsers.stampReply"] / (20 * ROUNDS) < 1.1
    assert (report["calls"][0]["caller"]["language"], report["calls"][0]["caller"]["address"]) == ("java", None)
    assert "-XX" not in str(report["notes"])


@pytest.mark.slow
def test_java_is_unwound_to_the_root_however_it_got_the_flag(java, noting_pid):
    Path("options").write_text("\n".join(JAVA_FLAGS))
    stacks = stacks_through("ClockUsers.hotMetrics", *noting_pid, *java, "@options", "ClockUsers", ROUNDS)
    assert stacks.total() > HOT
    assert [stack for stack in stacks if not re.search(r"^[^[]*;call_stub;", stack)] == []


@pytest.mark.slow
def test_without_frame_pointers_java_ends_at_the_first_compiled_method(java, noting_pid):
    stacks = stacks_through("ClockUsers.", *noting_pid, *java, *JAVA_FLAGS[:2], "-XX:-Inline", "ClockUsers", ROUNDS)
    assert stacks.total() > HOT
    assert [stack for stack in stacks if not stack.startswith("[could not be unwound further];ClockUsers.")] == []


@pytest.mark.slow
def test_an_attached_jvm_is_named_by_the_jcmd_that_the_note_gives(java):
    with waiting(*java[:2], *java[3:], "-XX:TieredStopAtLevel=1", "-XX:-Inline", "ClockUsers") as child:
        report = attached(child)
        assert has_hot_calls(report, "[Java generated code]")
        assert " ".join(JAVA_FLAGS[:3]) in report["notes"][-1]
        _, *words = re.search(r"'(jcmd \d+ \S+)'", report["notes"][-1])[1].split()
        assert has_hot_calls(attached(child, lambda: output_of("jcmd", *words)), "ClockUsers.hotMetrics")

        # As if the map were of a time when a method of another size lay there.
        path = Path(f"/tmp/perf-{child.pid}.map")
        path.write_text(re.sub(r"\S+ void ClockUsers.hotMetrics", "0x4000 void Gone.method", path.read_text()))
        report = attached(child)
    assert (totals(report)["Gone.method"], has_hot_calls(report, "[Java generated code]")) == (0, True)


def test_a_map_written_at_exit_in_a_container():
    """Its /tmp has gone by the time of the report, and its pid there is 1."""
    box = [tool("unshare"), "--user", "--map-root-user", "--mount", "--pid", "--fork", "sh", "-c"]
    if subprocess.run([*box, "mount -t tmpfs tmp /mnt"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    enter = f"exec 3<{subject('generator.c')}; mount -t tmpfs tmp /tmp; exec /proc/self/fd/3"
    report = counted("--by", "caller", "--", *box, enter)
    assert (report["stdout"], totals(report)["made at run time"]) == ("/tmp/perf-1.map\n", 10)
