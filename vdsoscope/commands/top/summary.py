"""A tally as shares."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vdsoscope.commands.top.coverage import coverage_of
from vdsoscope.commands.top.results import CommandShare, FunctionShare, ProcessShare, Top
from vdsoscope.commands.top.sampler import Sampler
from vdsoscope.commands.top.tally import Counts, Tally
from vdsoscope.gates import Gap


class _Shares(NamedTuple):
    samples: int
    vdso_share: float | None = None
    fallback_share: float | None = None
    functions: tuple[FunctionShare, ...] = ()
    hidden_ns: int | None = None


def _cpu_share(shares: _Shares) -> float | None:
    """Without a view of the kernel, neither the fallbacks nor the process's whole CPU time are known."""
    if shares.fallback_share is None:
        return None
    return sum(each.samples for each in shares.functions) / shares.samples


def _shares(counts: Counts, sampler: Sampler) -> _Shares:
    total = counts.samples
    if not total:
        return _Shares(counts.unplaced, hidden_ns=None if counts.unplaced else 0)
    knows_fallbacks = sampler.sees_kernel and not counts.is_in_doubt
    if not counts.hidden:
        return _Shares(total, 0.0, 0.0 if knows_fallbacks else None, (), 0)
    functions = tuple(
        FunctionShare(
            function=exports[0] if len(exports) == 1 else None,
            share=samples / total,
            samples=samples,
            fallback_share=counts.fallback.get(exports, 0) / total if knows_fallbacks else None,
            one_of=exports if len(exports) > 1 else (),
        )
        for exports, samples in (Counter(counts.vdso) + Counter(counts.fallback)).most_common()
    )
    fallback_share = sum(counts.fallback.values()) / total if knows_fallbacks else None
    # Without a view of the kernel, only the last moments of a fallback are sampled. They count as user time.
    vdso_share = (sum(counts.vdso.values()) if sampler.sees_kernel else counts.hidden) / total
    return _Shares(total, vdso_share, fallback_share, functions, counts.hidden * 10**9 // sampler.hz)


def _process_share(counts: Counts, sampler: Sampler) -> ProcessShare:
    shares = _shares(counts, sampler)
    return ProcessShare(counts.pid, counts.command, *shares, counts.has_ended, _cpu_share(shares), counts.title)


def _command_share(counts: Counts, sampler: Sampler) -> CommandShare:
    shares = _shares(counts, sampler)
    return CommandShare(counts.command, counts.processes, *shares, _cpu_share(shares))


def _next_command(processes: list[Counts], sampler: Sampler) -> str | None:
    ours = (os.getpid(), sampler.pid)
    pid = next((each.pid for each in processes if each.hidden and not each.has_ended and each.pid not in ours), None)
    return None if pid is None else f"vdsoscope trace --by caller --duration 5 -p {pid}"


def summarise(
    tally: Tally,
    sampler: Sampler,
    scope: str,
    interval: int | None,
    descendants: Mapping[int, str],
    gaps_in_choice: Sequence[Gap],
) -> Top:
    processes, names = tally.rows()
    coverage = coverage_of(tally, processes, scope, sampler.sees_kernel, descendants, gaps_in_choice)
    # A process that was asked for keeps its row while it sleeps.
    listed = (each for each in processes if each.samples or each.unplaced or (scope == "pids" and not each.refusal))
    return Top(
        scope=scope,
        processes=tuple(_process_share(each, sampler) for each in listed),
        ended=tuple(_command_share(each, sampler) for each in names),
        samples=tally.samples,
        lost=tally.lost,
        throttled=tally.throttled,
        elapsed_ns=tally.elapsed_ns,
        sample_hz=sampler.hz,
        sees_kernel=sampler.sees_kernel,
        not_watched=coverage.not_watched,
        notes=coverage.notes,
        gaps=coverage.gaps,
        next_command=_next_command(processes, sampler),
        interval=interval,
    )
