"""Run a trace in the foreground, say what its output has no room for, and end as its command did."""

import contextlib
import os
import resource
import signal
import sys
from typing import NoReturn

import vdsoscope.progress
from vdsoscope.cli.trace_output import Output, name_for_page
from vdsoscope.commands.trace.api import run_with_log
from vdsoscope.commands.trace.request import Foreground, Listener, Request
from vdsoscope.commands.trace.results import Trace
from vdsoscope.render.trace.costs import verdict
from vdsoscope.render.trace.endings import LiveRate, closing_text, remark
from vdsoscope.render.trace.words import over_limit
from vdsoscope.saving import write_all


def stderr_is_free(format: str, path: str | None) -> bool:
    """If not, it holds data that a line of ours would break."""
    return path is not None or format in ("text", "html")


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):  # stderr may be closed, and the command must be seen to its end
        write_all(2, text.encode(errors="backslashreplace"))


def run_and_exit(request: Request, format: str, path: str | None, warnings: list[str]) -> NoReturn:
    is_page = format == "html"
    is_new = is_page and path is None
    if is_new:
        path = name_for_page()
    can_say = stderr_is_free(format, path)

    def say(text: str) -> None:
        if can_say:
            _tell(remark(text))

    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # the command must be seen to its end
    for warning in warnings:
        say(f"warning: {warning}")
    if request.no_vdso:
        say("warning: some programs break without a vDSO, and all run slower")
    with Output(path, format, request, is_new=is_new) as output:
        live = LiveRate()
        shows_rate = request.log is None and request.interval is None and vdsoscope.progress.listener
        foreground = Foreground(say, live.show if shows_rate else None)
        listener = Listener(live.begin, output.on_interval)
        report = output.finish(lambda: run_with_log(request, output.file, foreground, listener))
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
        say(f"the page is in {path}")
    _end_like(report, attached=request.attaches)


def _end_like(report: Trace, attached: bool) -> NoReturn:
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.flush()
    if report.signal and not attached:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
        with contextlib.suppress(OSError, ValueError):
            signal.signal(report.signal, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {report.signal})
        os.kill(os.getpid(), report.signal)
    status = 0 if attached else report.exit_status
    os._exit(status or int(not report.within_limit))
