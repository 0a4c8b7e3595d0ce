"""How long measuring the costs of calls takes, and the share of CPU that they come to, beside perf's samples."""

import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence

import vdsoscope
from benchmarks.harness import rounds, show
from fixtures.subjects import build
from vdsoscope.render.trace.costs import Shares

MEASURING_MS = 50
DISAGREEMENT_PERCENT = 25
ROUNDS = 3
# The steps of work before each clock read, and the number of reads: half a second or so.
LOADS = {"seldom": (280, 750_000), "often": (28, 5_000_000), "always": (0, 10_000_000)}
IN_PYTHON = "import time\nfor _ in range(3_000_000): time.monotonic()"

# In a new interpreter that has found its tracer. The import of pyelftools is left out, since bench_startup shows it.
_MEASURING = """
import time, vdsoscope.image.vdso
from vdsoscope.host.helpers import NATIVE_ABI, helper
helper("tracer")
start = time.perf_counter()
from vdsoscope.commands.trace.costs import Call, Costs
calls = [Call("vdso", NATIVE_ABI, "clock_gettime", clock) for clock in (1, 2, 6)]
costs = Costs()
costs.{}
print(1000 * (time.perf_counter() - start))
assert all(costs.estimate(call, 1, 0).cost_ns for call in calls)
"""


def measuring() -> None:
    methods = {"the rows of three clocks": "measure(calls)", "every call, for --interval": "measure_common()"}
    commands = {name: [sys.executable, "-c", _MEASURING.format(method)] for name, method in methods.items()}
    for name, runs in rounds(commands, 9).items():
        show(f"measuring {name}", min(float(run.output) for run in runs), "ms", MEASURING_MS)


def estimated_share(command: Sequence[str], by: str | None = None, stacks: bool = False) -> float:
    report = vdsoscope.trace(command, by=by, stacks=stacks, stdout=subprocess.DEVNULL)
    return Shares(report).now(sum(row.cost_ns or 0 for row in report.calls)) or 0


def sampled_share(command: Sequence[str], folder: str) -> float:
    """Of the samples, those in the vDSO and in libc's wrapper. The programs spend next to no time in the kernel."""
    path = f"{folder}/samples"
    record = ["perf", "record", "--no-buildid", "-e", "cpu-clock:u", "-F", "5000", "-o", path, *command]
    subprocess.run(record, capture_output=True, check=True)
    script = subprocess.run(["perf", "script", "-i", path, "-F", "ip,sym,dso"], capture_output=True, check=True)
    samples = script.stdout.splitlines()
    return sum(b"[vdso]" in line or (b"clock_gettime" in line and b"/libc" in line) for line in samples) / len(samples)


def shares(name: str, command: Sequence[str], folder: str) -> None:
    pairs = [(estimated_share(command), sampled_share(command, folder)) for _ in range(ROUNDS)]
    # Noise can move a share either way, so the median counts.
    ours, theirs = (sorted(each)[ROUNDS // 2] for each in zip(*pairs, strict=True))
    show(
        f"{name}: {ours:.1%} beside perf's {theirs:.1%}, off by",
        abs(ours / theirs - 1) * 100,
        "%",
        DISAGREEMENT_PERCENT,
    )
    for mode, stacks in (("by caller", False), ("with stacks", True)):
        share = statistics.median(estimated_share(command, "caller", stacks) for _ in range(ROUNDS))
        show(f"  {mode}: {share:.1%} beside -c's, off by", abs(share / ours - 1) * 100, "%", DISAGREEMENT_PERCENT)


def can_sample() -> bool:
    probe = ["perf", "stat", "-e", "cpu-clock:u", "true"]
    return bool(shutil.which("perf")) and subprocess.run(probe, capture_output=True).returncode == 0


def agreement() -> None:
    if not can_sample():
        print("  shares: skipped, perf is not installed or may not sample here")
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, load in LOADS.items():
            shares(f"C, {name}", [build("working.c"), *map(str, load)], folder)
        shares("Python", [sys.executable, "-c", IN_PYTHON], folder)


if __name__ == "__main__":
    print(__doc__)
    measuring()
    agreement()
