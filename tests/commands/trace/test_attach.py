import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import vdsoscope
from tests.support import COMMAND, run, running, subject, table_of, wait_for

ROUNDS = int(os.environ.get("VDSOSCOPE_ATTACH_ROUNDS", "200"))


def program(name, abi):
    return subject(name, *["-m32"] * (abi == "i386"))


@contextlib.contextmanager
def attached(pid, *options, **start):
    command = [*COMMAND, "trace", "-p", str(pid), *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, **start) as tracer:
        try:
            assert "attached to process" in tracer.stderr.readline()
            yield tracer
        finally:
            tracer.send_signal(signal.SIGINT)


def ask(child, count):
    print(count, file=child.stdin, flush=True)
    assert child.stdout.readline() == "done\n"


def status(pid):
    return Path(f"/proc/{pid}/status").read_text()


@pytest.mark.slow
def test_exact_counts_and_an_untouched_vdso(abi, tmp_path):
    with running(program("on_request.c", abi)) as child:
        before = vdsoscope.dump(pid=child.pid).data
        for count in (1234, 56):
            with attached(child.pid, "-c", "--json", "-o", tmp_path / "report") as tracer:
                assert vdsoscope.dump(pid=child.pid).data != before
                ask(child, count)
                assert "already traced" in run("trace", "-p", child.pid, status=125).stderr
            assert tracer.returncode == 0
            assert (
                table_of(json.loads((tmp_path / "report").read_text())["calls"])["clock_gettime:MONOTONIC"][0] == count
            )
            assert vdsoscope.dump(pid=child.pid).data == before
            ask(child, 9)


@pytest.mark.slow
def test_hundreds_of_attaches_to_a_busy_process(abi, tmp_path):
    def hook_mappings():
        lines = Path(f"/proc/{child.pid}/maps").read_text().splitlines()
        return sum("memfd" in line or ("r-xp" in line and len(line.split()) == 5) for line in lines)

    with running(program("busy.c", abi)) as child:
        before, total = vdsoscope.dump(pid=child.pid).data, 0
        for n in range(ROUNDS if abi != "i386" else ROUNDS // 4):
            report = vdsoscope.trace(pid=child.pid, duration=0.005, log=os.devnull if n % 2 else None)
            gaps = [each.reason for each in report.not_watched if each.pid]
            assert [reason for reason in gaps if not reason.startswith("started before the attach")] == []
            assert report.detached
            total += report.total
        assert (vdsoscope.dump(pid=child.pid).data, hook_mappings()) == (before, 0)
        assert total > 0
        child.stdin.close()
        assert child.wait() == 0


@pytest.mark.mostly_slow
@pytest.mark.parametrize("victim", ["python", "group", "tracer", "both"])
def test_the_process_outlives_a_killed_vdsoscope(victim):
    with running(subject("on_request.c")) as child:
        before = vdsoscope.dump(pid=child.pid).data
        with attached(child.pid, "-o", os.devnull) as tracer:
            native = int(status(child.pid).partition("TracerPid:")[2].split()[0])
            victims = {"python": [tracer.pid], "group": [-tracer.pid], "tracer": [native], "both": [native, tracer.pid]}
            if victim == "both":
                os.kill(tracer.pid, signal.SIGSTOP)
            for pid in victims[victim]:
                os.kill(pid, signal.SIGKILL)
            assert tracer.wait() == (125 if victim == "tracer" else -signal.SIGKILL)
        wait_for(lambda: "TracerPid:\t0" in status(child.pid))
        ask(child, 100_000)
        if victim == "both":  # the patches are still there, and the next trace takes them over
            assert vdsoscope.dump(pid=child.pid).data != before
            with attached(child.pid, "-c") as tracer:
                ask(child, 77)
                tracer.send_signal(signal.SIGINT)
                assert "these 77 calls" in tracer.stderr.read()
        assert vdsoscope.dump(pid=child.pid).data == before


def test_ctrl_c_detaches_even_if_it_interrupts_no_wait():
    """As when it comes just before Python waits for the tracer. A second thread can take it in the same way."""
    script = "import signal, threading, time, vdsoscope.cli\n"
    script += "def interrupt(): input(); time.sleep(0.2); signal.raise_signal(signal.SIGINT)\n"
    script += "threading.Thread(target=interrupt).start(); vdsoscope.cli.main()"
    with running(subject("on_request.c")) as child:
        command = [sys.executable, "-c", script, "trace", "-c", "-p", str(child.pid)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tracer:
            try:
                assert "attached to process" in tracer.stderr.readline()
                ask(child, 7)
                assert "these 7 calls" in tracer.communicate("\n", timeout=20)[1]
            finally:
                tracer.kill()


def test_ctrl_c_detaches_even_if_it_was_inherited_blocked():
    block = functools.partial(signal.pthread_sigmask, signal.SIG_BLOCK, {signal.SIGINT})
    with running(subject("on_request.c")) as child, attached(child.pid, "-c", preexec_fn=block) as tracer:
        tracer.send_signal(signal.SIGINT)
        try:
            assert tracer.wait(20) == 0
        finally:
            tracer.kill()


def test_it_is_never_held_up():
    with running(subject("on_request.c")) as child, attached(child.pid) as tracer:
        ask(child, 200_000)
        tracer.send_signal(signal.SIGINT)
        log = tracer.stderr.read()
    assert f"+++\nIncomplete:  {200_000 - log.count(') = 0'):,} events lost" in log
    assert "of these 200,000 calls" in log


def test_a_stopped_process_stays_stopped():
    with running(subject("on_request.c")) as child:
        child.send_signal(signal.SIGSTOP)
        wait_for(lambda: "T (stopped)" in status(child.pid))
        assert vdsoscope.trace(pid=child.pid, duration=0.05).watched
        wait_for(lambda: "T (stopped)" in status(child.pid))
        child.send_signal(signal.SIGCONT)
        ask(child, 1)
