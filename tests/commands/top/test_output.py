"""top in a pipe and on a terminal, and what it refuses."""

import contextlib
import io
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import threading

import pytest

import vdsoscope
from tests.commands.top.sampling import access, sampler_of, sampling, spending
from tests.support import COMMAND, has, output_of, run, wait_for
from vdsoscope.commands.top.results import CommandShare, ProcessShare, Top
from vdsoscope.render.screen import Screen
from vdsoscope.render.top.text import show_top

HOSTILE = '\x1b[31m[b]"\\\n) é'
SHOWN = '\\x1b[31m[b]"\\\\n) é'
ALTERNATE_SCREEN, USUAL_SCREEN, CURSOR = "\x1b[?1049h", "\x1b[?1049l", "\x1b[?25h"


@pytest.fixture
def hostile():
    access()
    with spending("clock_gettime", SPENDER_NAME=HOSTILE) as child:
        yield child.pid


@pytest.mark.slow
def test_a_pipe_gets_one_report_that_ends_with_a_command_that_runs(hostile):
    text = run("top", "-p", hostile, "--duration", 1).stdout
    assert re.match(r"Sampled the chosen processes for [\d.]+ s: [\d,]+ samples at \d+ Hz(, [\d,]+ lost)?\n", text)
    assert SHOWN in text
    assert "\x1b" not in text
    program, *words = text.splitlines()[-1].split()
    assert (program, words[0], words[-2:]) == ("vdsoscope", "trace", ["-p", str(hostile)])
    traced = run(*(word.replace("5", "0.1") if word == "5" else word for word in words), status=None)
    assert "clock_gettime" in traced.stderr or not has("attach")


@pytest.mark.slow
def test_promtool_accepts_the_metrics(hostile):
    done = run("top", "-p", hostile, "--duration", 1, "--format", "prometheus", "--interval", 0.5)
    assert "--interval does not apply" in done.stderr
    assert f'vdsoscope_top_function_ratio{{pid="{hostile}",' in done.stdout
    output_of("promtool", "check", "metrics", input=done.stdout)


class Terminal:
    def __init__(self, process, master, slave):
        self.process, self.master, self.slave = process, master, slave
        self._shown = b""

    @property
    def shown(self):
        while select.select([self.master], [], [], 0)[0]:
            self._shown += os.read(self.master, 65536)
        return self._shown.decode(errors="replace")

    def wait_for_the_end(self):
        wait_for(lambda: self.shown and self.process.poll() is not None)
        return self.process.returncode


@contextlib.contextmanager
def live(*arguments, **environment):
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (24, 80))
    usual = termios.tcgetattr(slave)
    inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "LINES")}

    def control_the_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.login_tty(slave)

    command = [*COMMAND, "top", "--interval", "0.2", *map(str, arguments)]
    environment = {**inherited, "TERM": "xterm", **environment}
    with subprocess.Popen(command, preexec_fn=control_the_terminal, env=environment) as process:
        try:
            yield Terminal(process, master, slave)
            assert termios.tcgetattr(slave) == usual
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


@pytest.mark.slow
@pytest.mark.parametrize("leave", [b"q", b"\x03", signal.SIGTERM], ids=["q", "Ctrl-C", "SIGTERM"])
def test_the_live_table_is_left_with_the_terminal_as_it_was(hostile, leave):
    with live("-p", hostile) as terminal:
        wait_for(lambda: "clock_gettime" in terminal.shown)
        assert not termios.tcgetattr(terminal.slave)[3] & termios.ICANON
        if isinstance(leave, bytes):
            os.write(terminal.master, leave)
        else:
            terminal.process.send_signal(leave)
        assert terminal.wait_for_the_end() == 0
        table, _, afterwards = terminal.shown.partition(ALTERNATE_SCREEN)[2].partition(USUAL_SCREEN)
    assert SHOWN in table
    assert HOSTILE[:8] not in table + afterwards
    assert table.endswith(CURSOR)
    assert f"-p {hostile}" in afterwards.splitlines()[-1]


@pytest.mark.slow
def test_the_terminal_is_restored_if_the_sampler_is_killed(hostile):
    with live("-p", hostile, NO_COLOR="1") as terminal:
        wait_for(lambda: "clock_gettime" in terminal.shown)
        os.kill(sampler_of(terminal.process.pid), signal.SIGKILL)
        assert terminal.wait_for_the_end() == 3
        assert "SIGKILL" in terminal.shown.partition(USUAL_SCREEN)[2]
        assert not re.search(r"\x1b\[[\d;]*m", terminal.shown)


