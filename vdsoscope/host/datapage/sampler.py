"""Have the probe copy pages of kernel data. native/probe/sample.c is the other end."""

import ctypes
import mmap
import subprocess
from typing import NamedTuple, Self

from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import describe_exit, nanoseconds, start_probe
from vdsoscope.image.vdso import Vdso

_COARSE = 6
_TRIAL_SIZE = 1  # the probe first tries to write one byte of the page


class Sample(NamedTuple):
    page: bytes
    steady: bool  # the page was the same before and after the three readings
    before: int
    counter: int
    after: int


class Sampler:
    def __init__(self, vdso: Vdso) -> None:
        self.vdso = vdso
        self.function = vdso.function("clock_gettime").address - vdso.base
        self.child = start_probe(vdso.abi, "sample", stdin=subprocess.PIPE)
        every = (at for region in vdso.regions for at in range(region.start, region.end, mmap.PAGESIZE))
        self.pages = {at: sample.page for at in every if (sample := self.sample(at))}  # the readable ones

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.communicate()

    def sample(self, page: int, clock: int = _COARSE) -> Sample | None:
        """`page` is an offset from the vDSO. None if it cannot be read."""
        from vdsoscope._native.probe_protocol import SAMPLE_SIZE, SampleReply, SampleRequest

        assert self.child.stdin and self.child.stdout
        self.child.stdin.write(bytes(SampleRequest(page=page, function=self.function, clock=clock)))
        self.child.stdin.flush()
        size = _TRIAL_SIZE + ctypes.sizeof(SampleReply) + SAMPLE_SIZE
        if len(raw := self.child.stdout.read(size)) < size:
            cause = describe_exit(self.child.wait())
            raise UnavailableError(f"reading the data page ended in {cause}", "Try outside any sandbox or emulator.")
        reply = SampleReply.from_buffer_copy(raw, _TRIAL_SIZE)
        if not reply.readable:
            return None
        content = raw[-SAMPLE_SIZE:]
        return Sample(content, bool(reply.steady), nanoseconds(reply.before), reply.counter, nanoseconds(reply.after))
