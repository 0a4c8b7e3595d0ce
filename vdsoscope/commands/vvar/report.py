"""Read the data page, once or again and again."""

from collections.abc import Iterator
from dataclasses import replace

from vdsoscope.host.datapage.decode import ClockCheck, Vvar, find_reader, generator_offset
from vdsoscope.host.datapage.sampler import Sampler
from vdsoscope.host.live import machine_vdso
from vdsoscope.host.time_namespace import TimeNamespace, time_namespace_of


def _moved(check: ClockCheck, namespace: TimeNamespace | None) -> ClockCheck:
    offset = 0
    if namespace and check.clock.startswith("CLOCK_MONOTONIC"):
        offset = namespace.monotonic_ns
    elif namespace and check.clock == "CLOCK_BOOTTIME":
        offset = namespace.boottime_ns
    change = offset - check.namespace_offset_ns
    return replace(
        check,
        namespace_offset_ns=offset,
        computed_ns=check.computed_ns + change,
        before_ns=check.before_ns + change,
        after_ns=check.after_ns + change,
    )


def _as_seen_by(pid: int, page: Vvar) -> Vvar:
    """All processes share the clocks' data, and only the namespace's offsets differ."""
    namespace = time_namespace_of(pid)
    clocks = tuple(_moved(check, namespace) for check in page.clocks)
    return replace(page, pid=pid, time_namespace=namespace, clocks=clocks)


def readings(pid: int | None = None) -> Iterator[Vvar]:
    """A fresh reading each time that one is asked for."""
    vdso = machine_vdso()
    generator_at = generator_offset(vdso)
    with Sampler(vdso) as sampler:
        reader = find_reader(sampler)
        while True:
            page = reader and reader.read(generator_at)
            if not page:
                sample = sampler.sample(min(sampler.pages))
                page = Vvar(None, False, raw=sample.page if sample else None)
            yield page if pid is None else _as_seen_by(pid, page)


def vvar(*, pid: int | None = None) -> Vvar:
    """What the kernel publishes for the vDSO, validated by recomputing each clock from it.

    With `pid`, the time namespace is that process's, and the clocks are moved by its offsets.
    """
    for reading in readings(pid):
        return reading
    raise AssertionError
