from typer import Context

from vdsoscope.cli import trace_options as given
from vdsoscope.cli.options import chosen_format, parse_pids
from vdsoscope.cli.parsing import WARNINGS, CommandThatWarnsItself
from vdsoscope.errors import InputError

SETTINGS = {"cls": CommandThatWarnsItself, "context_settings": {"allow_interspersed_args": False}}
_WHY_NO_INTERVALS = {"html": "the page has the rate over time", "folded": "a flame graph is of the whole"}


def _stamps(clock_time: int, relative: bool, log: str | None, warnings: list[str]) -> str | None:
    """`log` is the log's format, or None for a count."""
    time_flag = "-" + "t" * clock_time
    if log != "text":
        why = "a count has no times" if log is None else f"a {log} log always has each call's time"
        flags = {time_flag: clock_time, "-r": relative}
        warnings += [f"{flag} is ignored: {why}." for flag, is_given in flags.items() if is_given]
        return None
    if relative:
        if clock_time:
            warnings.append(f"{time_flag} is ignored: a line has one time, and -r chose it.")
        return "relative"
    if clock_time > 2:
        warnings.append(f"{time_flag} is taken as -tt: there is no time since the epoch.")
    return (None, "seconds", "microseconds")[min(clock_time, 2)]


def command(
    context: Context,
    words: given.Words = None,
    pid_lists: given.Pids = None,
    tree: given.Tree = False,
    cgroups: given.Cgroups = None,
    duration: given.Duration = None,
    only: given.Only = None,
    everything: given.Everything = False,
    no_vdso: given.NoVdso = False,
    count: given.Count = False,
    keys: given.Keys = None,
    skip: given.Skip = None,
    native: given.Native = False,
    interval: given.Interval = None,
    max_calls: given.MaxCalls = None,
    clock_time: given.ClockTime = 0,
    relative: given.Relative = False,
    durations: given.Durations = False,
    stacks: given.Stacks = False,
    path: given.Path = None,
    format: given.Format = None,
    json: given.Json = False,
    force_hook: given.ForceHook = False,
    follow: given.Follow = False,
) -> None:
    """Log or count a program's hidden calls, and find their callers.

    \b
    Examples:
      vdsoscope trace -- date
      vdsoscope trace -c -p 1234 --tree --duration 5
      vdsoscope trace --by caller --skip 'now_*' -- ./server
      vdsoscope trace --format html -o report.html -- python3 app.py
    """
    from vdsoscope.cli.trace_run import run_and_exit
    from vdsoscope.commands.trace.api import FORMATS
    from vdsoscope.commands.trace.request import LOG_FORMATS, Output, has_flame_graph, make_request

    warnings: list[str] = context.meta[WARNINGS]
    pids = parse_pids(pid_lists or [])
    if format is None and not json and path and path.endswith(".html"):
        warnings.append(f"{path} will be text. --format html makes a page.")
    format = chosen_format(format, json, [*FORMATS, "prometheus", "html"])
    count = count or bool(keys) or interval is not None or max_calls is not None or format not in LOG_FORMATS
    if format == "perfetto" and (count or not path):
        raise InputError(
            "a Perfetto trace is a binary file of single calls", "Give -o FILE, and leave out -c and --by."
        )
    if interval is not None and format in _WHY_NO_INTERVALS:
        warnings.append(f"--interval is ignored: {_WHY_NO_INTERVALS[format]}.")
        interval = None
    stamps = _stamps(clock_time, relative, None if count else format, warnings)
    if durations and count:
        warnings.append("-T is ignored: a count has no times.")
    if stacks and count and not has_flame_graph(format, no_vdso):
        warnings.append("-k is ignored: a count has no stacks. --format folded counts by stack.")
    request = make_request(
        Output(format, is_log=not count, stamps=stamps, durations=durations and not count, interval=interval),
        command=words or (),
        pids=pids,
        tree=tree,
        cgroups=cgroups,
        duration=duration,
        force_hook=force_hook,
        only=only,
        all=everything,
        no_vdso=no_vdso,
        by=keys,
        stacks=stacks and not count,
        skip=skip,
        native=native,
        max_calls=max_calls,
        warnings=warnings,
    )
    run_and_exit(request, path)
