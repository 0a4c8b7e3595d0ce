from typer import Context

from vdsoscope.cli import trace_options as given
from vdsoscope.cli.options import chosen_format, parse_pids
from vdsoscope.cli.parsing import WARNINGS, CommandThatWarnsItself
from vdsoscope.errors import InputError

SETTINGS = {"cls": CommandThatWarnsItself, "context_settings": {"allow_interspersed_args": False}}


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
    from vdsoscope.cli.trace_run import run_and_exit, stderr_is_free
    from vdsoscope.commands.trace.api import FORMATS
    from vdsoscope.commands.trace.request import (
        CALLER_IGNORED,
        FORCE_HOOK_IGNORED,
        LOG_FORMATS,
        TREE_IGNORED,
        Request,
        groupings,
        ignored_frame_options,
    )

    warnings: list[str] = context.meta[WARNINGS]
    pids, by = tuple(dict.fromkeys(parse_pids(pid_lists or []))), groupings(keys)
    is_format_given = format is not None or json
    format = chosen_format(format, json, [*FORMATS, "prometheus", "html"])
    count = count or bool(by) or interval is not None or max_calls is not None or format not in LOG_FORMATS
    is_page = format == "html"
    has_flames = format == "folded" or (is_page and not no_vdso)
    if not is_format_given and path and path.endswith(".html"):
        warnings.append(f"{path} will be text. --format html makes a page.")
    if is_page and has_flames:
        by = groupings([*by, "caller"])
    if format == "folded" and "caller" in by:
        warnings.append(CALLER_IGNORED)
        by = tuple(key for key in by if key != "caller")
    if interval is not None and is_page:
        warnings.append("--interval is ignored: the page has the rate over time.")
        interval = None
    if interval is not None and format == "folded":
        warnings.append("--interval is ignored: a flame graph is of the whole.")
        interval = None
    if tree and not pids:
        warnings.append(TREE_IGNORED)
    if format == "perfetto" and (count or not path):
        raise InputError(
            "a Perfetto trace is a binary file of single calls", "Give -o FILE, and leave out -c and --by."
        )
    log = None if count else format
    stamps = _stamps(clock_time, relative, log, warnings)
    if durations and count:
        warnings.append("-T is ignored: a count has no times.")
    if stacks and count and not has_flames:
        warnings.append("-k is ignored: a count has no stacks. --format folded counts by stack.")
    if force_hook and no_vdso:
        warnings.append(FORCE_HOOK_IGNORED)
    takes_stacks = has_flames or (stacks and not count)
    warnings += ignored_frame_options(by, takes_stacks, skip or (), native)
    request = Request(
        command=tuple(words or ()),
        pids=pids,
        tree=tree and bool(pids),
        cgroups=tuple(cgroups or ()),
        interval=interval,
        max_calls=max_calls,
        log=log,
        only=tuple(only or ()),
        by=by,
        skip=tuple(skip or ()),
        native=native,
        duration=duration,
        stamps=stamps,
        durations=durations and not count,
        no_vdso=no_vdso,
        force_hook=force_hook,
        all=everything,
        stacks=takes_stacks,
        keeps_history=is_page,
        warnings=tuple(warnings) if format == "json" or not stderr_is_free(format, path) else (),
    )

    run_and_exit(request, format, path, warnings)
