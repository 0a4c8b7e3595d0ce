from typer import Context

from vdsoscope.cli import trace_options as given
from vdsoscope.cli.options import chosen_format, parse_pids
from vdsoscope.cli.parsing import WARNINGS, CommandThatWarnsItself
from vdsoscope.errors import InputError

SETTINGS = {"cls": CommandThatWarnsItself, "context_settings": {"allow_interspersed_args": False}}
_WHY_NO_INTERVALS = {
    "html": "the HTML report already shows the rate over time",
    "folded": "folded stacks cover the whole run",
}


def _stamps(clock_time: int, relative: bool, log: str | None, warnings: list[str]) -> str | None:
    """`log` is the log's format, or None for a count."""
    time_flag = "-" + "t" * clock_time
    if log != "text":
        why = "a table of counts has no timestamps" if log is None else f"a {log} log always has each call's time"
        flags = {time_flag: clock_time, "-r": relative}
        warnings += [f"{flag} is ignored: {why}." for flag, is_given in flags.items() if is_given]
        return None
    if relative:
        if clock_time:
            warnings.append(f"{time_flag} is ignored: it cannot be combined with -r.")
        return "relative"
    if clock_time > 2:
        warnings.append(f"{time_flag} is taken as -tt: seconds since the epoch are not supported.")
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
    """Log or count the vDSO calls that strace misses, and find their callers.

    trace runs COMMAND, or attaches to running processes with -p or --cgroup,
    and follows the children that they start. By default it writes one line to
    stderr for each call. With -c it prints a table of counts instead.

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
        warnings.append(f"{path} will be text. Add --format html to get an HTML report.")
    format = chosen_format(format, json, [*FORMATS, "prometheus", "html"])
    count = count or bool(keys) or interval is not None or max_calls is not None or format not in LOG_FORMATS
    if format == "perfetto" and (count or not path):
        raise InputError(
            "--format perfetto writes a log of individual calls to a binary file",
            "Give -o FILE, and leave out -c and --by.",
        )
    if interval is not None and format in _WHY_NO_INTERVALS:
        warnings.append(f"--interval is ignored: {_WHY_NO_INTERVALS[format]}.")
        interval = None
    stamps = _stamps(clock_time, relative, None if count else format, warnings)
    if durations and count:
        warnings.append("-T is ignored: a table of counts does not time individual calls.")
    if stacks and count and not has_flame_graph(format, no_vdso):
        warnings.append("-k is ignored: a table of counts has no stacks. Use --format folded to count by stack.")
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
