"""What it costs to charge each call to its Python function, beside cProfile."""

import glob
import sys

from benchmarks.bench_trace import COUNT, TRACE, costs
from benchmarks.harness import show

# It prints the nanoseconds a turn of its fastest round, which leaves out the first answers' wait.
LOOP = """
import sys, time
def loop(turns):
    for _ in range(turns):
        time.monotonic()
def timed(turns=100_000):
    start = time.perf_counter_ns()
    loop(turns)
    return (time.perf_counter_ns() - start) / turns
if sys.argv[1:]:
    import cProfile
    cProfile.Profile().enable()
print(min(timed() for _ in range(10)))
"""
TARGET = 3


def compare(python: str, name: str) -> None:
    loop = [python, "-c", LOOP]
    found = costs(
        {
            "untraced": loop,
            "--by caller": [*COUNT, "--by", "caller", *loop],
            "--format folded": [*TRACE, "--format", "folded", *loop],
            "cProfile": [*loop, "profiled"],
        }
    )
    show(f"{name}: a turn of a time.monotonic() loop", untraced := found.pop("untraced"), "ns")
    for way, cost in found.items():
        show(f"{way} / untraced", cost / untraced, "x", TARGET if way == "--by caller" else None)


if __name__ == "__main__":
    print(__doc__)
    compare(sys.executable, f"this Python {sys.version_info.major}.{sys.version_info.minor}")
    for each in ["/usr/bin/python3", *sorted(glob.glob(".cache/conda/python-3.*/bin/python"))]:
        if glob.glob(each):
            compare(each, each.removeprefix(".cache/conda/").removesuffix("/bin/python"))
