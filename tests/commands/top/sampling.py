"""What top's tests share."""

import contextlib
import functools
import json
import os
import signal
import subprocess

import pytest

from tests.support import COMMAND, has, need, output_of, report, running, subject, wait_for, without_privilege

ENOUGH = 0.3  # seconds of CPU time, for about 300 samples


@functools.cache
def _trial(under):
    return report("top", "--duration", 0.01, under=under)


def access(under=()):
    """What top may see here, as a report. It must be all that the kernel grants."""
    need("perf", under)
    data = _trial(tuple(under))
    assert (data["scope"] == "machine") == has("perf-machine", under=under)
    assert data["sees_kernel"] == has("perf-kernel", under=under)
    return data


def need_the_machine():
    need("perf-machine")


def need_the_kernel():
    need("perf-kernel")


def as_a_user():
    """A prefix under which top has to sample thread by thread."""
    under = without_privilege()
    need("perf", under)
    if has("perf-machine", under=under):
        pytest.skip("needs kernel.perf_event_paranoid 1 or 2")
    return under


def spender(*flags):
    return subject("spender.c", *flags)


def spending(call, work=0, threads=1, flags=(), under=(), **environment):
    """A spender that runs until the block ends."""
    return running(*under, spender(*flags), call, str(work), "0", str(threads), env={**os.environ, **environment})


def cpu_seconds(pid):
    with open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def let_run(pid, seconds=ENOUGH):
    goal = cpu_seconds(pid) + seconds
    wait_for(lambda: cpu_seconds(pid) >= goal)


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def row_of(data, pid):
    (row,) = (row for row in data["processes"] if row["pid"] == pid)
    return row


def sampler_of(pid):
    """top's other child, the probe, may be there too."""
    return int(output_of("pgrep", "-P", pid, "-x", "sampler"))


class Run:
    def __init__(self, process):
        self.process = process
        self.intervals = []

    def next_interval(self):
        self.intervals.append(json.loads(self.process.stdout.readline()))
        return self.intervals[-1]

    def until(self, condition):
        wait_for(lambda: condition(self.next_interval()))

    @property
    def sampler(self):
        return sampler_of(self.process.pid)

    def finish(self, interrupt=True):
        """The report of the whole run."""
        if interrupt:
            self.process.send_signal(signal.SIGINT)
        *rest, whole = map(json.loads, self.process.stdout)
        self.intervals += rest
        assert self.process.wait() == 0
        return whole


@contextlib.contextmanager
def sampling(*arguments, under=(), **options):
    """top, once it is sampling. It runs for as long as the test needs, however slow the machine is."""
    access(under)
    command = [*under, *COMMAND, "top", "--interval", "0.2", "--json", *map(str, arguments)]

    def take_ctrl_c():  # a shell's background job ignores it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=take_ctrl_c, **options) as process:
        try:
            started = Run(process)
            started.next_interval()
            yield started
        finally:
            process.kill()


def sampled(pid, under=(), seconds=ENOUGH):
    """The row of a running process, from enough samples."""
    with sampling("-p", pid, under=under) as top:
        let_run(pid, seconds)
        return row_of(top.finish(), pid)


def one_report(*arguments, **options):
    access(options.get("under", ()))
    return report("top", *arguments, **options)
