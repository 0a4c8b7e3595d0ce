"""What a benchmark comes to."""

from dataclasses import dataclass

from vdsoscope.commands.bench.aftermath import Aftermath
from vdsoscope.host.mitigations import Mitigation


@dataclass(frozen=True)
class Cost:
    """What one call costs by one mechanism. Where it cannot run, the figures are None and `reason` says why."""

    mechanism: str
    call: str
    abi: str
    batch: int
    ns: float | None  # an operation, in the fastest round
    spread: float | None
    cycles: float | None
    reason: str | None
    ratio: float | None = None  # to the same call through the native vDSO, or else to gettimeofday there
    overhead_ns: float | None = None  # over the plain syscall


@dataclass(frozen=True)
class BenchmarkMachine:
    """The hardware and the settings under which a benchmark ran."""

    cpu: str | None
    kernel: str
    clocksource: str | None
    hypervisor: str | None
    pti: bool | None
    vsyscall: str
    boot_arguments: str  # those that bear on these costs


@dataclass(frozen=True)
class SettingChange:
    """A setting or a fact of the machine that differs from that of the saved run."""

    name: str
    saved: str | None
    now: str | None


@dataclass(frozen=True)
class CostChange:
    """One row of a benchmark beside the same row of the saved run."""

    mechanism: str
    call: str
    abi: str
    batch: int
    saved_ns: float | None
    ns: float | None
    ratio: float | None  # now to then


@dataclass(frozen=True)
class BenchmarkComparison:
    """A benchmark beside a saved one: the settings that differ, and every row."""

    settings: tuple[SettingChange, ...]
    results: tuple[CostChange, ...]


@dataclass(frozen=True)
class Benchmark:
    """One run of `bench`: a cost for each row, and the machine on which it was measured."""

    results: tuple[Cost, ...]
    mitigations: tuple[Mitigation, ...]
    machine: BenchmarkMachine
    pinned_to: int
    rounds: int
    noisy: bool
    indirect: tuple[Aftermath, ...] | None
    comparison: BenchmarkComparison | None = None  # with the saved run, if one was given
    mitigations_known: bool = True  # false where a sandbox hides what the kernel says of them
