"""Have the probe copy pages of kernel data. native/probe/sample.c is the other end."""

import mmap
import struct
import subprocess
from typing import NamedTuple, Self

from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import describe_exit, start_probe
from vdsoscope.image.vdso import Vdso

_REPLY = struct.Struct("=xQQQ4q4096s")
_COARSE = 6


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
        assert self.child.stdin and self.child.stdout
        self.child.stdin.write(struct.pack("=3q", page, self.function, clock))
        self.child.stdin.flush()
        if len(raw := self.child.stdout.read(_REPLY.size)) < _REPLY.size:
            cause = describe_exit(self.child.wait())
            raise UnavailableError(f"reading the data page ended in {cause}", "Try outside any sandbox or emulator.")
        readable, steady, counter, before, before_ns, after, after_ns, content = _REPLY.unpack(raw)
        if not readable:
            return None
        return Sample(content, bool(steady), before * 10**9 + before_ns, counter, after * 10**9 + after_ns)
