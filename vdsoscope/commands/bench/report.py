"""Time every case, in interleaved rounds."""

import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

from vdsoscope import progress
from vdsoscope.commands.bench import aftermath, saved
from vdsoscope.commands.bench.loop import Loop, Sample
from vdsoscope.commands.bench.results import Benchmark, BenchmarkMachine, Cost
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.caller import ChildDied
from vdsoscope.host.clocksource import clocksource
from vdsoscope.host.helpers import NATIVE_ABI, helper
from vdsoscope.host.live import boot_argument
from vdsoscope.host.machine import await_calibrated_clock, cpu_name, hypervisor
from vdsoscope.host.mitigations import mitigations, pti, vulnerabilities
from vdsoscope.host.timing.cases import COMMON, MECHANISMS, OVER_A_SYSCALL, Case, cases
from vdsoscope.host.timing.workshop import CannotRun, Workshop
from vdsoscope.host.vsyscall import vsyscall_mode
from vdsoscope.values import StrPath, suggest

NOISY = 0.15
_ARGUMENTS = ("mitigations", "pti", "nopti", "kpti", "spectre_v2", "spectre_bhi", "retbleed", "mds", "vdso", "vdso32")


def _cost(case: Case, samples: list[Sample], reason: str | None) -> Cost:
    cost = Cost(case.mechanism, case.call, case.abi, case.batch, None, None, None, reason)
    if reason:
        return cost
    fastest = min(samples)
    spread = statistics.median(sample.ns for sample in samples) / fastest.ns - 1
    return replace(cost, ns=round(fastest.ns, 2), spread=round(spread, 3), cycles=round(fastest.cycles, 2))


def _time(workshop: Workshop, wanted: list[Case], seconds: float) -> tuple[dict[Case, Cost], int]:
    try:
        stopwatch = workshop.stopwatch
    except (CannotRun, UnavailableError) as error:
        return {case: _cost(case, [], str(error)) for case in wanted}, 0
    loops: dict[Case, Loop] = {}
    reasons: dict[Case, str] = {}
    samples: dict[Case, list[Sample]] = {case: [] for case in wanted}
    for n, case in enumerate(wanted):
        progress.report("Calibrating", n, len(wanted))
        try:
            loops[case] = Loop(workshop, workshop.prepare(case), stopwatch)
        except (CannotRun, ChildDied) as error:
            reasons[case] = str(error)
    start, rounds = time.monotonic(), 0
    while loops and rounds < 400 and (rounds < 3 or time.monotonic() - start < seconds):
        rounds += 1
        for case, loop in list(loops.items()):
            progress.report("Timing", int(1000 * (time.monotonic() - start)), int(1000 * seconds))
            try:
                samples[case].append(loop.time_a_round())
            except CannotRun as error:
                reasons[case] = str(error)
                del loops[case]
    return {case: _cost(case, samples[case], reasons.get(case)) for case in wanted}, rounds


def _related(case: Case, costs: dict[Case, Cost]) -> Cost:
    def ns(other: Case) -> float | None:
        return costs[other].ns if other in costs else None

    cost = costs[case]
    reference = ns(Case("vdso", case.function, case.clock)) or ns(Case("vdso", COMMON))
    plain = ns(Case("syscall", case.function)) if case.mechanism in OVER_A_SYSCALL else None
    return replace(
        cost,
        ratio=round(cost.ns / reference, 2) if cost.ns and reference else None,
        overhead_ns=round(cost.ns - plain, 2) if cost.ns and plain else None,
    )


def bench(
    *, quick: bool = False, only: Sequence[str] = (), indirect: bool = False, compare: StrPath | None = None
) -> Benchmark:
    """What each way into, or around, the kernel costs here. `compare` names a run that was saved as JSON."""
    earlier = None if compare is None else saved.load(compare)
    chosen = [name.strip() for text in ([only] if isinstance(only, str) else only) for name in text.split(",")]
    for name in chosen:
        if name not in MECHANISMS:
            raise InputError(f"there is no mechanism '{name}'", suggest(name, list(MECHANISMS)))
    helper(f"probe-{NATIVE_ABI}")
    shown = [case for case in cases() if not chosen or case.mechanism in chosen]
    references = [Case("vdso", case.function, case.clock) for case in shown if case.mechanism != "io_uring"]
    timed = dict.fromkeys(
        [*shown, *filter(set(cases()).__contains__, references), Case("vdso", COMMON), Case("syscall", COMMON)]
    )
    await_calibrated_clock()
    with Workshop() as workshop:
        costs, rounds = _time(workshop, list(timed), (2.5 if quick else 18) - 0.6 * indirect)
        try:
            after = aftermath.measure(workshop, 0.8 if quick else 4) if indirect else None
        except (CannotRun, ChildDied) as error:
            raise UnavailableError(f"--indirect cannot run here: {error}", "Run outside the sandbox.") from None
    results = tuple(_related(case, costs) for case in shown)
    spreads = [cost.spread for cost in results if cost.spread is not None]
    arguments = " ".join(filter(None, map(boot_argument, _ARGUMENTS)))
    machine = BenchmarkMachine(
        cpu_name(), os.uname().release, clocksource().current, hypervisor(), pti(), vsyscall_mode(), arguments
    )
    run = Benchmark(
        results,
        mitigations(),
        machine,
        workshop.cpu,
        rounds,
        bool(spreads) and statistics.median(spreads) > NOISY,
        after,
        mitigations_known=bool(vulnerabilities()),
    )
    return run if earlier is None else replace(run, comparison=saved.compare(run, earlier))
