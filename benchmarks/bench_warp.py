"""What a warp costs, beside faketime. Name some of this file's parts, such as `reads`, to run only those."""

import contextlib
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import vdsoscope
from benchmarks import bench_redis
from benchmarks.bench_latency import command_of
from benchmarks.bench_trace import costs
from benchmarks.harness import VDSOSCOPE, fastest, measure, show
from fixtures.subjects import build

WARP = [*VDSOSCOPE, "warp"]
SHIFT, RATE = [*WARP, "--offset", "1d"], [*WARP, "--rate", "2"]
PREFIXES = {"true": [], "shift": SHIFT, "rate": RATE, "faketime": ["faketime", "-f", "+1d"]}
THROUGHPUT_TARGETS = {"shift": 0.9, "rate": 0.75}
SERVER_ROUNDS = 8
SLEEP_IN_JAVA = """public class Sleep {
    public static void main(String[] arguments) throws Exception { Thread.sleep(1000 * Long.parseLong(arguments[0])); }
}"""
SLEEP_IN_GO = """package main
import ("os"; "time")
func main() { length, _ := time.ParseDuration(os.Args[1] + "s"); time.Sleep(length) }
"""


def reads() -> None:
    for name, clock in (("REALTIME", time.CLOCK_REALTIME), ("MONOTONIC", time.CLOCK_MONOTONIC)):
        loop = [build("read_cost.c"), str(clock), "1000000"]
        found = costs({kind: [*prefix, *loop] for kind, prefix in PREFIXES.items()}, 20)
        show(f"a true read of {name}", true := found.pop("true"), "ns")
        for kind, cost in found.items():
            show(f"{kind} / true", cost / true, "x", None if kind == "faketime" else 1.25)


def start() -> None:
    runs = fastest({"warp": [*SHIFT, "true"], "trace": [*VDSOSCOPE, "trace", "-c", "true"]}, 20)
    show("warp --offset 1d -- true", runs["warp"].seconds * 1000, "ms")
    show("that / trace -c true", runs["warp"].seconds / runs["trace"].seconds, "x", 1)


@contextlib.contextmanager
def nginx(prefix: Sequence[str], folder: str) -> Iterator[int]:
    port = bench_redis.free_port()
    home = Path(tempfile.mkdtemp(dir=folder))
    with subprocess.Popen([*prefix, *command_of("nginx", port, home)]) as server:
        try:
            with socket.socket() as client:
                while client.connect_ex((bench_redis.HOST, port)) and server.poll() is None:
                    time.sleep(0.05)
            yield port
        finally:
            server.terminate()


def requests_to_nginx(port: int) -> float:
    output = measure(["wrk", "-t1", "-c50", "-d1", f"http://{bench_redis.HOST}:{port}/"]).output
    return float(re.findall(r"Requests/sec: *(\S+)", output)[0])


def compare(server: str, ports: Mapping[str, int], throughput: Callable[[int], float]) -> None:
    best = dict.fromkeys(ports, 0.0)
    for _ in range(SERVER_ROUNDS):
        for kind, port in ports.items():
            best[kind] = max(best[kind], throughput(port))
    show(f"{server} on the true clock", (true := best.pop("true")) / 1000, "k/s")
    for kind, rate in best.items():
        show(f"{kind} / true", rate / true, "x", least=THROUGHPUT_TARGETS[kind])


def servers() -> None:
    """redis does not start under faketime, and faketime passes no signal on to nginx."""
    prefixes = {kind: prefix for kind, prefix in PREFIXES.items() if kind != "faketime"}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        redis = {kind: bench_redis.server(bench_redis.Tracer(prefix), folder) for kind, prefix in prefixes.items()}
        ports = {kind: running.enter_context(server) for kind, server in redis.items()}
        compare("redis", ports, lambda port: bench_redis.throughput(port, bench_redis.REQUESTS, 1))
        ports = {kind: running.enter_context(nginx(prefix, folder)) for kind, prefix in prefixes.items()}
        compare("nginx", ports, requests_to_nginx)


def changes() -> None:
    with vdsoscope.warp([build("steered.c")], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as clock:
        assert clock.stdin and clock.stdout
        clock.stdout.readline()
        clock.stdin.write(b"sleepers 1000\n")
        clock.stdin.flush()
        clock.stdout.readline()
        taken = []
        for _ in range(9):
            time.sleep(0.3)
            began = time.perf_counter()
            clock.advance("1h")
            taken.append(time.perf_counter() - began)
    show("an advance with 1,000 sleeping threads, the median", statistics.median(taken) * 1000, "ms", 100)


def skipping() -> None:
    """Each is timed beside the same program with no sleep."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Sleep.java").write_text(SLEEP_IN_JAVA)
        Path(folder, "sleep.go").write_text(SLEEP_IN_GO)
        measure(["javac", f"{folder}/Sleep.java"])
        measure(["go", "build", "-o", f"{folder}/sleep", f"{folder}/sleep.go"])
        sleepers = {
            "a shell": (3600, 0.5, ["sh", "-c", "sleep $0"]),
            "Python": (3600, 0.5, [sys.executable, "-c", "import sys, time; time.sleep(int(sys.argv[1]))"]),
            "Go": (3600, 0.5, [f"{folder}/sleep"]),
            "Node": (3600, 0.5, ["node", "-e", "setTimeout(() => {}, process.argv[1] * 1000)"]),
            "a JVM": (60, 3, ["java", "-cp", folder, "Sleep"]),
        }
        for name, (seconds, target, command) in sleepers.items():
            runs = fastest({str(n): [*WARP, "--skip-idle", *command, str(n)] for n in (0, seconds)}, 3)
            show(f"{seconds} s of sleep in {name}", runs[str(seconds)].seconds - runs["0"].seconds, "s", target)


def memory() -> None:
    for what, count in (("processes", 50_000), ("waits", 10_000_000)):
        few, many = (int(measure([*RATE, build("read_cost.c"), what, str(n)]).output) for n in (count // 100, count))
        show(f"the tracer's memory after {count:,} {what} / after 1%", many / few, "x", 1.1)


if __name__ == "__main__":
    print(__doc__.partition(" Name")[0])
    for part in (reads, start, servers, changes, skipping, memory):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
