"""A whole service: attaching to 200 workers, memory while they come and go, and the price of a watch() block."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator

import vdsoscope
from benchmarks.harness import VDSOSCOPE, show
from fixtures.subjects import build

ROUNDS = 5
WORKERS = 200
NAP_MICROSECONDS = 10_000
SETTLING_SECONDS = 0.3
CHURNING_SECONDS = (5, 35)
Process = subprocess.Popen[str]


@contextlib.contextmanager
def service(*arguments: object) -> Iterator[Process]:
    command = [build("service.c"), *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as master:
        try:
            assert master.stdout and master.stdout.readline() == "ready\n"
            ask(master, "open")
            yield master
        finally:
            master.kill()


def ask(master: Process, line: str) -> str:
    assert master.stdout
    print(line, file=master.stdin, flush=True)
    return str(master.stdout.readline())


def longest_pause_ms(master: Process) -> float:
    """Of any worker, since it was last asked."""
    time.sleep(SETTLING_SECONDS)
    return int(ask(master, "pause")) / 1e6


@contextlib.contextmanager
def attached(command: list[str], sign: str, times: int = 1) -> Iterator[Process]:
    """From when `sign` has been on so many lines of its stderr."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert tracer.stderr
        while times:
            if not (line := tracer.stderr.readline()):
                raise SystemExit(f"{' '.join(command[:6])} did not attach")
            times -= sign in line
        yield tracer
        tracer.send_signal(signal.SIGINT)
        tracer.stderr.read()


def attach_to_workers() -> None:
    found: dict[str, list[tuple[float, float, float]]] = {}
    with service(WORKERS, NAP_MICROSECONDS) as master:
        with open(f"/proc/{master.pid}/task/{master.pid}/children") as children:
            pids = f"{master.pid} {children.read()}"
        ours = [*VDSOSCOPE, "trace", "-o", os.devnull, "--tree", "-p", str(master.pid)]
        tracers = {
            "-c": ([*ours, "-c"], "attached to", 1),
            "--by caller": ([*ours, "--by", "caller"], "attached to", 1),
            "strace -c": (["strace", "-c", "-o", os.devnull, "-p", pids], "attached", WORKERS + 1),
        }
        for _ in range(ROUNDS):
            for name, tracer in tracers.items():
                longest_pause_ms(master)
                start = time.perf_counter()
                with attached(*tracer):
                    figures = time.perf_counter() - start, longest_pause_ms(master)
                found.setdefault(name, []).append((*figures, longest_pause_ms(master)))
        show("longest pause of a worker, untraced", min(longest_pause_ms(master) for _ in range(ROUNDS)), "ms")
    for name, runs in found.items():
        seconds, at_attach, at_detach = map(min, zip(*runs, strict=True))
        is_ours = name.startswith("-")
        show(f"{name}: from its start to {WORKERS} workers attached", seconds, "s", 1 if is_ours else None)
        show("  longest pause of a worker at the attach", at_attach, "ms", 50 if is_ours else None)
        show("  and at the detach", at_detach, "ms", 50 if is_ours else None)


def megabytes_of(python: int) -> float:
    """With its native tracer."""
    with open(f"/proc/{python}/task/{python}/children") as children:
        pids = [python, *map(int, children.read().split())]
    total = 0
    for pid in pids:
        with open(f"/proc/{pid}/status") as status:
            total += sum(int(line.split()[1]) for line in status if line.startswith("VmRSS"))
    return total / 1024


def memory_under_churn(*options: str) -> None:
    with service(4, 200, "churn") as master:
        command = [*VDSOSCOPE, "trace", "--interval", "0.1", "--json", "-o", os.devnull, *options]
        with attached([*command, "--tree", "-p", str(master.pid)], "attached to") as tracer:
            early, late = CHURNING_SECONDS
            time.sleep(early)
            before = megabytes_of(tracer.pid)
            time.sleep(late - early)
            after = megabytes_of(tracer.pid)
            processes = int(ask(master, "close")) // 3
    show(f"memory after {late} s / after {early} s, {options[-1]} ({processes:,} processes)", after / before, "x", 1.05)


def block_ms(by: str | None) -> float:
    start = time.perf_counter()
    with vdsoscope.watch(by=by):
        time.monotonic()
    return (time.perf_counter() - start) * 1000


if __name__ == "__main__":
    print(__doc__)
    attach_to_workers()
    memory_under_churn("-c")
    memory_under_churn("--by", "caller")
    show("watch(): the first block", block_ms(None), "ms")
    for key in (None, "caller"):
        later = sorted(block_ms(key) for _ in range(21))
        show(f"watch(by={key}): a later block, median", later[len(later) // 2], "ms", 50)
