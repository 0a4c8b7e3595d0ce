"""A trace says what it did not see, and never passes a short count for a whole one."""

import contextlib
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import vdsoscope
from tests.commands.trace import servers
from tests.commands.trace.servers import children_of
from tests.support import (
    COMMAND,
    MACHINE,
    counted,
    in_own_pid_namespace,
    logged,
    need,
    on_terminal,
    run,
    running,
    subject,
    wait_for,
    without_privilege,
    x86_only,
)
from vdsoscope.arch import descriptor
from vdsoscope.arch.base import syscall_numbers

NUMBERS = syscall_numbers(descriptor(MACHINE).syscalls)


@contextlib.contextmanager
def attached(pid, *options):
    """Gives a list that holds, after the detach, what followed the first line on stderr."""
    said = []
    command = [*COMMAND, "trace", "-p", str(pid), *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            first = tracer.stderr.readline()
            if "Yama" in first:
                need("attach")
            assert "attached to process" in first
            yield said
        finally:
            tracer.send_signal(signal.SIGINT)
        said += tracer.stderr.read().splitlines()
    assert tracer.returncode == 0


def ask(child, count):
    print(count, file=child.stdin, flush=True)
    assert child.stdout.readline() == "done\n"


def named_processes(report):
    return {each["pid"] for each in report["not_watched"] if each["pid"]}


@pytest.mark.mostly_slow
def test_a_whole_trace_is_complete(calls):
    assert counted(calls, "forks", 10)["complete"] is True
    _, lines, last = logged("-e", "clock_gettime", calls, "loop", 3)
    assert (last["complete"], last["why_incomplete"]) == (True, [])
    assert [(line["unfinished"], line["vdso_would_serve"]) for line in lines] == [(False, False)] * 3
    assert vdsoscope.trace([calls, "loop", "3"]).complete is True


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [[], ["--all"], ["--no-vdso"], ["-e", "time"]], ids=" ".join)
def test_the_routine_lists_are_one_short_line_each(calls, options):
    text = run("trace", "-c", *options, calls, "loop", 3).stderr
    lines = [line for line in text.splitlines() if line.startswith(("Not watched:", "Untraceable:"))]
    assert lines[-1].startswith("Untraceable:")
    assert len(lines) <= 2
    assert max(map(len, lines)) <= 80
    assert ("syscalls" in lines[0]) == (options != ["--all"])
    assert not re.search("lost|Incomplete", text)


def test_a_process_that_was_not_hooked_comes_first():
    command = subject("calls.c"), "filtered_exec", 10
    assert counted(*command, under=without_privilege())["complete"] is False
    lines = run("trace", *command, under=without_privilege()).stderr.splitlines()
    assert lines[0] == "+++ exited with 0 +++"
    assert re.fullmatch(r"Incomplete:  .* \(pid \d+\): not hooked: .*seccomp.*--force-hook.*", lines[1])


def test_a_gap_is_told_on_stderr_when_the_trace_is_in_a_file(tmp_path):
    done = run("trace", "-o", tmp_path / "log", subject("calls.c"), "filtered_exec", 10, under=without_privilege())
    assert re.match(r"vdsoscope: incomplete: .*seccomp", done.stderr)


def test_a_function_that_the_vdso_lacks_is_no_count_of_zero():
    data = counted("-e", "clock_gettime64", subject("calls.c"), "loop", 3)
    assert (data["complete"], data["watched"]) == (False, [])
    with (
        running(subject("on_request.c")) as child,
        pytest.raises(vdsoscope.UnavailableError, match="none of the functions"),
    ):
        vdsoscope.trace(pid=child.pid, only=["clock_gettime64"], duration=30)


@pytest.mark.slow
def test_a_trace_that_saw_nothing_points_to_all():
    command = subject("bypass.c", "-static"), 5
    data = counted("-e", "clock_gettime", *command)
    assert (data["total"], data["complete"]) == (0, True)
    assert "syscalls" in [each["name"] for each in data["not_watched"]]
    assert re.search(r"Syscalls were not watched.* --all", run("trace", "-c", "-e", "clock_gettime", *command).stderr)
    assert "Syscalls were not" not in run("trace", "-c", subject("calls.c"), "loop", 3).stderr