def test_the_sampler_ends_with_top():
    with sampling() as top:
        sampler = os.pidfd_open(top.sampler)
    assert select.select([sampler], [], [], 60)[0]
    os.close(sampler)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("-p", ""), "no pid"),
        (("-p", "1,nginx"), "'nginx' is not a pid"),
        (("-p", "0"), "no process 0"),
        (("-p", "99999999999"), "no process"),
        (("--duration", "0"), "duration"),
        (("--duration", "nan"), "duration"),
        (("--interval", "0.001"), "0.1 or more"),
        (("--format", "html"), "no format"),
    ],
)
def test_bad_input(arguments, words):
    assert words in run("top", *arguments, status=2).stderr


def test_a_thread_is_not_taken_for_a_process():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        assert f"-p {os.getpid()}" in run("top", "-p", thread.native_id, status=2).stderr
    finally:
        done.set()
        thread.join()


def test_a_seccomp_policy_that_refuses_perf_events_is_named():
    access()
    script = """if True:
        import ctypes, errno, os, struct, sys, system_calls
        number = system_calls.syscalls()["perf_event_open"]
        load, if_equal, give, fail, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
        steps = [(load, 0, 0, 0), (if_equal, 0, 1, number), (give, 0, 0, fail | errno.EPERM), (give, 0, 0, allow)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        prctl, no_new_privileges, seccomp, by_filter = ctypes.CDLL(None).prctl, 38, 22, 2
        assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
        assert prctl(seccomp, by_filter, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
        os.execv(sys.argv[1], sys.argv[1:])"""
    assert "seccomp" in run("top", under=[sys.executable, "-c", script], status=3).stderr


def test_rich_is_loaded_for_the_live_table_alone():
    access()
    imports = run("top", "--duration", 0.1, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "vdsoscope.render.top.text" in imports
    assert not re.search(r"\| +rich\b", imports)


@pytest.mark.slow
def test_a_repeated_option_gets_a_warning(hostile):
    done = run("top", "-p", hostile, "--duration", 500, "--duration", 0.1, "--format", "json", "--format", "text")
    assert re.findall(r"warning: (.*?) is ignored", done.stderr) == ["--duration 500", "--format json"]


def test_the_librarys_intervals_add_up_to_the_whole(hostile):
    whole = vdsoscope.top(hostile, duration=0.4, interval=0.1)
    assert [part.interval for part in whole.intervals] == list(range(1, len(whole.intervals) + 1))
    assert sum(part.samples for part in whole.intervals) == whole.samples > 0
    parts = []
    assert vdsoscope.top(hostile, duration=0.1, interval=0.1, on_interval=parts.append).intervals == ()
    assert [part.interval for part in parts] == [1]


@pytest.fixture
def busy_and_idle(hostile):
    with subprocess.Popen(["sleep", "600"]) as idle:
        yield f"{hostile},{idle.pid}"
        idle.kill()


LEFT_OUT = "1 process with no samples in vDSO calls is not shown. -v shows it."


@pytest.mark.slow
@pytest.mark.parametrize("is_verbose", [False, True])
def test_a_terminal_gets_idle_rows_only_with_verbose(busy_and_idle, is_verbose):
    with live("-p", busy_and_idle, *["-v"] * is_verbose) as terminal:
        wait_for(lambda: "clock_gettime" in terminal.shown)
        os.write(terminal.master, b"q")
        assert terminal.wait_for_the_end() == 0
        table, _, afterwards = terminal.shown.partition(USUAL_SCREEN)
    for text in (table, afterwards):
        assert ("sleep" in text, LEFT_OUT in text) == (is_verbose, not is_verbose)


def short_or_whole(result, is_short):
    screen = Screen(text := io.StringIO())
    screen.is_short = is_short
    show_top(screen, result)
    return text.getvalue()


def test_idle_processes_are_counted_and_unmeasured_ones_stay():
    idle = ProcessShare(10, "idle", 500, 0.0, 0.0, (), 0, False, 0.0, "idle --password=secret")
    unmeasured = ProcessShare(11, "unmeasured", 500, None, None, (), None, False)
    ended = CommandShare("gone", 30, 500, 0.0, 0.0, (), 0, 0.0)
    result = Top("machine", (idle, unmeasured), (ended,), 1500, 0, 0, 10**9, 997, True, (), (), None, None)
    short, whole = short_or_whole(result, True), short_or_whole(result, False)
    assert [name in short for name in ("idle", "gone", "unmeasured")] == [False, False, True]
    assert "31 processes with no samples in vDSO calls are not shown. -v shows them." in short
    assert [name in whole for name in ("idle", "gone", "unmeasured", "not shown")] == [True, True, True, False]
    assert "Next, to" not in short + whole
    assert "secret" not in whole
