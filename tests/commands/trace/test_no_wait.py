"""An attached process never waits for its callers to be found, and a started one waits only asleep."""

import collections
import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import vdsoscope
from fixtures.torture.script import allow_any_tracer
from tests.commands.trace.watching import ask, assert_ends_well, attached, program, thread_states
from tests.support import COMMAND, run, running, subject, tool, wait_for
from vdsoscope.engine.callers.answers import Callers
from vdsoscope.host.process import status_of

SOON = 0.2  # seconds of CPU time, which is less than any wait for the tracer used to take
PYTHON_SUBJECT = """
import sys, time
def made(name):
    scope = {"time": time}
    exec(f"def {name}():\\n    time.monotonic()", scope)
    return scope[name]
print("ready", flush=True)
for line in sys.stdin:
    made(line.strip())()  # its code is freed at once
    print("done", flush=True)
"""


def field_of(pid, key):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"\n{key}:")[2].split()[0])


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: set(thread_states(pid)) == {"T"})
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def python_of(traced):
    return field_of(field_of(traced, "TracerPid"), "PPid")


def answer_to(child, line):
    """It fails instead of hanging."""
    print(line, file=child.stdin, flush=True)
    assert select.select([child.stdout], [], [], 30)[0], "the program is waiting"
    return child.stdout.readline().strip()


def by(key, summary):
    found = collections.Counter()
    for row in summary["calls"]:
        found[row["caller"][key]] += row["count"]
    return dict(found)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("who", ["python", "tracer"])
def test_an_attached_process_runs_on_and_its_first_calls_are_attributed_later(abi, who):
    with running(program("on_command.c", abi)) as child:
        with attached("caller", child.pid) as seen:
            before = cpu_seconds(child.pid)
            with stopped(python_of(child.pid) if who == "python" else field_of(child.pid, "TracerPid")):
                assert answer_to(child, "first 7") == answer_to(child, "second 300") == "done"
            assert cpu_seconds(child.pid) - before < SOON
        assert by("symbol", seen.summary) == {"first": 7, "second": 300}
        assert_ends_well(child)


@pytest.mark.slow
def test_calls_that_find_no_room_are_unattributed_and_the_total_is_exact():
    with running(subject("on_command.c")) as child, attached("caller", child.pid) as seen:  # noqa: SIM117
        with stopped(python_of(child.pid)):
            assert answer_to(child, "first 100000") == "done"
    found = by("symbol", seen.summary)
    assert (set(found), sum(found.values()), seen.summary["complete"]) == ({"first", None}, 100_000, True)
    assert seen.summary["unattributed"] == found[None]


