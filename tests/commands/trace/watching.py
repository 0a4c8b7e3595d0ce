"""Trace a program in each of the hook's modes, and look at it from outside."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support import COMMAND, output_of, run, running, subject, wait_for

UNSUPPORTED = 77  # the status of a subject that this kernel or user cannot run
MODES = {
    "count": ("-c", "--json"),
    "log": ("--json",),
    "caller": ("--by", "caller", "--json"),
    "stacks": ("-k", "--json"),
    "thread": ("--by", "thread", "--json"),
    "all": ("--all", "--json"),
    "folded": ("--format", "folded"),
}
HOOK_MODES = ("count", "log", "caller", "stacks")


@dataclass
class Seen:
    """What a trace wrote. A log's lines are parsed only on demand, as there may be very many."""

    summary: dict = field(default_factory=dict)
    header: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    stdout: str = ""

    def load(self, mode, path):
        if mode == "folded":
            return
        text = Path(path).read_text()
        if mode in ("count", "caller", "thread"):
            self.summary = json.loads(text)
            return
        header, *self.lines, last = text.splitlines()
        self.header, self.summary = json.loads(header), json.loads(last)

    @property
    def records(self):
        return [json.loads(line) for line in self.lines]

    @property
    def vdso_calls(self):
        rows = self.summary.get("calls") or self.records
        return sum(row.get("count", 1) for row in rows if row["kind"] == "vdso")

    def gaps(self, pid):
        return [each["reason"] for each in self.summary["not_watched"] if each["pid"] == pid]


def program(name, abi, *flags):
    return subject(name, *flags, *["-m32"] * (abi == "i386"))


def untraced(*command, needs="a kernel that allows it", **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    if done.returncode == UNSUPPORTED:
        pytest.skip(f"needs {needs}")
    return done


def launched(mode, *command, options=(), status=0):
    with tempfile.NamedTemporaryFile() as file:
        done = run("trace", *MODES[mode], *options, "-o", file.name, "--", *command, status=status)
        seen = Seen(stdout=done.stdout)
        seen.load(mode, file.name)
    return seen


@contextlib.contextmanager
def attached(mode, pid, keeps_log=True, options=(), under=(), status=0):
    """The result is filled in once the block has ended, with a detach. `pid` is None if the options choose."""
    seen = Seen()
    with tempfile.NamedTemporaryFile() as file:
        output = file.name if keeps_log else os.devnull
        command = [
            *under,
            *COMMAND,
            "trace",
            *MODES[mode],
            *options,
            "-o",
            output,
            *["-p", str(pid)] * (pid is not None),
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as tracer:
            try:
                said = [tracer.stderr.readline()]
                while "attached to" not in said[-1]:
                    assert said[-1], said
                    said.append(tracer.stderr.readline())
                yield seen
            finally:
                tracer.send_signal(signal.SIGINT)
                try:
                    rest = tracer.communicate(timeout=60)[1]
                except subprocess.TimeoutExpired:
                    pytest.fail(f"it did not detach:\n{what_they_wait_for(tracer.pid)}")
                finally:
                    tracer.kill()
        assert tracer.returncode == status, rest
        if keeps_log:
            seen.load(mode, output)


def started_in(folder, *command):
    return running(*command, preexec_fn=lambda: (folder / "cgroup.procs").write_text("0"))


def what_they_wait_for(session):
    return output_of("ps", "-L", "-s", session, "-o", "pid,tid,stat,time,wchan:30,pending,blocked,comm")


def ask(child, line):
    print(line, file=child.stdin, flush=True)
    answer = child.stdout.readline()
    assert answer, f"the program ended with status {child.wait()}"
    return answer.strip()


def assert_ends_well(child):
    child.stdin.close()
    assert child.wait(60) == 0


def stop_in_mid_call(child):
    """For deep_callers.c."""
    print("stop", file=child.stdin, flush=True)
    wait_for(lambda: all(state in "Tt" for state in thread_states(child.pid)))


def thread_states(pid):
    return [(task / "stat").read_text().rpartition(") ")[2][0] for task in Path(f"/proc/{pid}/task").iterdir()]


def vdso_bytes(pid):
    """From wherever it now is."""
    (line,) = (line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if line.endswith("[vdso]"))
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        memory.seek(start)
        return memory.read(end - start)
