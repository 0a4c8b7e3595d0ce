"""--skip-idle jumps over idle time, and never causes a false timeout."""

import ctypes
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import vdsoscope
from tests.commands.warp.warping import LANGUAGES, SLACK, started, warp, ways_to_wait
from tests.support import subject
from vdsoscope.host.process import status_of


def skipping(*command, **options):
    return warp("--skip-idle", *command, timeout=3 * SLACK, **options).stdout


def test_an_hour_passes_at_once():
    script = "a=$(date +%s); sleep 3600; echo $(($(date +%s) - a))"
    assert 3600 <= int(skipping("sh", "-c", script)) < 3600 + SLACK


def test_a_frozen_date_stays_frozen():
    assert skipping("--at", "@5", "--freeze", "sh", "-c", "sleep 3600; date +%s") == "5\n"


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
def test_each_languages_waits(language):
    milliseconds = 60_000 if language == "java" else 3_600_000
    _, *lengths = map(int, skipping(*LANGUAGES[language](), milliseconds).split())
    assert [-1 <= length - milliseconds < 10_000 + milliseconds / 100 for length in lengths] == [True] * 3


def test_every_deadline_that_is_known_is_skipped_to():
    """The others may be answered from outside, or have a deadline that only the kernel knows."""
    waits = subject("timed_waits.c")
    known = sorted(
        way for way in ways_to_wait(waits) if not way.startswith(("ring", "socket", "aio", "queue", "sem", "recv"))
    )
    assert sorted(skipping(waits, 3_600_000, *known, input="\n").split()[1:]) == known


TALK = """
import os, socket, sys, time
def tcp():
    listener = socket.create_server(("127.0.0.1", 0))
    return socket.create_connection(listener.getsockname()), listener.accept()[0]
near, far = {"unix": socket.socketpair, "tcp": tcp}[sys.argv[1]]()
if not os.fork():
    while far.recv(2, socket.MSG_WAITALL):
        sum(range(50_000))
        time.sleep(20)
        far.send(b"a"), far.send(b"b")
    os._exit(0)
near.settimeout(30)
start = time.monotonic()
for _ in range(20):
    near.send(b"a"), near.send(b"b")
    near.recv(1), near.recv(1)
near.shutdown(socket.SHUT_WR)
print(round((time.monotonic() - start) / 100))
"""


@pytest.mark.mostly_slow
@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_processes_that_talk_to_each_other_see_no_false_timeout(kind):
    """Two small writes in a row make TCP hold the second back, while both processes sleep."""
    assert skipping(sys.executable, "-c", TALK, kind) == "4\n"


def test_a_server_outside_gets_its_time_to_answer():
    def answer_slowly():
        with listener.accept()[0] as connection:
            time.sleep(0.5)
            connection.sendall(b"answer")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_slowly, daemon=True).start()
        script = f"import socket; print(socket.create_connection({listener.getsockname()}, 60).recv(9))"
        assert skipping(sys.executable, "-c", script) == "b'answer'\n"


def test_a_pipe_from_outside_gets_its_time_too():
    with started("--skip-idle", "bash", "-c", "echo ready; read -t 60 line; echo $line") as child:
        time.sleep(0.5)
        assert child.communicate("answer\n")[0] == "answer\n"


@pytest.mark.parametrize("kind", ["pipe", "eventfd", "pidfd"])
def test_what_is_shared_with_the_outside_gets_its_time(kind):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as outsider:
        ends = {"pipe": os.pipe, "eventfd": lambda: [os.eventfd(0)], "pidfd": lambda: [os.pidfd_open(outsider.pid)]}[
            kind
        ]()
        script = f"import select; print('ready', flush=True); print(select.select([{ends[0]}], [], [], 60)[0])"
        with started("--skip-idle", sys.executable, "-c", script, pass_fds=ends) as child:
            time.sleep(0.5)
            outsider.stdin.close() if kind == "pidfd" else os.write(ends[-1], b"answered")
            assert child.stdout.read() == f"[{ends[0]}]\n"
        for end in ends:
            os.close(end)


def test_a_named_semaphore_gets_its_time():
    libc, name = ctypes.CDLL(None), f"/vdsoscope-test-{os.getpid()}".encode()
    libc.sem_open.restype = ctypes.c_void_p
    script = f"""if 1:
        import ctypes, time
        libc = ctypes.CDLL(None)
        libc.sem_open.restype = ctypes.c_void_p
        semaphore = ctypes.c_void_p(libc.sem_open({name!r}, {os.O_CREAT}, 0o600, 0))
        print("ready", flush=True)
        print(libc.sem_timedwait(semaphore, (ctypes.c_long * 2)(int(time.time()) + 60)))"""
    with started("--skip-idle", sys.executable, "-c", script) as child:
        time.sleep(0.5)
        libc.sem_post(ctypes.c_void_p(libc.sem_open(name, 0)))
        libc.sem_unlink(name)
        assert child.stdout.read() == "0\n"


def test_a_client_of_a_server_that_never_accepts_times_out_at_once():
    script = """if 1:
        import select, socket
        listener = socket.create_server(("127.0.0.1", 0))
        print(select.select([socket.create_connection(listener.getsockname())], [], [], 3600)[0])"""
    assert skipping(sys.executable, "-c", script) == "[]\n"


def test_a_tree_with_no_deadline_just_waits():
    script = "import signal; print(flush=True); signal.pause()"
    with vdsoscope.warp([sys.executable, "-c", script], skip_idle=True, stdout=subprocess.PIPE) as clock:
        clock.stdout.readline()
        account = Path(f"/proc/{status_of(clock.pid)['TracerPid']}/schedstat")
        time.sleep(0.2)
        before = int(account.read_text().split()[0])
        time.sleep(0.5)
        assert int(account.read_text().split()[0]) - before < 50_000_000
        assert abs(clock.now().timestamp() - time.time()) < SLACK
