"""redis-benchmark's throughput against a traced redis-server, beside perf and strace."""

import contextlib
import csv
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks.harness import VDSOSCOPE, measure, show

HOST = "127.0.0.1"
ROUNDS = 8
# With one request at a time syscalls take most of the server's time; with many, its clock reads count for more.
PIPELINES = (1, 16)
REQUESTS = 30_000  # for each place in the pipeline
REQUESTS_UNDER_STRACE = 5_000  # which is that much slower
PATIENCE_SECONDS = 30


class Tracer(NamedTuple):
    command: Sequence[str]  # the server's command follows
    requests: int = REQUESTS


def tracers_at_hand(folder: str) -> dict[str, Tracer]:
    count = [*VDSOSCOPE, "trace", "-c", "-o", os.devnull]
    wanted = {
        "trace -c": Tracer(count),
        "trace --by caller": Tracer([*count, "--by", "caller"]),
        "perf record -g": Tracer(["perf", "record", "-g", "--no-buildid-cache", "-o", f"{folder}/perf.data"]),
        "strace -c -f": Tracer(["strace", "-c", "-f", "-o", os.devnull], REQUESTS_UNDER_STRACE),
    }
    found = {"untraced": Tracer([])}
    for name, tracer in wanted.items():
        if not shutil.which(tracer.command[0]):
            print(f"  {name}: skipped, {tracer.command[0]} is not installed")
        elif subprocess.run([*tracer.command, "true"], capture_output=True).returncode:
            print(f"  {name}: skipped, it cannot trace `true` on this machine")
        else:
            found[name] = tracer
    return found


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def await_server(process: "subprocess.Popen[bytes]", log: str) -> None:
    """By its own log, since another program may have taken the port."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError), open(log) as lines:
            if "Ready to accept connections" in lines.read():
                return
        time.sleep(0.02)
    raise SystemExit(f"redis-server did not start, as {process.args!r}")


@contextlib.contextmanager
def server(tracer: Tracer, folder: str) -> Iterator[int]:
    """Gives its port."""
    port = free_port()
    log = f"{folder}/{port}.log"
    options = ["--bind", HOST, "--port", str(port), "--save", "", "--appendonly", "no", "--logfile", log]
    command = [*tracer.command, "redis-server", *options]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            await_server(process, log)
            yield port
            with socket.create_connection((HOST, port)) as connection:
                connection.sendall(b"SHUTDOWN NOSAVE\r\n")
                process.wait(PATIENCE_SECONDS)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def throughput(port: int, requests: int, pipeline: int) -> float:
    """Requests a second."""
    options = ["-h", HOST, "-p", str(port), "-n", str(requests * pipeline), "-P", str(pipeline)]
    output = measure(["redis-benchmark", *options, "-t", "set", "--csv"]).output
    *_, row = csv.reader(output.splitlines())
    return float(row[1])


def compare(tracers: Mapping[str, Tracer], ports: Mapping[str, int], pipeline: int) -> None:
    best = dict.fromkeys(tracers, 0.0)
    for _ in range(ROUNDS):
        for name, tracer in tracers.items():
            best[name] = max(best[name], throughput(ports[name], tracer.requests, pipeline))
    untraced = best.pop("untraced")
    show(f"untraced, {pipeline} request(s) at a time", untraced / 1000, "k/s")
    for name, rate in best.items():
        show(f"{name} / untraced", rate / untraced, "x")


def main() -> None:
    for program in ("redis-server", "redis-benchmark"):
        if not shutil.which(program):
            print(f"  skipped, {program} is not installed")
            return
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
        tracers = tracers_at_hand(folder)
        ports = {name: servers.enter_context(server(tracer, folder)) for name, tracer in tracers.items()}
        for pipeline in PIPELINES:
            compare(tracers, ports, pipeline)


if __name__ == "__main__":
    print(__doc__)
    main()
