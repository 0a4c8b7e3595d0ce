"""What top costs, as a share of one CPU; and its shares beside perf's."""

import contextlib
import functools
import json
import os
import pty
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import VDSOSCOPE, show
from fixtures.subjects import build

SETTLING_SECONDS = 4  # for start-up, and for the analysis of the image
MEASURED_SECONDS = 8
TARGET_PERCENT = 2
AS_A_USER = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


@contextlib.contextmanager
def running(commands: Sequence[Sequence[str]]) -> Iterator[None]:
    """Each says that it is ready, and ends when its stdin closes."""
    with contextlib.ExitStack() as stack:
        start = functools.partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for child in [stack.enter_context(start(command)) for command in commands]:
            assert child.stdout
            child.stdout.readline()
        yield


def cpu_seconds_with_children(pid: int) -> float:
    children = subprocess.run(["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True, text=True).stdout.split()
    return sum(int(Path(f"/proc/{each}/schedstat").read_text().split()[0]) for each in [pid, *children]) / 1e9


def discard_for(seconds: float, descriptor: int) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if select.select([descriptor], [], [], left)[0]:
            os.read(descriptor, 1 << 16)


def own_cost(prefix: Sequence[str], is_live: bool) -> tuple[float, float]:
    """Of Python and the sampler together: the CPU seconds until they have settled, and the percentage after that."""
    reader, writer = pty.openpty() if is_live else os.pipe()
    command = [*prefix, *VDSOSCOPE, "top", "--duration", "600"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=writer, env={**os.environ, "TERM": "xterm"}) as top:
        discard_for(SETTLING_SECONDS, reader)
        before = cpu_seconds_with_children(top.pid)
        discard_for(MEASURED_SECONDS, reader)
        after = cpu_seconds_with_children(top.pid)
        top.kill()
    os.close(reader)
    os.close(writer)
    return before, 100 * (after - before) / MEASURED_SECONDS


def show_costs(spender: str) -> None:
    forever = [*AS_A_USER, spender, "clock_gettime", "0", "0"]
    storm = f"while :; do {spender} clock_gettime 0 0.001 >/dev/null; done & echo ready; read never; kill $!"
    loads = {
        "every CPU busy": [forever] * (os.cpu_count() or 1),
        "100 busy processes": [forever] * 100,
        "1 ms processes": [[*AS_A_USER, "sh", "-c", storm]] * (os.cpu_count() or 1),
    }
    ways: dict[str, tuple[list[str], bool]] = {"in a pipe": ([], False), "live": ([], True)}
    if AS_A_USER:
        ways["as a user"] = AS_A_USER, False
    starts = []
    for load, commands in loads.items():
        with running([["nice", "-n", "19", *command] for command in commands]):
            for way, (prefix, is_live) in ways.items():
                start, percent = own_cost(prefix, is_live)
                starts.append(start)
                show(f"{load}, {way}", percent, "%", TARGET_PERCENT)
    show("CPU time to start", min(starts), "s")


def shares_of_one_run(command: Sequence[str]) -> tuple[float, float]:
    """top's and perf's."""
    top_command = [*VDSOSCOPE, "top", "--json", "--interval", "1"]
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(top_command, stdout=subprocess.PIPE) as top:
        assert top.stdout
        top.stdout.readline()
        record = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "1999", "-o", f"{folder}/data", *command]
        subprocess.run(record, stdout=subprocess.DEVNULL, env={**os.environ, "SPENDER_NAME": "beside-perf"}, check=True)
        top.terminate()
        whole = json.loads(top.stdout.readlines()[-1])
        objects = subprocess.check_output(["perf", "script", "-i", f"{folder}/data", "-F", "ip,dso"]).splitlines()
    ours = next(row["vdso_share"] for row in whole["processes"] if row["command"] == "beside-perf")
    return ours, sum(b"[vdso]" in line for line in objects) / len(objects)


def show_shares(spender: str) -> None:
    if not shutil.which("perf"):
        print("  shares: skipped, perf is not installed")
        return
    for work in (0, 50, 500):
        ours, perfs = shares_of_one_run([spender, "clock_gettime", str(work), "3"])
        show(f"top's {ours:.1%} / perf's {perfs:.1%}", ours / perfs, "x")


if __name__ == "__main__":
    print(__doc__)
    trial = subprocess.run([*VDSOSCOPE, "top", "--duration", "0.1"], capture_output=True, text=True)
    if trial.returncode:
        print(f"  skipped: {trial.stderr}")
    else:
        show_costs(build("spender.c"))
        show_shares(build("spender.c"))
