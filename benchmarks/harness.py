"""Time commands side by side. Rounds are interleaved and the fastest counts, since noise only ever adds."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

VDSOSCOPE = [os.path.join(os.path.dirname(sys.executable), "vdsoscope")]


class Run(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory of the largest process
    output: str


def measure(command: Sequence[str]) -> Run:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as child:
        output = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed (wait status {status})")
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1024, output)


def rounds(commands: Mapping[str, Sequence[str]], count: int) -> dict[str, list[Run]]:
    present = {name: command for name, command in commands.items() if shutil.which(command[0])}
    for name in commands.keys() - present.keys():
        print(f"  {name}: skipped, {commands[name][0]} is not installed")
    runs: dict[str, list[Run]] = {name: [] for name in present}
    for _ in range(count):
        for name, command in present.items():
            runs[name].append(measure(command))
    return runs


def fastest(commands: Mapping[str, Sequence[str]], count: int) -> dict[str, Run]:
    return {name: min(runs) for name, runs in rounds(commands, count).items()}


def show(what: str, value: float, unit: str, limit: float | None = None, *, least: float | None = None) -> None:
    verdict = ""
    if limit is not None:
        verdict = f"  target {limit:g}: {'met' if value <= limit else 'MISSED'}"
    elif least is not None:
        verdict = f"  target at least {least:g}: {'met' if value >= least else 'MISSED'}"
    print(f"  {what:<56}{value:9.2f} {unit:<3}{verdict}", flush=True)
