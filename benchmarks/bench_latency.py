"""What a one-second attach does to a web service under wrk, while other work keeps every CPU busy.

Name some services as arguments to measure only those.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import VDSOSCOPE, show
from fixtures.subjects import PROGRAMS, build

ROUNDS = int(os.environ.get("ROUNDS", "5"))
SECONDS = 1
WARM_UP_SECONDS = 4
WEB = PROGRAMS / "web"
MODES = {"-c": ["-c", "--json"], "--by caller": ["--by", "caller", "--json"], "the page": ["--format", "html"]}
LEAST_THROUGHPUT = {"--by caller": 0.9, "the page": 0.8}
LEAST_ATTRIBUTED = {"--by caller": 95, "the page": 90}
MOST_ADDED_MS = 20
UNTRACED = "untraced"
_MILLISECONDS = {"us": 1e-3, "ms": 1, "s": 1e3}


class Round(NamedTuple):
    requests_per_second: float  # while attached
    longest_ms: float  # by wrk, from before vdsoscope starts until after the detach
    attributed: float = 0  # percent


def command_of(name: str, port: int, folder: Path) -> list[str]:
    if name == "nginx":
        (folder / "nginx.conf").write_text((WEB / "nginx.conf").read_text().replace("PORT", str(port)))
        return ["nginx", "-e", "stderr", "-p", str(folder), "-c", "nginx.conf"]
    if name == "go":
        return [build("web/server.go"), str(port)]
    programs = {
        "python": [sys.executable, WEB / "server.py"],
        "node": ["node", "--perf-basic-prof", "--interpreted-frames-native-stack", WEB / "server.js"],
        "java": ["java", "-XX:+PreserveFramePointer", WEB / "Server.java"],
    }
    return [*map(str, programs[name]), str(port)]


@contextlib.contextmanager
def running(command: Sequence[str], folder: Path | None = None) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.terminate()


def wait_for_port(port: int) -> None:
    for _ in range(600):
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise SystemExit("the service did not start")


def requests_so_far(wrk: int) -> int:
    """wrk makes one write for each request."""
    return int(Path(f"/proc/{wrk}/io").read_text().partition("syscw:")[2].split()[0])


def rate_for_a_second(wrk: int) -> float:
    before, start = requests_so_far(wrk), time.perf_counter()
    time.sleep(SECONDS)
    return (requests_so_far(wrk) - before) / (time.perf_counter() - start)


def longest_ms(wrk: "subprocess.Popen[str]") -> float:
    wrk.send_signal(signal.SIGINT)
    report = wrk.communicate()[0]
    found = re.search(r"Latency +\S+ +\S+ +([\d.]+)(\w+)", report)
    if not found or "Socket errors" in report:
        raise SystemExit(f"wrk has failed:\n{report}")
    return float(found[1]) * _MILLISECONDS[found[2]]


def share_attributed(mode: str, output: Path) -> float:
    text = output.read_text()
    if mode == "the page":
        found = re.search(r"([\d,]+) of the ([\d,]+) calls? (?:is|are) unattributed", text)
        unattributed, total = (int(number.replace(",", "")) for number in found.groups()) if found else (0, 1)
    else:
        count = json.loads(text)
        total, unattributed = count["total"], count["unattributed"]
    return 100 * (1 - float(unattributed / total))


def one_round(mode: str, pid: int, port: int, output: Path) -> Round:
    with running(["wrk", "-t1", "-c8", "-d1m", f"http://127.0.0.1:{port}/"]) as wrk:
        time.sleep(0.2)
        if mode == UNTRACED:
            return Round(rate_for_a_second(wrk.pid), longest_ms(wrk))
        options = [*MODES[mode], "-o", str(output), "--duration", str(SECONDS), "--tree", "-p", str(pid)]
        with subprocess.Popen([*VDSOSCOPE, "trace", *options], stderr=subprocess.PIPE, text=True) as tracer:
            if not tracer.stderr or "attached to" not in tracer.stderr.readline():
                raise SystemExit("vdsoscope did not attach")
            rate = rate_for_a_second(wrk.pid)
            while "TracerPid:\t0\n" not in Path(f"/proc/{pid}/status").read_text():
                time.sleep(0.01)
            time.sleep(0.1)
            longest = longest_ms(wrk)
            tracer.communicate()
    return Round(rate, longest, share_attributed(mode, output))


def show_rounds(name: str, rounds: dict[str, list[Round]]) -> None:
    """Medians, since the other work makes some rounds quicker as well as slower."""
    typical = {mode: Round(*map(statistics.median, zip(*each, strict=True))) for mode, each in rounds.items()}
    untraced = typical.pop(UNTRACED)
    show(f"{name}, untraced", untraced.requests_per_second, "/s")
    show("  longest request", untraced.longest_ms, "ms")
    for mode, found in typical.items():
        share = found.requests_per_second / untraced.requests_per_second
        show(f"  {mode}: throughput / untraced", share, "x", least=LEAST_THROUGHPUT.get(mode))
        if mode == "-c":
            show("    longest request", found.longest_ms, "ms")
        else:
            added_ms = found.longest_ms - typical["-c"].longest_ms
            show("    longest request, less that under -c", added_ms, "ms", MOST_ADDED_MS)
            show("    calls attributed", found.attributed, "%", least=LEAST_ATTRIBUTED[mode])


def measure(name: str, folder: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    rounds: dict[str, list[Round]] = {mode: [] for mode in (UNTRACED, *MODES)}
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(running(command_of(name, port, folder), folder))
        stack.callback(Path(f"/tmp/perf-{service.pid}.map").unlink, missing_ok=True)
        wait_for_port(port)
        subprocess.run(["wrk", "-t1", f"-d{WARM_UP_SECONDS}", f"http://127.0.0.1:{port}/"], capture_output=True)
        for _ in os.sched_getaffinity(0):
            stack.enter_context(running(["sh", "-c", "while :; do :; done"]))
        for _ in range(ROUNDS):
            for mode, found in rounds.items():
                found.append(one_round(mode, service.pid, port, folder / "report"))
    show_rounds(name, rounds)


if __name__ == "__main__":
    print(__doc__.splitlines()[0])
    for each in sys.argv[1:] or ["python", "node", "java", "go", "nginx"]:
        if missing := [tool for tool in ("wrk", each) if tool != "python" and not shutil.which(tool)]:
            print(f"  {each}: skipped, {missing[0]} is not installed")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            measure(each, Path(scratch))