def test_the_served_reads_are_those_that_verify_finds(abi):
    from vdsoscope.calls import CLOCKS, clock_name
    from vdsoscope.host.served import served_reads

    named = {None, *CLOCKS.values()}
    verified = {
        (row.function, row.clock)
        for row in vdsoscope.verify(abi=abi).calls
        if row.verdict == "user-space" and row.clock in named and row.function not in ("getcpu", "getrandom")
    }
    observed = {(function, None if clock is None else clock_name(clock)) for function, clock in served_reads(abi)}
    assert {read for read in observed if read[1] in named} == verified != set()


@pytest.mark.slow
def test_all_gives_syscalls_their_callers_and_marks_those_that_bypass_the_vdso(abi, slow):
    command = subject("bypass.c", *["-m32"] * (abi == "i386")), 50
    options = "--all", "--by", "caller", "-e", "clock_gettime,gettimeofday,getcpu"
    rows = [row for row in counted(*options, *command)["calls"] if row["kind"] == "syscall"]
    assert {(row["function"], row["clock"]): row["vdso_would_serve"] for row in rows} == {
        ("clock_gettime", "CLOCK_MONOTONIC"): not slow,
        ("clock_gettime", "CLOCK_MONOTONIC_COARSE"): True,
        ("gettimeofday", None): not slow,
        ("clock_gettime", "CLOCK_PROCESS_CPUTIME_ID"): False,
        ("getcpu", None): False,
    }
    assert {(row["count"], row["caller"]["symbol"]) for row in rows} == {(50, "main")}
    assert f"would have served {50 if slow else 150} of the syscalls" in run("trace", *options, *command).stderr


def test_a_logged_syscall_has_its_clock_its_mark_and_its_stack():
    _, lines, _ = logged("--all", "-k", "-e", "clock_gettime", subject("bypass.c"), 1)
    (line,) = (line for line in lines if line["clock"] == "CLOCK_MONOTONIC_COARSE")
    assert (line["kind"], line["vdso_would_serve"]) == ("syscall", True)
    assert "main" in [frame["symbol"] for frame in line["stack"]]


@x86_only
def test_unknown_fallbacks_are_not_zero(tmp_path):
    with running(subject("time_faker.c")) as child:
        with attached(child.pid, "-c", "--json", "-o", tmp_path / "report"):
            ask(child, 7)
        with attached(child.pid, "-c") as said:
            ask(child, 7)
    data = json.loads((tmp_path / "report").read_text())
    assert [(row["count"], row["fell_back"]) for row in data["calls"]] == [(7, None)]
    assert (data["strace_would_see"], data["complete"]) == (None, False)
    assert "It is not known how many of these 7 calls strace would have shown." in said


@pytest.fixture
def nginx(tmp_path):
    """Its master, and a function that makes a request and gives the pid of the worker that served it."""
    with servers.nginx(tmp_path) as (master, port):
        yield master, lambda: servers.worker_that_serves(port)


def test_existing_workers_are_named_and_later_ones_are_followed(nginx, tmp_path):
    master, request = nginx
    old_workers = children_of(master.pid)
    with attached(master.pid, "--by", "process", "--json", "-o", tmp_path / "report") as said:
        assert request() in old_workers
        master.send_signal(signal.SIGHUP)
        wait_for(lambda: not children_of(master.pid) & old_workers)
        new_worker = request()
    data = json.loads((tmp_path / "report").read_text())
    assert (named_processes(data), data["complete"]) == (old_workers, False)
    assert new_worker in [row["pid"] for row in data["calls"]]
    assert "2 existing descendants" in said[0]
    assert all(f"nginx (pid {pid})" in said[1] for pid in old_workers)


def test_grandchildren_are_named_but_not_vdsoscope_itself(tmp_path):
    # The shell attaches to itself. Each ":" keeps a shell from replacing itself with its last command.
    script = """
        mkfifo started
        sh -c 'sh -c "echo \\$\\$ >started; exec sleep 60"; :' >/dev/null 2>&1 &
        read grandchild <started
        echo $! $grandchild
        "$@" trace -c --json -o report -p $$ --duration 0.01
        kill $grandchild; wait
    """
    done = subprocess.run(["sh", "-c", script, "sh", *COMMAND], cwd=tmp_path, capture_output=True, text=True)
    if "Yama" in done.stderr:
        need("attach")
    assert named_processes(json.loads((tmp_path / "report").read_text())) == set(map(int, done.stdout.split()))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [["-c"], ["--all"], ["--json"]], ids=" ".join)
