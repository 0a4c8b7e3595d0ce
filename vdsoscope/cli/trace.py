import contextlib
import errno
import io
import os
import resource
import signal
import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Option

from vdsoscope.cli.options import chosen_format
from vdsoscope.cli.render import Screen, json_text
from vdsoscope.values import printable

if TYPE_CHECKING:
    from vdsoscope.tracing.report import Trace
    from vdsoscope.tracing.request import Request

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def command(
    words: Annotated[list[str] | None, Argument(metavar="[--] COMMAND...", help="The program to run.")] = None,
    pid: Annotated[int | None, Option("-p", "--pid", metavar="PID", help="Attach to a running process.")] = None,
    count: Annotated[bool, Option("-c", "--count", help="Count the calls instead of listing them.")] = False,
    by: Annotated[str | None, Option(metavar="thread|process", help="Count by this too.")] = None,
    only: Annotated[list[str] | None, Option("-e", metavar="NAME,...", help="Only these; !NAME for all but.")] = None,
    output: Annotated[str | None, Option("-o", "--output", metavar="FILE", help="Write here, not to stderr.")] = None,
    clock_time: Annotated[
        int, Option("-t", count=True, show_default=False, help="Time of day; -tt in microseconds.")
    ] = 0,
    relative: Annotated[bool, Option("-r", help="Time since the call before.")] = False,
    durations: Annotated[bool, Option("-T", help="Time spent in each call.")] = False,
    follow: Annotated[bool, Option("-f", help="Accepted: children are always followed.")] = False,
    duration: Annotated[float | None, Option(metavar="SECONDS", help="Detach after this long.")] = None,
    no_vdso: Annotated[bool, Option("--no-vdso", help="Hide the vDSO; show the syscalls made instead.")] = False,
    force_hook: Annotated[bool, Option("--force-hook", help="Hook even under an unknown seccomp filter.")] = False,
    format: Annotated[str | None, Option(metavar="text|json", help="Default: text.")] = None,
    json: Annotated[bool, Option("--json", help="Short for --format json.")] = False,
) -> None:
    """Show the calls of a program that strace misses.

    \b
    Examples:
      vdsoscope trace -- date
      vdsoscope trace -c -p 1234 --duration 5
    """
    from vdsoscope.tracing.api import LogFailed, opened, run_with_log, write_all
    from vdsoscope.tracing.request import LOG_FORMATS, Request
    from vdsoscope.tracing.session import Foreground

    format = chosen_format(format, json)
    count = (count or by is not None) and format in LOG_FORMATS
    stamps = "relative" if relative else (None, "seconds", "microseconds")[min(clock_time, 2)]
    request = Request(
        tuple(words or ()), pid, None if count else format, tuple(only or ()), by, duration, stamps, durations,
        no_vdso, force_hook,
    )  # fmt: skip

    def say(text: str) -> None:
        if output or format == "text":  # else stderr holds the JSON
            write_all(2, f"vdsoscope: {printable(text)}\n".encode(errors="backslashreplace"))

    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # the command must be seen to its end
    if no_vdso:
        say("warning: some programs break without a vDSO, and all run slower")
    with opened(output) if output else contextlib.nullcontext(2) as descriptor:
        try:
            report = run_with_log(request, descriptor, Foreground(say))
            closing = _closing(report, request, format, descriptor)
            if error := write_all(descriptor, closing.encode(errors="backslashreplace")):
                raise LogFailed(error, report)
        except LogFailed as failure:
            if failure.errno != errno.EPIPE or not failure.report:
                raise
            report = failure.report
    gaps = sum(each.pid is not None for each in report.not_watched)
    if output and (report.lost or gaps):
        say(f"{report.lost:,} events lost, {gaps:,} processes not fully watched: see the end of {output}")
    _end_like(report, attached=pid is not None)


def _closing(report: "Trace", request: "Request", format: str, descriptor: int) -> str:
    from vdsoscope.cli.trace_summary import show_closing, show_counts

    if format == "json":
        return "" if request.log else json_text(report) + "\n"
    text = io.StringIO()
    screen = Screen(text, like=descriptor)
    if not request.log:
        show_counts(screen, report, request.by)
    show_closing(screen, report, logged=request.log is not None)
    return text.getvalue()


def _end_like(report: "Trace", attached: bool) -> NoReturn:
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.flush()
    if report.signal and not attached:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
        with contextlib.suppress(OSError, ValueError):
            signal.signal(report.signal, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {report.signal})
        os.kill(os.getpid(), report.signal)
    os._exit(0 if attached else report.exit_status)
