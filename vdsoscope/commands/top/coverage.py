"""What top was asked for, but did not sample."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vdsoscope.commands.top import limits
from vdsoscope.commands.top.results import NotSampled
from vdsoscope.commands.top.tally import Counts, Tally
from vdsoscope.gates import Gap, gap_sentences

_UNPLACED = "its vDSO could not be located, because the process had ended or is hidden from this user"
_RUN_AGAIN = "Run top again."
_ADD_TREE = "Add --tree."


class Coverage(NamedTuple):
    gaps: tuple[Gap, ...]
    not_watched: tuple[NotSampled, ...]
    notes: tuple[str, ...]


class _Shortfall(NamedTuple):
    """Why one process has no shares, or shares that may be too low."""

    pid: int
    command: str | None
    cause: str
    remedy: str
    has_shares: bool = False


def _shortfalls(counts: Counts) -> Iterator[_Shortfall]:
    who = counts.pid, counts.command
    if counts.refusal:
        yield _Shortfall(*who, *limits.why_refused(counts.refusal))
    elif counts.unplaced:
        yield _Shortfall(*who, _UNPLACED, "Run with sudo.", has_shares=counts.samples > 0)
    if counts.has_moved_vdso:
        cause = "it moved its vDSO, and its calls were missed until the vDSO was found again"
        yield _Shortfall(*who, cause, _RUN_AGAIN, has_shares=True)
    if counts.is_in_doubt:
        cause = "vdsoscope cannot read the vDSO of its ABI, so its fallbacks are not counted"
        yield _Shortfall(*who, cause, "strace -c counts them.", has_shares=True)


def _gaps_of_run(tally: Tally, scope: str, sees_kernel: bool) -> Iterator[Gap]:
    """No reason has a number in it, since that would make a new Prometheus series at each run."""
    yield from limits.gaps_in_access(scope, sees_kernel, has_brief_threads=scope == "pids" and tally.brief_threads > 0)
    if tally.outside and scope == "machine":
        yield Gap("other pid namespaces", "samples fell in processes that cannot be seen from here", "Run on the host.")
    if tally.lost:
        reason = "some were lost because top could not read them in time, so CPU times are too low"
        yield Gap("samples", reason, "Give top a higher priority, with nice.")
    if tally.throttled:
        reason = "the kernel throttled the sampling, so CPU times are too low"
        yield Gap("samples", reason, "Have an administrator raise kernel.perf_event_max_sample_rate.")
    elif tally.has_stopped_cpu:  # throttling stops a CPU's timer too
        yield Gap("a CPU", "it went offline during the run, and was not sampled again", _RUN_AGAIN)
    for cpu in sorted(tally.unsampled_cpus):
        yield Gap(f"CPU {cpu}", "it became available during the run, and is not sampled", _RUN_AGAIN)


def coverage_of(
    tally: Tally,
    processes: list[Counts],
    scope: str,
    sees_kernel: bool,
    descendants: Mapping[int, str],
    gaps_in_choice: Sequence[Gap],
) -> Coverage:
    """`descendants` are those that the chosen processes had already. A quiet master must not pass for its workers."""
    shortfalls = [
        *(
            _Shortfall(pid, name, "existing descendants are not sampled", _ADD_TREE)
            for pid, name in descendants.items()
        ),
        *(shortfall for counts in processes for shortfall in _shortfalls(counts)),
    ]
    of_run = (*_gaps_of_run(tally, scope, sees_kernel), *gaps_in_choice)
    of_processes = (Gap(f"{each.command or '?'} (pid {each.pid})", each.cause, each.remedy) for each in shortfalls)
    not_watched = (
        NotSampled(each.pid, each.command, f"{each.cause}. {each.remedy}") for each in shortfalls if not each.has_shares
    )
    notes = [f"Existing descendants are not sampled ({len(descendants):,}). {_ADD_TREE}"] if descendants else []
    return Coverage((*of_run, *of_processes), tuple(not_watched), (*notes, *gap_sentences(of_run)))
