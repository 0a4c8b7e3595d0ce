"""What to run after a trace: the same subject, looked at more closely."""

import signal
from collections.abc import Sequence

from vdsoscope.calls import CLOCKS, FINE_CLOCKS
from vdsoscope.commands.trace.request import Request
from vdsoscope.commands.trace.results import STARTED_BEFORE_ATTACH, SYSCALLS_NOT_WATCHED, Trace
from vdsoscope.render.next_steps import DOCTOR, Step
from vdsoscope.render.trace.costs import Gain, gain_of
from vdsoscope.render.trace.rows import likely_wrapper

_FINE_READS = {("gettimeofday", None), *(("clock_gettime", CLOCKS[clock]) for clock in FINE_CLOCKS)}
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGSYS)


def _repeated(option: str, values: Sequence[str]) -> list[str]:
    return [word for value in values for word in (option, value)]


def _again(purpose: str, request: Request, *options: str, is_filtered: bool = True) -> Step:
    """Suggest a trace with `options`, and with those of the user's options that say what is watched."""
    target, observation = request.target, request.observation
    words = ["trace", *options, *_repeated("-e", observation.only if is_filtered else ())]
    for flag, is_given in {"--all": observation.all, "--force-hook": target.force_hook, "--tree": target.tree}.items():
        if is_given:
            words.append(flag)
    if target.duration:
        words += ["--duration", f"{target.duration:g}"]
    if target.pids:
        words += ["-p", ",".join(map(str, target.pids))]
    words += _repeated("--cgroup", target.cgroups)
    if target.command:
        words += ["--", *target.command]
    return Step(purpose, tuple(words))


def _has_slow_reads(report: Trace) -> bool:
    reads = [row for row in report.calls if row.kind == "vdso" and (row.function, row.clock) in _FINE_READS]
    return 2 * sum(row.fell_back or 0 for row in reads) > sum(row.count for row in reads)


def _closer_look(report: Trace, request: Request) -> Step | None:
    observation = request.observation
    counting = ["--by", ",".join(observation.by)] if observation.by else ["-c"]
    frames = (
        [*_repeated("--skip", observation.skip), *["--native"] * observation.native]
        if "caller" in observation.by
        else []
    )
    if any(each.reason.startswith(STARTED_BEFORE_ATTACH) for each in report.not_watched):
        return _again("count the calls of its descendants too", request, *counting, *frames, "--tree")
    if not report.within_limit and report.total <= (report.max_calls or 0):
        return None  # a gap failed the limit, and each gap comes with its own remedy
    if observation.no_vdso:
        return None
    if not report.total and observation.only and SYSCALLS_NOT_WATCHED not in report.notes:
        return _again("count the calls that the filter leaves out", request, "-c", is_filtered=False)
    if not report.total and not observation.everything:
        return _again("count syscalls, vsyscalls and io_uring too", request, "-c", "--all")
    if not any(row.kind == "vdso" for row in report.calls):
        return None
    has_no_known_gain = request.output.is_log or gain_of(report) is Gain.NOTHING
    # Whoever chooses calls with -e or sets a limit may want to find them whatever they cost.
    if has_no_known_gain and report.within_limit and not observation.only:
        return None
    if "caller" not in observation.by:
        return _again("see which lines make these calls", request, "--by", "caller")
    if wrapper := likely_wrapper(report):
        purpose = f"see who calls {wrapper.name}, which looks like a thin wrapper"
        return _again(purpose, request, *counting, *frames, "--skip", wrapper.pattern)
    return None


def after_trace(report: Trace, request: Request) -> list[Step]:
    steps = [DOCTOR] if _has_slow_reads(report) else []
    if report.signal in _FAULTS:
        # This run's core file holds the patched vDSO, in which `where` cannot follow an argument to the fault.
        steps.insert(0, Step("explain the crash, get a core file without trace and run", ("where", "CORE")))
    if request.target.attaches and not report.detached:  # its processes are gone
        return steps
    closer_look = _closer_look(report, request)
    return [*steps, closer_look] if closer_look else steps