@pytest.mark.slow
def test_a_log_has_the_whole_stack_of_a_call_that_did_not_wait():
    with running(subject("on_command.c")) as child, attached("stacks", child.pid) as seen:  # noqa: SIM117
        with stopped(python_of(child.pid)):
            assert answer_to(child, "secret 2") == "done"
    stacks = [([frame["symbol"] for frame in call["stack"][1:4]], call["stack_complete"]) for call in seen.records]
    assert stacks == [(["first", "secret", "main"], True)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--format", "html")], ids=["callers", "stacks"])
def test_python_code_is_named_though_it_was_freed_before_the_tracer_looked(options, tmp_path):
    with running(sys.executable, "-c", PYTHON_SUBJECT) as child:
        command = [*COMMAND, "trace", "--by", "caller", *options, "-o", tmp_path / "report", "-p", str(child.pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
            assert "attached to" in tracer.stderr.readline()
            with stopped(tracer.pid):
                assert answer_to(child, "brief_one") == answer_to(child, "brief_two") == "done"
            tracer.send_signal(signal.SIGINT)
    report = (tmp_path / "report").read_text()
    assert ("brief_one" in report, "brief_two" in report) == (True, True)


LONG_FUNCTION = "def caller(a):\n" + "    a = a + len(str(a))\n" * 400 + "    time.time()\n"
DEEP_WRAPPERS = "def skipped0(): time.time()\n" + "".join(f"def skipped{n + 1}(): skipped{n}()\n" for n in range(12))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("under", "source", "line"),
    [
        ((), LONG_FUNCTION, 402),
        ((), DEEP_WRAPPERS + "def caller(a): skipped12()\n", 14),
        (("prlimit", "--as=2000000000"), "def caller(a): time.time()\n", 1),
    ],
    ids=["a long function", "behind many wrappers", "under a memory limit"],
)
def test_a_python_caller_is_found_with_its_line(under, source, line):
    script = f"{source}import sys, time\nprint('ready', flush=True)\nfor _ in sys.stdin: print(caller(1), flush=True)"
    options = "-e", "wall", "--skip", "skipped*"
    with running(*under, sys.executable, "-c", script) as child, attached("caller", child.pid, options=options) as seen:
        ask(child, "")
    assert (by("symbol", seen.summary), by("line", seen.summary)) == ({"caller": 1}, {line: 1})


@pytest.mark.slow
def test_a_command_that_cannot_wait_gets_its_callers_when_it_exits():
    command = tool("prlimit"), "--rttime=200000", subject("on_command.c")
    done = run("trace", "--by", "caller", "--json", *command, input="first 5\n")
    assert by("symbol", json.loads(done.stderr)) == {"first": 5}


@pytest.mark.slow
def test_a_call_is_not_charged_to_a_library_that_was_loaded_later_at_its_address():
    first, second = (subject("library.c", "-shared", "-fPIC", f"-Wl,--build-id=0x{digit * 40}") for digit in "12")
    with running(subject("on_command.c"), first, second) as child:
        ask(child, "load 1")
        with attached("caller", child.pid, options=("-e", "clock_gettime")) as seen, stopped(python_of(child.pid)):
            for line in ("library 5", "load 2", "library 3"):
                assert answer_to(child, line) == "done"
    assert by("object", seen.summary) == {None: 5, second: 3}


@pytest.mark.slow
def test_a_copy_of_the_stack_is_not_in_memory_that_forks_share():
    with running(subject("on_command.c")) as child, attached("caller", child.pid), stopped(python_of(child.pid)):
        assert answer_to(child, "secret 1") == "done"
        has_secret = {}
        with open(f"/proc/{child.pid}/mem", "rb", buffering=0) as memory:
            for line in Path(f"/proc/{child.pid}/maps").read_text().splitlines():
                if "memfd:vdsoscope" in line:
                    span, access = line.split()[:2]
                    start, end = (int(address, 16) for address in span.split("-"))
                    has_secret[access] = b"battery staple" in os.pread(memory.fileno(), end - start, start)
    assert has_secret == {"rw-s": False, "rw-p": True}


@pytest.mark.slow
def test_an_attached_tree_starts_programs_while_python_is_stopped():
    with running(subject("on_command.c")) as child, attached("caller", child.pid) as seen:  # noqa: SIM117
        with stopped(python_of(child.pid)):
            assert answer_to(child, "first 1") == "done"  # so that a question is waiting for Python
            for _ in range(3):
                assert (answer_to(child, "spawn 1"), child.stdout.readline()) == ("spawned", "done\n")
    assert seen.summary["total"] == 4


@contextlib.contextmanager
def started(output, *command):
    """Gives vdsoscope's process, with the program's streams, and the program's pid."""
    with running(*COMMAND, "trace", "--by", "caller", "--json", "-o", output, "--", *command) as python:
        (tracer,) = Path(f"/proc/{python.pid}/task/{python.pid}/children").read_text().split()
        yield python, int(Path(f"/proc/{tracer}/task/{tracer}/children").read_text())
        assert_ends_well(python)


@pytest.mark.mostly_slow
def test_a_started_program_waits_asleep_and_its_callers_are_exact(abi, tmp_path):
    with started(tmp_path / "count", program("on_command.c", abi)) as (python, pid):
        before = cpu_seconds(pid)
        with stopped(python.pid):
            print("first 100000", file=python.stdin, flush=True)
            wait_for(lambda: thread_states(pid) == ["t"])
            time.sleep(2 * SOON)
            assert thread_states(pid) == ["t"]
        assert python.stdout.readline() == "done\n"
        assert cpu_seconds(pid) - before < SOON
    assert by("symbol", json.loads((tmp_path / "count").read_text())) == {"first": 100_000}


@pytest.mark.slow
def test_a_started_program_with_a_real_time_policy_never_waits(tmp_path):
    limited = [tool("prlimit"), "--rttime=200000", tool("chrt"), "--rr", "1"]
    if subprocess.run([*limited, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs the right to use real-time scheduling")
    with started(tmp_path / "count", *limited, subject("on_command.c")) as (python, _), stopped(python.pid):
        assert answer_to(python, "first 5") == "done"
    assert json.loads((tmp_path / "count").read_text())["total"] == 5


@pytest.mark.slow
def test_many_threads_at_many_places_leave_room_for_a_later_caller():
    done = run("trace", "--by", "caller", "--json", subject("on_command.c"), input="threads 700\nfirst 100000\n")
    assert by("symbol", json.loads(done.stderr)) == {"read_at_many_places": 70_000, "first": 100_000}


def test_a_process_that_execs_just_before_the_attach_is_not_read_at_its_old_addresses(monkeypatch):
    """A fault in the hook would show, because the kernel unblocks the signal that it forces."""
    script = (
        "import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGSEGV}); "
        "print('ready', flush=True); input(); os.execv(sys.argv[1], sys.argv[1:])"
    )
    prepare = Callers.prepare

    def prepare_and_exec(*arguments, **options):
        description = prepare(*arguments, **options)
        assert answer_to(child, "") == "ready"
        return description

    def call_and_end(part):
        if not masks:
            assert answer_to(child, "first 7") == "done"
            masks.append(status_of(child.pid)["SigBlk"])
            child.stdin.close()

    masks = []
    monkeypatch.setattr(Callers, "prepare", prepare_and_exec)
    with running(sys.executable, "-c", script, subject("on_command.c"), preexec_fn=allow_any_tracer) as child:
        report = vdsoscope.trace(pid=child.pid, by="caller", interval=0.1, on_interval=call_and_end)
    assert (report.total, int(masks[0], 16)) == (7, 1 << signal.SIGSEGV - 1)
