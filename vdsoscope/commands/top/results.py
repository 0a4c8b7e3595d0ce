"""What top found."""

from dataclasses import dataclass, field

from vdsoscope.gates import Gap


@dataclass(frozen=True)
class FunctionShare:
    """The part of a process's samples that one vDSO function took, with its fallbacks.

    `function` is None where a sample does not tell. `one_of` then has the exports that share that code, if any do.
    """

    function: str | None
    share: float
    samples: int
    fallback_share: float | None  # the part of `share` that was in the kernel
    one_of: tuple[str, ...]


@dataclass(frozen=True)
class ProcessShare:
    """A process's samples. Shares are of `samples`, from 0 to 1, and None where they could not be seen."""

    pid: int
    command: str | None  # its latest name
    samples: int
    vdso_share: float | None
    fallback_share: float | None
    functions: tuple[FunctionShare, ...]
    hidden_ns: int | None  # an estimate of its CPU time in the vDSO and in the fallbacks that could be seen
    ended: bool
    cpu_share: float | None = None  # `vdso_share` and `fallback_share` together, as trace estimates it too
    title: str | None = None  # its command line as ps shows it. None if it ended before that could be read


@dataclass(frozen=True)
class CommandShare:
    """The sampled processes of one name that have ended, added up. The fields are those of `ProcessShare`."""

    command: str | None  # None for those without a known name, and for the rest once there are too many names
    processes: int
    samples: int
    vdso_share: float | None
    fallback_share: float | None
    functions: tuple[FunctionShare, ...]
    hidden_ns: int | None
    cpu_share: float | None = None


@dataclass(frozen=True)
class NotSampled:
    """A process in scope that has no shares, and why."""

    pid: int
    command: str | None
    reason: str


@dataclass(frozen=True)
class Top:
    """Which processes spent CPU in the vDSO and in its fallbacks, those with the most such time first."""

    scope: str  # "machine", "user", or "pids" for chosen processes and cgroups
    processes: tuple[ProcessShare, ...]
    ended: tuple[CommandShare, ...]
    samples: int
    lost: int  # samples and other records that the kernel had no room for
    throttled: int  # how often the kernel paused sampling
    elapsed_ns: int
    sample_hz: int  # for each second of CPU time
    sees_kernel: bool  # if not, `fallback_share` is None and shares are of user time alone
    not_watched: tuple[NotSampled, ...]
    notes: tuple[str, ...]  # what this report could not see, and the remedy
    next_command: str | None  # traces the first of `processes` that still runs and had a hidden sample
    interval: int | None  # 1, 2, ... with `--interval`, and None for the whole run
    intervals: tuple["Top", ...] = field(default=(), repr=False)  # of the whole, unless `on_interval` has had them
    gaps: tuple[Gap, ...] = ()  # whatever was asked for but not sampled, so that a figure may be too low
