"""Run a trace in the foreground, say what its output has no room for, and end as its command did."""

import contextlib
import signal
from typing import NoReturn

import vdsoscope.progress
from vdsoscope.cli.trace_output import Destination, name_for_page
from vdsoscope.commands.trace.api import run_with_log
from vdsoscope.commands.trace.request import Listener, Request
from vdsoscope.engine.foreground import end_as_command
from vdsoscope.render.trace.costs import verdict
from vdsoscope.render.trace.endings import LiveRate, closing_text, remark
from vdsoscope.render.trace.words import over_limit
from vdsoscope.saving import write_all


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):  # stderr may be closed, and the command must be seen to its end
        write_all(2, text.encode(errors="backslashreplace"))


def run_and_exit(request: Request, path: str | None) -> NoReturn:
    format = request.output.format
    is_page = format == "html"
    is_new = is_page and path is None
    if is_new:
        path = name_for_page()
    # Data on stderr, such as JSON, would be broken by a line of ours.
    can_say = path is not None or format in ("text", "html")

    def say(text: str) -> None:
        if can_say:
            _tell(remark(text))

    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # the command must be seen to its end
    for warning in request.warnings:
        say(f"warning: {warning}")
    if request.observation.no_vdso:
        say("warning: some programs break without a vDSO, and all run slower")
    if can_say and format != "json":
        request = request._replace(warnings=())  # the report need not repeat them
    with Destination(path, request, is_new=is_new) as destination:
        live = LiveRate()
        shows_rate = not request.output.is_log and request.output.interval is None and vdsoscope.progress.listener
        listener = Listener(say, live.begin, live.show if shows_rate else None, destination.on_interval)
        report = destination.finish(lambda: run_with_log(request, destination.file, listener, is_foreground=True))
    if is_page and (sentence := verdict(report)):
        say(sentence)
    if path and format in ("perfetto", "folded", "prometheus", "html"):  # their files are not read in the terminal
        _tell(closing_text(report, 2))
    elif path:
        for reason in report.why_incomplete:
            say(f"incomplete: {reason}")
        if not report.within_limit:
            say(over_limit(report))
    if is_page:
        say(f"wrote the report to {path}")
    status_of_limit = int(not report.within_limit)
    if request.target.attaches:
        end_as_command(status_of_limit)
    end_as_command(report.exit_status or status_of_limit, report.signal)
