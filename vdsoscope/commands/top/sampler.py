"""Start the native sampler, and read its batches. native/protocol/sampler.h has the conversation."""

import array
import contextlib
import ctypes
import math
import operator
import struct
import subprocess
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from vdsoscope.commands.top import limits
from vdsoscope.commands.top.cpus import Cpus
from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import cannot_run, describe_exit, helper
from vdsoscope.host.process import read_text
from vdsoscope.values import decode_name

if TYPE_CHECKING:
    from vdsoscope._native import sampler_protocol

_USUAL_HZ = 997  # a prime, so as not to march in step with the tick or with a program's timer
_LOWEST_HZ = 47
_MOST_SAMPLES_A_SECOND = 16_000  # over all CPUs: this bounds top's own cost

Message = TypeVar("Message", bound=ctypes.Structure)


class Update(NamedTuple):
    """What the sampler has seen of one process since the last batch."""

    serial: int
    pid: int
    command: str | None
    samples: int
    unplaced: int
    refusal: int
    has_ended: bool
    spots: Mapping[bytes, int]  # how often each struct spot occurred
    has_moved_vdso: bool = False
    title: str | None = None


def sample_rate(cpu_count: int) -> int:
    """Well under the kernel's limit, at which it throttles."""
    limit = int(read_text("/proc/sys/kernel/perf_event_max_sample_rate") or 2 * _USUAL_HZ)
    affordable = max(_MOST_SAMPLES_A_SECOND // cpu_count, _LOWEST_HZ)
    fastest_timer = int(1 / time.clock_getres(time.CLOCK_MONOTONIC))  # the tick, without high-resolution timers
    rate = min(_USUAL_HZ, affordable, limit // 2, fastest_timer)
    return max(rate - 1 + rate % 2, 1)  # odd, for the reason that the usual one is prime


def _title_in(command_line: bytes) -> str | None:
    """A program that rewrites its arguments, as PostgreSQL and nginx do, pads them with NULs or blanks."""
    return decode_name(command_line.replace(b"\0", b" ").rstrip(b" ")) or None


class Sampler:
    def __init__(self, pids: Sequence[int], chooses_all: bool, duration: float | None) -> None:
        """It counts nothing until `begin`."""
        program = helper("sampler")
        from vdsoscope._native.sampler_protocol import Failure, Greeting, Settings

        self._cpus = Cpus()
        cpus = self._cpus.wanted
        self.hz = sample_rate(len(cpus))
        try:
            self._child = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise cannot_run("sampler", error) from None
        try:
            settings = Settings(period_ns=10**9 // self.hz, cpu_count=len(cpus), pid_count=len(pids))
            settings.chooses_all = chooses_all
            settings.duration_ns = math.ceil((duration or 0) * 1e9)
            self._send(bytes(settings) + array.array("I", [*cpus, *pids]).tobytes())
            greeting = self._receive(Greeting)
            if greeting.failure == Failure.EVENT:
                raise limits.no_events(greeting.error)
            if greeting.failure == Failure.RING:
                raise limits.no_rings(greeting.error)
            self._sampled_cpus = set(array.array("I", self._read(greeting.cpu_count * ctypes.sizeof(ctypes.c_uint32))))
        except BaseException:
            self.close()
            raise
        self.pid = self._child.pid
        self.sees_machine = greeting.sees_machine
        self.sees_kernel = greeting.sees_kernel

    def choose(self, pids: Collection[int]) -> int:
        """Sample these too. Returns how many of them were not being sampled already."""
        from vdsoscope._native.sampler_protocol import Request, RequestKind

        self._send(bytes(Request(kind=RequestKind.CHOOSE, pid_count=len(pids))) + array.array("I", pids).tobytes())
        return self._receive_number()

    def begin(self) -> int:
        """Returns an errno if none of the chosen processes can be sampled, or else 0."""
        from vdsoscope._native.sampler_protocol import Request, RequestKind

        self._send(bytes(Request(kind=RequestKind.BEGIN)))
        return self._receive_number()

    def unsampled_cpus(self) -> set[int]:
        return self._cpus.not_among(self._sampled_cpus)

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

    def _receive_number(self) -> int:
        return ctypes.c_uint32.from_buffer_copy(self._read(ctypes.sizeof(ctypes.c_uint32))).value

    def _receive_spots(self, count: int, size: int) -> Mapping[bytes, int]:
        return Counter(map(operator.itemgetter(0), struct.iter_unpack(f"{size}s", self._read(count * size))))

    def next_batch(self) -> "tuple[sampler_protocol.Batch, list[Update]]":
        from vdsoscope._native.sampler_protocol import Batch, ProcessUpdate, Request, RequestKind, Spot

        spot_size = ctypes.sizeof(Spot)
        self._send(bytes(Request(kind=RequestKind.BATCH)))
        batch, updates = self._receive(Batch), []
        for _ in range(batch.process_count):
            raw = self._receive(ProcessUpdate)
            title = _title_in(self._read(raw.title_size)) if raw.title_size else None
            spots = self._receive_spots(raw.spot_count, spot_size) if raw.spot_count else {}
            command = decode_name(bytes(raw.name).rstrip(b"\0")) or None
            counts = raw.samples, raw.unplaced, raw.refusal, raw.has_ended
            updates.append(Update(raw.serial, raw.pid, command, *counts, spots, raw.has_moved_vdso, title))
        return batch, updates
