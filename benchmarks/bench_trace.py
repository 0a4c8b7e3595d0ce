"""What tracing costs, beside uftrace and ltrace."""

import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence

from benchmarks.harness import VDSOSCOPE, fastest, rounds, show
from fixtures.subjects import build

TRACE = [*VDSOSCOPE, "trace"]
COUNT = [*TRACE, "-c"]
# Times the untraced call, by threads.
TARGETS = {"1": {"-c": 1.10, "--by caller": 2}, "2": {"-c": 1.15, "--by caller": 1.6}}
# On a virtual CPU whose core is shared, only a few rounds have it to themselves.
ROUNDS_PER_CALL = 40


def costs(commands: Mapping[str, Sequence[str]], count: int = 5) -> dict[str, float]:
    """Nanoseconds an operation, as the program itself measures them."""
    return {name: min(float(run.output) for run in runs) for name, runs in rounds(commands, count).items()}


def per_call(timed: str, folder: str) -> None:
    for threads, targets in TARGETS.items():
        loop = [timed, "clock", "1000000", threads]
        commands = {"untraced": loop, "-c": [*COUNT, *loop], "--by caller": [*COUNT, "--by", "caller", *loop]}
        found = costs(commands, ROUNDS_PER_CALL)
        uftrace = ["uftrace", "record", "--force", "-d", f"{folder}/uftrace"]
        peers = {"uftrace": [*uftrace, timed, "clock", "500000", threads]}
        if threads == "1":
            peers["ltrace -c"] = ["ltrace", "-c", timed, "clock", "2000"]
        found |= costs(peers)
        show(f"untraced call, {threads} thread(s)", untraced := found.pop("untraced"), "ns")
        for name, cost in found.items():
            show(f"{name} / untraced", cost / untraced, "x", targets.get(name))


def full_log(timed: str, folder: str) -> None:
    loop = f"{timed} clock 2000000"
    peer = f"uftrace record --force -d {folder}/uftrace {loop} && uftrace replay -d {folder}/uftrace >{folder}/replay"
    runs = fastest({"log": [*TRACE, "-o", f"{folder}/log", *loop.split()], "uftrace": ["sh", "-c", peer]}, 3)
    with open(f"{folder}/log") as log:
        show(
            "lines missing from a log of 2 million calls",
            2_000_000 - sum("clock_gettime(" in line for line in log),
            "",
            0,
        )
    show("that log", runs["log"].seconds, "s")
    show("that log / uftrace record and replay", runs["log"].seconds / runs["uftrace"].seconds, "x", 1)


def elsewhere(timed: str) -> None:
    found = costs({"untraced": [timed, "syscall", "3000000"], "-c": [*COUNT, timed, "syscall", "3000000"]})
    show("syscall, -c / untraced", found["-c"] / found["untraced"], "x", 1.05)
    loop = [timed, "syscall", "30000"]
    found = costs({"--all": [*TRACE, "--all", "-o", "/dev/null", *loop], "strace": ["strace", "-fo/dev/null", *loop]})
    show("syscall, --all / strace -f", found["--all"] / found["strace"], "x", 1)
    for kind in ("thread", "exec"):
        found = costs({"untraced": [timed, kind, "500"], "-c": [*COUNT, timed, kind, "500"]}, 3)
        show(
            f"added to each {kind} (untraced {found['untraced'] / 1000:.0f} us)",
            (found["-c"] - found["untraced"]) / 1000,
            "us",
        )
    show("trace -c true", fastest({"": [*COUNT, "true"]}, 5)[""].seconds * 1000, "ms")


def without_vdso(timed: str) -> None:
    hidden = [*COUNT, "--no-vdso", timed, "clock", "30000"]
    found = costs({"syscall": [timed, "raw-clock", "1000000"], "--no-vdso": hidden})
    show("clock_gettime as a syscall, untraced", found["syscall"], "ns")
    show("clock_gettime under --no-vdso", found["--no-vdso"], "ns")
    show("--no-vdso / that syscall", found["--no-vdso"] / found["syscall"], "x")


def peak_megabytes(command: list[str]) -> float:
    """Of vdsoscope's Python process and its native tracer together."""
    peaks: dict[str, int] = {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            try:
                with open(f"/proc/{child.pid}/task/{child.pid}/children") as children:
                    pids = [str(child.pid), *children.read().split()]
                for pid in pids:
                    with open(f"/proc/{pid}/status") as status:
                        peaks.update((pid, int(line.split()[1])) for line in status if line.startswith("VmHWM"))
            except OSError:
                pass
            time.sleep(0.01)
    return sum(peaks.values()) / 1024


if __name__ == "__main__":
    print(__doc__)
    program = build("timed.c")
    with tempfile.TemporaryDirectory() as scratch:
        per_call(program, scratch)
        full_log(program, scratch)
    elsewhere(program)
    without_vdso(program)
    for millions in (2, 20):
        peak = peak_megabytes([*TRACE, "-o", "/dev/null", program, "clock", f"{millions}000000"])
        show(f"memory while logging {millions} million calls", peak, "MB", 150)
