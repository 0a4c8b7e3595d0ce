import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from vdsoscope.cli import options
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen, warn

if TYPE_CHECKING:
    from vdsoscope.cli.waiting import Waiter
    from vdsoscope.commands.top.report import Session
    from vdsoscope.commands.top.results import Top

_LIVE_INTERVAL = 2.0


def command(
    pids: Annotated[
        list[str] | None,
        Option("-p", "--pid", metavar="PID,...", help="Only these processes, and what they start."),
    ] = None,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop after this long. Default: 5 for one report.")
    ] = None,
    interval: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Refresh this often (default: 2). In a pipe: a report each, then the whole."),
    ] = None,
    format: options.Format = None,
    json: options.Json = False,
) -> None:
    """Rank processes by the CPU that they spend on hidden calls.

    It samples, and changes no process. A terminal gets a live table, which q
    leaves; a pipe gets one report.

    \b
    Examples:
      vdsoscope top
      vdsoscope top -p "$(pidof nginx)" --duration 10 --json
    """
    from vdsoscope.cli.waiting import Waiter, can_be_live
    from vdsoscope.commands.top.report import USUAL_DURATION, Session, check_times

    format = options.chosen_format(format, json, options.FORMATS)
    check_times(duration, interval)
    if format == "prometheus" and interval:
        warn("--interval does not apply to --format prometheus, which is one report.")
        interval = None
    is_live = format == "text" and can_be_live()
    if not (is_live or interval):
        duration = duration or USUAL_DURATION
    waiter = Waiter()
    with Session(options.parse_pids(pids or []), duration) as session:
        if is_live:
            _run_live(session, interval or _LIVE_INTERVAL, waiter)
        elif interval:
            for part in session.intervals(interval, waiter.wait, is_brief=format == "text"):
                _show_interval(part, format)
        else:
            session.run(waiter.wait)
        whole = session.whole()
    _show_whole(whole, format, is_in_lines=bool(interval))


def _run_live(session: "Session", interval: float, waiter: "Waiter") -> None:
    from vdsoscope.render.top.live import LiveTable

    table = LiveTable()
    with waiter.showing(table):
        for part in session.intervals(interval, waiter.wait, is_brief=True):
            table.show(part)


def _show_interval(part: "Top", format: str) -> None:
    from vdsoscope.render.top.text import show_table

    if format == "json":
        print_json(part, indent=None)
    else:
        show_table(Screen(), part)
        print()
    sys.stdout.flush()


def _show_whole(whole: "Top", format: str, is_in_lines: bool) -> None:
    from vdsoscope.render.metrics import exposition
    from vdsoscope.render.top.metrics import top_metrics
    from vdsoscope.render.top.text import show_top

    if format == "json":
        print_json(whole, indent=None if is_in_lines else 2)
    elif format == "prometheus":
        print(exposition(top_metrics(whole)), end="")
    else:
        show_top(Screen(), whole)
