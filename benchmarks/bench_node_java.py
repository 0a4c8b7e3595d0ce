"""Callers in Node and Java: how many calls go to the right function, and what a call then costs."""

import contextlib
import json
import math
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import VDSOSCOPE, show
from fixtures.subjects import PROGRAMS

ROUNDS = 100_000
CALLS_A_ROUND = 20  # that hotMetrics makes
BATCHES = 5
NODE_NAMES = ("--perf-basic-prof", "--interpreted-frames-native-stack")
NODE_APART = ("--no-turbo-inlining", "--no-maglev-inlining")
JAVA_NAMES = ("-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "-XX:+PreserveFramePointer")


def fastest_batch(tracer: Sequence[str], command: Sequence[str]) -> float:
    """After the subject's own first batch, in which the hook asks its questions."""
    noting_pid = ["sh", "-c", 'echo $$; exec "$@"', "sh"]
    whole = [*tracer, *noting_pid, *command, str(ROUNDS), "wait"]
    with subprocess.Popen(whole, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout
        pid, fastest = int(child.stdout.readline()), math.inf
        child.stdout.readline()
        for _ in range(BATCHES):
            start = time.perf_counter()
            print(file=child.stdin, flush=True)
            child.stdout.readline()
            fastest = min(fastest, time.perf_counter() - start)
        child.communicate()
    Path(f"/tmp/perf-{pid}.map").unlink(missing_ok=True)
    return fastest


def compare(name: str, command: Sequence[str], first_batches: int) -> None:
    untraced = fastest_batch([], command)
    traced = fastest_batch([*VDSOSCOPE, "trace", "--by", "caller", "--json", "-o", "report", "--"], command)
    rows = json.loads(Path("report").read_text())["calls"]
    # Its own reads are one row. A garbage collection that it sets off reads other clocks, which are charged to it too.
    named = max((row["count"] for row in rows if (row["caller"]["symbol"] or "").endswith("hotMetrics")), default=0)
    made = (first_batches + BATCHES) * ROUNDS * CALLS_A_ROUND
    show(f"{name}: of hotMetrics's calls, charged to it", 100 * named / made, "%")
    show(f"{name}: --by caller against untraced", traced / untraced, "x")


def main() -> None:
    print(__doc__)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if shutil.which("node"):
            script = str(PROGRAMS / "clock_users.js")
            compare("node, no inlining", ["node", *NODE_NAMES, *NODE_APART, script], 1)
            compare("node", ["node", *NODE_NAMES, script], 1)
        else:
            print("  node: skipped, it is not installed")
        if shutil.which("javac"):
            subprocess.run(["javac", "-d", ".", PROGRAMS / "ClockUsers.java"], check=True)
            compare("java, no inlining", ["java", *JAVA_NAMES, "-XX:-Inline", "ClockUsers"], 2)
            compare("java", ["java", *JAVA_NAMES, "ClockUsers"], 2)
        else:
            print("  java: skipped, javac is not installed")


if __name__ == "__main__":
    main()
