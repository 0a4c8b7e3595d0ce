"""Start the native sampler, and read its batches. native/protocol/sampler.h has the conversation."""

import array
import contextlib
import ctypes
import math
import os
import struct
import subprocess
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from vdsoscope.commands.top import limits
from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import describe_exit, helper
from vdsoscope.host.process import read_text
from vdsoscope.values import decode_name

if TYPE_CHECKING:
    from vdsoscope._native import sampler_protocol

_USUAL_HZ = 997  # a prime, so as not to march in step with the tick or with a program's timer
_LOWEST_HZ = 47
_MOST_SAMPLES_A_SECOND = 16_000  # over all CPUs: this bounds top's own cost

Message = TypeVar("Message", bound=ctypes.Structure)


class News(NamedTuple):
    """Of one process, since the last batch."""

    serial: int
    pid: int
    command: str | None
    samples: int
    unplaced: int
    refusal: int
    has_ended: bool
    spots: Counter[tuple[bytes]]


def online_cpus() -> list[int]:
    spans = [span.split("-") for span in (read_text("/sys/devices/system/cpu/online") or "").split(",") if span]
    listed = [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]
    return listed or list(range(os.cpu_count() or 1))


def sample_rate(cpu_count: int) -> int:
    """Well under the kernel's limit, at which it throttles."""
    limit = int(read_text("/proc/sys/kernel/perf_event_max_sample_rate") or 2 * _USUAL_HZ)
    affordable = max(_MOST_SAMPLES_A_SECOND // cpu_count, _LOWEST_HZ)
    rate = min(_USUAL_HZ, affordable, limit // 2)
    return max(rate - 1 + rate % 2, 1)  # odd, for the reason that the usual one is prime


class Sampler:
    def __init__(self, pids: Sequence[int], duration: float | None) -> None:
        program = helper("sampler")
        from vdsoscope._native.sampler_protocol import Failure, Greeting, Settings

        cpus = online_cpus()
        self.hz = sample_rate(len(cpus))
        try:
            self._child = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise UnavailableError(
                f"cannot run the helper sampler: {error.strerror}",
                "Install vdsoscope on a file system that is not mounted noexec, and check the process limit.",
            ) from None
        try:
            settings = Settings(period_ns=10**9 // self.hz, cpu_count=len(cpus), pid_count=len(pids))
            settings.duration_ns = math.ceil((duration or 0) * 1e9)
            self._send(bytes(settings) + array.array("I", [*cpus, *pids]).tobytes())
            greeting = self._receive(Greeting)
            if greeting.failure == Failure.EVENT:
                raise limits.no_events(greeting.error)
            if greeting.failure == Failure.RING:
                raise limits.no_rings(greeting.error)
            if greeting.failure == Failure.PROCESSES:
                raise limits.no_processes(pids, greeting.error)
        except BaseException:
            self.close()
            raise
        self.pid = self._child.pid
        self.sees_machine = greeting.sees_machine
        self.sees_kernel = greeting.sees_kernel

    def close(self) -> None:
        # It holds nothing that needs putting back, and a fork of ours may be keeping its stdin open.
        self._child.kill()
        with contextlib.suppress(BrokenPipeError), self._child:
            pass

    def _ended(self) -> UnavailableError:
        return UnavailableError(
            f"the sampler has ended: {describe_exit(self._child.wait())}",
            "Something killed it, or memory ran out. Run top again.",
        )

    def _send(self, message: bytes) -> None:
        assert self._child.stdin
        if self._child.poll() is not None:  # on the command line, SIGPIPE would end us without a word
            raise self._ended()
        try:
            self._child.stdin.write(message)
            self._child.stdin.flush()
        except BrokenPipeError:
            raise self._ended() from None

    def _read(self, size: int) -> bytes:
        assert self._child.stdout
        data = self._child.stdout.read(size)
        if len(data) < size:
            raise self._ended()
        return data

    def _receive(self, kind: type[Message]) -> Message:
        return kind.from_buffer_copy(self._read(ctypes.sizeof(kind)))

    def next_batch(self) -> "tuple[sampler_protocol.Batch, list[News]]":
        from vdsoscope._native.sampler_protocol import Batch, ProcessNews, Spot

        spot = struct.Struct(f"{ctypes.sizeof(Spot)}s")
        self._send(b"\n")
        batch, all_news = self._receive(Batch), []
        for _ in range(batch.process_count):
            raw = self._receive(ProcessNews)
            spots = Counter(spot.iter_unpack(self._read(raw.spot_count * spot.size)))
            command = decode_name(bytes(raw.name).rstrip(b"\0")) or None
            all_news.append(
                News(raw.serial, raw.pid, command, raw.samples, raw.unplaced, raw.refusal, raw.has_ended, spots)
            )
        return batch, all_news
