"""Which CPUs to sample.

The list in sysfs is not enough. Under lxcfs it names other CPUs than those that the container runs on, so the
scheduler is asked too. The sampler leaves out the CPUs that the kernel does not have.
"""

import contextlib
import os
import threading

from vdsoscope.host.process import read_text

_MOST_CPUS = 8192  # the largest CONFIG_NR_CPUS


def _listed_as_online() -> set[int]:
    spans = [span.split("-") for span in (read_text("/sys/devices/system/cpu/online") or "").split(",") if span]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _within_our_cpuset() -> set[int]:
    """A thread asks for every CPU, and the kernel grants those of its cpuset that are online."""
    granted: set[int] = set()

    def ask() -> None:
        with contextlib.suppress(OSError):  # a sandbox may forbid it
            os.sched_setaffinity(0, range(_MOST_CPUS))
        with contextlib.suppress(OSError):
            granted.update(os.sched_getaffinity(0))

    thread = threading.Thread(target=ask)  # so that the caller's own affinity stays as it is
    with contextlib.suppress(RuntimeError):  # no thread can be started, and the processes' affinities must do
        thread.start()
        thread.join()
    return granted


def _allowed_to_processes() -> set[int]:
    """Other processes may be in other cpusets."""
    allowed: set[int] = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            allowed |= os.sched_getaffinity(int(pid))
    return allowed


class Cpus:
    def __init__(self) -> None:
        self._listed_at_first = _listed_as_online()
        self.wanted = sorted(self._listed_at_first | _within_our_cpuset() | _allowed_to_processes())

    def not_among(self, sampled: set[int]) -> set[int]:
        """The CPUs that processes can run on by now, but that are not sampled."""
        return (_within_our_cpuset() | (_listed_as_online() - self._listed_at_first)) - sampled
