"""The program behaves as it would untraced, and nothing goes missing silently."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time

import pytest

from tests.support import COMMAND, counted, logged, run, running, subject, tool, wait_for, without_privilege
from vdsoscope.arch import descriptor
from vdsoscope.arch.base import syscall_numbers

NUMBERS = syscall_numbers(descriptor(os.uname().machine).syscalls)
TRACE = [*COMMAND, "trace"]


def test_the_log_has_the_values_that_the_program_got(slow):
    script = "import time, os; print(os.getpid(), time.clock_gettime_ns(7))"
    done = run("trace", "-tt", "-T", sys.executable, "-c", script)
    pid, value = map(int, done.stdout.split())
    call = f"clock_gettime(CLOCK_BOOTTIME, {{tv_sec={value // 10**9}, tv_nsec={value % 10**9}}}) = 0"
    timing = r"<\?> \[fell back" if slow else r"<0\.\d{9}>\n"
    assert re.search(rf"\[pid {pid}\] ~?\d\d:\d\d:\d\d\.\d{{6}} {re.escape(call)} {timing}", done.stderr)
    assert re.search(r"of these [\d,]+ calls.\nWatched: .*clock_gettime.*\nNot watched: ", done.stderr)


@pytest.mark.mostly_slow
def test_json_lines(calls):
    before = time.time_ns()
    header, lines, _ = logged(calls, "mixed", 50)
    times = [line["time_ns"] for line in lines]
    assert times == sorted(times)
    assert before < header["wall_time_ns"] < header["wall_time_ns"] + times[0] < time.time_ns()
    assert {(line["result"], line["fell_back"]) for line in lines if line["clock"] == "99"} == {(-22, True)}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "command",
    [("env",), ("ls", "/proc/self/fd"), ("grep", "^Sig[BIC]", "/proc/self/status"), ("cat",), ("sh", "-c", "exit 2")],
    ids=lambda command: command[0],
)
def test_the_same_surroundings(command, tmp_path):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})

    with open(os.devnull) as extra:
        options = {
            "input": "typed",
            "env": {"PATH": os.environ["PATH"]},
            "pass_fds": [extra.fileno()],
            "preexec_fn": prepare,
        }
        plain = subprocess.run(command, capture_output=True, text=True, **options)
        traced = run("trace", "-o", tmp_path / "log", *command, status=plain.returncode, **options)
    assert (traced.stdout, traced.stderr) == (plain.stdout, plain.stderr)


@pytest.mark.slow
@pytest.mark.parametrize("ignored", [(), (signal.SIGPIPE,), (signal.SIGXFSZ,), (signal.SIGPIPE, signal.SIGXFSZ)])
def test_the_signals_that_python_overwrites_reach_the_command_as_they_were(ignored, installed):
    """systemd starts a service with SIGPIPE ignored, and the service may count on that."""
    options = {"capture_output": True, "preexec_fn": lambda: [signal.signal(each, signal.SIG_IGN) for each in ignored]}
    for command in (["grep", "^Sig[BIC]", "/proc/self/status"], ["env"]):
        traced = subprocess.run([installed, "trace", *command], check=True, **options)
        assert traced.stdout == subprocess.run(command, **options).stdout


def test_counting_leaves_room_under_a_tight_memory_limit():
    assert counted("sh", "-c", f"ulimit -v 6000; exec {subject('read_clock.c')} 1")["total"] == 1


def test_a_pipe_ends_when_the_command_closes_it():
    with running(*TRACE, "sh", "-c", "echo ready; exec >&-; read line", stderr=subprocess.DEVNULL) as child:
        assert (child.stdout.read(), child.poll()) == ("", None)


def test_a_fatal_signal_is_raised_again():
    assert "killed by SIGSEGV" in run("trace", "sh", "-c", "kill -SEGV $$", status=-signal.SIGSEGV).stderr


@pytest.mark.mostly_slow
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGWINCH, signal.SIGRTMIN + 3, signal.SIGRTMAX], ids=int)
def test_a_signal_for_vdsoscope_reaches_the_command_once_and_alone(send, number):
    script = "import signal as s; every = s.valid_signals(); s.pthread_sigmask(0, every); print('ready', flush=True)\n"
    script += "print(s.sigtimedwait(every, 20).si_signo, s.sigtimedwait(every, 0.3)); exit(7)"
    with running(
        *TRACE, "-c", sys.executable, "-c", script, start_new_session=True, stderr=subprocess.DEVNULL
    ) as child:
        send(child.pid, number)
        assert (child.stdout.read(), child.wait()) == (f"{number:d} None\n", 7)


def test_a_signal_that_was_inherited_blocked_or_ignored_still_reaches_the_command():
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})

    script = (
        "import signal as s; s.signal(1, print); print('ready', flush=True); exit(s.sigtimedwait({1}, 20).si_signo)"
    )
    with running(*TRACE, "-c", sys.executable, "-c", script, preexec_fn=prepare, stderr=subprocess.PIPE) as child:
        child.send_signal(signal.SIGHUP)
        assert "Traceback" not in child.stderr.read()
        assert child.wait() == signal.SIGHUP


@pytest.mark.mostly_slow
@pytest.mark.parametrize("attempt", range(3))
def test_a_signal_for_the_group_ends_the_command_but_not_the_rest_of_its_log(attempt):
    """Python gets it too, and passes it on when the command may have gone. It must not count as a second one."""
    with running(*TRACE, "--json", subject("on_request.c"), start_new_session=True, stderr=subprocess.PIPE) as child:
        print(5000, file=child.stdin, flush=True)
        assert child.stdout.readline() == "done\n"
        os.killpg(child.pid, signal.SIGTERM)
        assert child.stdout.read() == ""
        time.sleep(0.2)
        assert len(child.stderr.readlines()) == 5002
        assert child.wait() == -signal.SIGTERM


def test_job_control():
    pid, terminal = pty.fork()
    if not pid:
        for number in (signal.SIGINT, signal.SIGTSTP, signal.SIGHUP):  # a test run in the background ignores some
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(tool("bash"), ["bash", "--norc", "-i"], {**os.environ, "TERM": "dumb"})
    shown = b""

    def expect(keys, text):
        nonlocal shown
        os.write(terminal, keys.encode())
        while text not in shown:
            shown += os.read(terminal, 4096)
        shown = shown.partition(text)[2]

    signal.alarm(120)
    expect(f"{' '.join(TRACE)} -c {subject('on_request.c')}\n", b"ready")
    expect("\x1a", b"Stopped")
    expect("fg\n5\n", b"done")
    expect("\x03", b"of these 5 calls")
    expect("echo status $?\n", b"status 130")
    signal.alarm(0)
    os.close(terminal)
    assert os.waitpid(pid, 0)[0] == pid


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("no-such-program",), 127, "No such file"),
        (("/etc/passwd",), 126, "Permission denied"),
        ((), 125, "either a command or a process"),
        (("--nonsense", "true"), 125, "No such option"),
        (("-e", "clock_getime", "true"), 125, "Did you mean clock_gettime"),
        (("-p", "4194999"), 125, "no process"),
        (("--duration", "nan", "true"), 125, "out of range"),
        (("-o", "/no/such/log", "true"), 125, "cannot write"),
        (("-o", "/dev/full", "date"), 125, "No space left"),
        (("-c", "-o", "/dev/full", "date"), 125, "No space left"),
    ],
)
def test_failures(arguments, status, words):
    assert words in run("trace", *arguments, status=status).stderr


def test_a_missing_interpreter(tmp_path):
    (script := tmp_path / "script").write_text("#!/no/such/shell\n")
    script.chmod(0o755)
    assert "interpreter" in run("trace", script, status=127).stderr


def test_an_unknown_filter_is_never_risked():
    data = counted(subject("calls.c"), "filtered_exec", 10, under=without_privilege())
    assert (data["calls"], ["seccomp" in each["reason"] for each in data["not_watched"] if each["pid"]]) == ([], [True])


def test_force_hook():
    command = subject("sandboxed.c"), NUMBERS["reboot"], subject("calls.c"), "loop", 10
    assert counted("--force-hook", *command, under=without_privilege())["total"] == 10


def test_root_suspends_the_filter():
    with open("/proc/self/status") as status:
        if os.geteuid() or "Seccomp:\t0" not in status.read():
            pytest.skip("needs root, outside any seccomp filter")
    assert counted(subject("calls.c"), "filtered_exec", 10)["total"] == 10


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("forbidden", "total"), [("reboot", 10), ("memfd_create", 0)])
def test_an_inherited_filter_is_rehearsed(forbidden, total):
    data = counted(subject("calls.c"), "loop", 10, under=[subject("sandboxed.c"), NUMBERS[forbidden]])
    assert (data["total"], bool(data["watched"]), data["stdout"]) == (total, bool(total), "ok\n")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", ["-c", "-tt", "--json"])
def test_scribbling_cannot_harm_the_tracer(mode, tmp_path):
    done = run("trace", mode, "-o", tmp_path / "log", subject("calls.c"), "scribble", 1000)
    assert done.stdout == "ok\n"
    assert "overwrote" in (tmp_path / "log").read_text()[-3000:]


@pytest.mark.slow
def test_a_log_that_nobody_reads_costs_events_but_not_counts():
    command = [*TRACE, "--json", subject("calls.c"), "loop", "300000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "ok\n"
        _, *lines, last = child.stderr.read().splitlines()
    assert 0 < json.loads(last)["lost"] == 300_000 - len(lines)
    assert json.loads(last)["complete"] is False


@pytest.mark.slow
def test_duration_leaves_the_command_running():
    with running(*TRACE, "-c", "--duration", "1", subject("on_request.c"), stderr=subprocess.DEVNULL) as child:
        wait_for(lambda: child.poll() == 0)
        print(3, file=child.stdin, flush=True)
        assert child.stdout.readline() == "done\n"
