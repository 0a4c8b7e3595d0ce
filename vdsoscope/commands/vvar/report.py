"""Read the data page, once or again and again."""

from collections.abc import Iterator

from vdsoscope.host.datapage.decode import Vvar, find_reader, generator_offset
from vdsoscope.host.datapage.sampler import Sampler
from vdsoscope.host.live import machine_vdso


def readings() -> Iterator[Vvar]:
    """A fresh reading each time that one is asked for."""
    vdso = machine_vdso()
    generator_at = generator_offset(vdso)
    with Sampler(vdso) as sampler:
        reader = find_reader(sampler)
        while True:
            if found := reader and reader.read(generator_at):
                yield found
            else:
                sample = sampler.sample(min(sampler.pages))
                yield Vvar(None, False, raw=sample.page if sample else None)


def vvar() -> Vvar:
    """What the kernel publishes for the vDSO, validated by recomputing each clock from it."""
    for reading in readings():
        return reading
    raise AssertionError
