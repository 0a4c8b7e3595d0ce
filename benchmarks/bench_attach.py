"""The longest pause that a process of many idle threads sees at an attach and at a detach, beside strace and gdb."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import VDSOSCOPE, show
from fixtures.subjects import build

TARGETS = {1_000: None, 4_000: 0.3, 10_000: 1.0}  # seconds, by threads
ROUNDS = 3
SETTLING_SECONDS = 0.3


class Tracer(NamedTuple):
    command: list[str]  # the pid follows
    sign_of_attach: str  # in what it prints
    most_threads: int  # past which it takes minutes


TRACERS = {
    "trace -c": Tracer([*VDSOSCOPE, "trace", "-c", "-o", os.devnull, "-p"], "attached to", 10_000),
    "strace -f": Tracer(["strace", "-f", "-c", "-o", os.devnull, "-p"], "attached", 10_000),
    # Ctrl-C ends its `continue`, and with that its commands.
    "gdb": Tracer(["gdb", "-nx", "-batch", "-ex", "echo resuming\\n", "-ex", "continue", "-p"], "resuming", 1_000),
}


class Crowd:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self.pid = process.pid

    def _line(self) -> str:
        assert self._process.stdout
        return str(self._process.stdout.readline())

    def has_started(self) -> bool:
        return self._line() == "ready\n"

    def longest_pause(self) -> float:
        """Since it was last asked, in seconds. Threads may still be waking, so it is given time for that."""
        time.sleep(SETTLING_SECONDS)
        print(file=self._process.stdin, flush=True)
        return int(self._line()) / 1e9

    def vdso(self) -> bytes:
        maps = Path(f"/proc/{self.pid}/maps").read_text().splitlines()
        start, end = (int(each, 16) for each in next(m for m in maps if m.endswith("[vdso]")).split()[0].split("-"))
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            memory.seek(start)
            return memory.read(end - start)


@contextlib.contextmanager
def crowd_of(threads: int) -> Iterator[Crowd]:
    command = [build("crowd.c"), str(threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Crowd(process)
        finally:
            process.kill()


def pauses(tracer: Tracer, crowd: Crowd, must_hook: bool) -> tuple[float, float]:
    """At the attach, and at the detach."""
    untraced = crowd.vdso()
    crowd.longest_pause()
    command = [*tracer.command, str(crowd.pid)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
        assert child.stdout
        said = ""
        while tracer.sign_of_attach not in said:
            if not (line := child.stdout.readline()):
                raise SystemExit(f"{' '.join(command)} did not attach:\n{said}")
            said += line
        at_attach = crowd.longest_pause()
        is_hooked = crowd.vdso() != untraced
        child.send_signal(signal.SIGINT)
        child.stdout.read()
    if must_hook and not is_hooked:
        raise SystemExit(f"{' '.join(command)} hooked nothing, so its pause of {at_attach:.2f} s does not count")
    return at_attach, crowd.longest_pause()


def compare(threads: int, target: float | None) -> None:
    tracers = {name: tracer for name, tracer in TRACERS.items() if threads <= tracer.most_threads}
    for name in [name for name, tracer in tracers.items() if not shutil.which(tracer.command[0])]:
        print(f"  {name}: skipped, {tracers.pop(name).command[0]} is not installed")
    found: dict[str, list[tuple[float, float]]] = {name: [] for name in tracers}
    with crowd_of(threads) as crowd:
        if not crowd.has_started():
            print(f"  {threads:,} threads: skipped, the limits here do not allow them")
            return
        for _ in range(ROUNDS):
            for name, tracer in tracers.items():
                found[name].append(pauses(tracer, crowd, must_hook=name == "trace -c"))
    for index, moment in enumerate(("attach", "detach")):
        least = {name: min(pair[index] for pair in pairs) for name, pairs in found.items()}
        ours = least.pop("trace -c")
        show(f"{moment}, {threads:,} threads", ours, "s", target)
        for name, theirs in least.items():
            show(f"  that / {name} ({theirs:.3f} s)", ours / theirs, "x")


if __name__ == "__main__":
    print(__doc__)
    for count, limit in TARGETS.items():
        compare(count, limit)
