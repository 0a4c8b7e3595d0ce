import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from vdsoscope.cli import options
from vdsoscope.render.screen import warn

if TYPE_CHECKING:
    from vdsoscope.cli.waiting import Waiter
    from vdsoscope.commands.top.report import Session
    from vdsoscope.commands.top.results import Top

_LIVE_INTERVAL = 2.0
_STDOUT = 1


def command(
    pids: Annotated[
        list[str] | None,
        Option("-p", "--pid", metavar="PID,...", help="Sample only these processes and their new children."),
    ] = None,
    tree: Annotated[bool, Option("--tree", help="With -p, also sample existing descendants.")] = False,
    cgroups: Annotated[
        list[str] | None, Option("--cgroup", metavar="PATH", help="Sample only the processes in this cgroup.")
    ] = None,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop after this many seconds (default: 5 for a single report).")
    ] = None,
    interval: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="Refresh the live table this often (default: 2). In a pipe or a file, print a report this often, "
            "and totals at the end.",
        ),
    ] = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="Write to FILE instead of stdout.")
    ] = None,
    format: options.Format = None,
    json: options.Json = False,
) -> None:
    """Rank processes by the CPU time that they spend in vDSO calls.

    top samples with perf events, so it does not stop or change any process.
    On a terminal it shows a live table until you press q. In a pipe or a file
    it prints one report.

    \b
    Examples:
      vdsoscope top
      vdsoscope top -p "$(pidof nginx)" --duration 10 --json
      vdsoscope top --tree -p 1234 -o top.txt
    """
    from vdsoscope.cli.waiting import Waiter, can_be_live
    from vdsoscope.commands.top.choice import Choice
    from vdsoscope.commands.top.report import USUAL_DURATION, Session, check_times
    from vdsoscope.render.top.output import ReportFile, can_hold_intervals

    format = options.chosen_format(format, json, options.FORMATS)
    check_times(duration, interval)
    choice = Choice.checked(options.parse_pids(pids or []), tree, cgroups or [])
    if tree and not choice.pids:
        warn("--tree is ignored: it needs -p.")
    if interval and not can_hold_intervals(output, format):
        warn("--interval does not apply to --format prometheus, unless -o names a file to replace each time.")
        interval = None
    is_live = format == "text" and output is None and can_be_live()
    if not (is_live or interval):
        duration = duration or USUAL_DURATION
    with contextlib.ExitStack() as stack:
        write: Callable[[Top], None] = functools.partial(_print, format=format, has_intervals=bool(interval))
        if output is not None:
            write = stack.enter_context(ReportFile(output, format, bool(interval), choice)).write
        waiter = Waiter()  # only now, so that Ctrl-C can end the wait for a FIFO's reader
        with Session(choice, duration) as session:
            if is_live:
                _run_live(session, interval or _LIVE_INTERVAL, waiter)
            elif interval:
                for part in session.intervals(interval, waiter.wait, is_brief=format == "text"):
                    write(part)
            else:
                session.run(waiter.wait)
            whole = session.whole()
        write(whole)


def _run_live(session: "Session", interval: float, waiter: "Waiter") -> None:
    from vdsoscope.render.top.live import LiveTable

    table = LiveTable()
    with waiter.showing(table):
        for part in session.intervals(interval, waiter.wait, is_brief=True):
            table.show(part)


def _print(report: "Top", format: str, has_intervals: bool) -> None:
    from vdsoscope.render.top.output import report_text

    print(report_text(report, format, has_intervals, _STDOUT), end="", flush=True)