def test_an_attach_that_hooks_nothing_fails_and_lets_go(options):
    under = without_privilege()
    with running(*under, subject("sandboxed.c"), str(NUMBERS["memfd_create"]), subject("on_request.c")) as child:
        done = run("trace", *options, "-p", child.pid, "--duration", 2, under=under, status=125)
        assert re.search(rf"cannot trace process {child.pid}: .*seccomp filter.*\n.*--force-hook", done.stderr)
        assert "attached to" not in done.stderr
        assert "TracerPid:\t0\n" in Path(f"/proc/{child.pid}/status").read_text()
        ask(child, 3)


def test_the_library_raises_for_an_attach_that_hooks_nothing():
    under = without_privilege()
    script = "import sys, vdsoscope; vdsoscope.trace(pid=int(sys.argv[1]), duration=2)"
    with running(*under, subject("sandboxed.c"), str(NUMBERS["memfd_create"]), subject("on_request.c")) as child:
        done = subprocess.run([*under, sys.executable, "-c", script, str(child.pid)], capture_output=True, text=True)
    assert re.search(r"UnavailableError: .*seccomp filter", done.stderr)


def test_no_vdso_says_whose_timing_it_shows():
    assert "Do not use this run for timing" in run("trace", "--no-vdso", "-T", "true").stderr


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("options", "ignored"),
    [
        ("--by process --by caller", []),
        ("--tree -c", ["--tree"]),
        ("--format folded --interval 1", ["--interval"]),
        ("--interval 1 --interval 2 --max-calls 3 --max-calls 4", ["--interval 1", "--max-calls 3"]),
        ("-c -T -tt -r -k", ["-tt", "-r", "-T", "-k"]),
        ("--format folded -T -t", ["-t", "-T"]),
        ("--json -t", ["-t"]),
        ("-r -tt", ["-tt"]),
        ("-ttt", ["-ttt"]),
        ("-o first -o second", ["-o first"]),
        ("--format json --format text", ["--format json"]),
        ("--duration 50 --duration 60", ["--duration 50"]),
        ("--no-vdso --force-hook", ["--force-hook"]),
        ("--format folded -k --by thread --by thread -f", []),
        ("-tt -T -k -e time -e getcpu", []),
    ],
)
def test_no_option_is_dropped_silently(options, ignored, tmp_path):
    text = run("trace", *options.split(), "true", cwd=tmp_path).stderr
    assert re.findall(r'(?:warning: |Note: +|")(-[^"]*?) is (?:ignored|taken as)', text) == ignored
    assert not (tmp_path / "first").exists()


def test_a_warning_does_not_break_json_on_stderr():
    done = run("trace", "-c", "--json", "-T", "true")
    assert json.loads(done.stderr)["notes"][0].startswith("-T is ignored")


def test_an_empty_file_name_is_not_stderr():
    assert "cannot write" in run("trace", "-o", "", "true", status=125).stderr


def test_warnings_and_closing_lines_fit_a_terminal():
    shown = on_terminal("trace", "-c", "-k", "--no-vdso", "-e", "clock_gettime64", "true", NO_COLOR="1")
    assert "warning: -k is ignored" in shown
    assert max(len(line) for line in re.sub(r"\x1b\[K", "", shown).splitlines()) <= 80


@pytest.fixture
def sealed_off():
    """A prefix for a pid namespace with its own /proc, so that a wrong pid can name no process but the test's."""
    return in_own_pid_namespace()


@pytest.mark.parametrize("inner", [["--pid", "--fork"], ["--pid"]], ids=["forked", "for children"])
def test_trace_refuses_the_proc_of_another_pid_namespace(sealed_off, inner, tmp_path):
    under = [*sealed_off, "unshare", *inner]
    done = run("trace", "-c", "-o", "report", "touch", "started", under=under, cwd=tmp_path, status=125)
    assert re.search(r"another pid namespace.*\n.*--mount-proc", done.stderr)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.mostly_slow
@pytest.mark.parametrize("command", ["trace", "maps", "info", "audit"])
def test_no_command_takes_a_pid_from_another_namespaces_proc(sealed_off, command):
    under = [*sealed_off, "unshare", "--pid", "--fork"]
    done = run(command, "--pid", 1, under=under, status=125 if command == "trace" else 3)
    assert "another pid namespace" in done.stderr


def test_a_pid_namespace_with_its_own_proc_is_traced(sealed_off):
    assert counted(subject("calls.c"), "loop", 10, under=sealed_off)["total"] == 10
