import contextlib
import errno
import os
import resource
import signal
import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Option

import vdsoscope.progress
from vdsoscope.cli.options import chosen_format
from vdsoscope.errors import InputError
from vdsoscope.render import progress
from vdsoscope.values import printable

if TYPE_CHECKING:
    from vdsoscope.commands.trace.results import Trace

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def command(
    words: Annotated[list[str] | None, Argument(metavar="[--] COMMAND...", help="The program to run.")] = None,
    pid: Annotated[int | None, Option("-p", "--pid", metavar="PID", help="Attach to a running process.")] = None,
    count: Annotated[bool, Option("-c", "--count", help="Count the calls instead of listing them.")] = False,
    by: Annotated[str | None, Option(metavar="thread|process|caller", help="Count by this too.")] = None,
    only: Annotated[list[str] | None, Option("-e", metavar="NAME,...", help="Only these; !NAME for all but.")] = None,
    output: Annotated[str | None, Option("-o", "--output", metavar="FILE", help="Write here, not to stderr.")] = None,
    clock_time: Annotated[
        int, Option("-t", count=True, show_default=False, help="Time of day; -tt in microseconds.")
    ] = 0,
    relative: Annotated[bool, Option("-r", help="Time since the call before.")] = False,
    durations: Annotated[bool, Option("-T", help="Time spent in each call.")] = False,
    stacks: Annotated[bool, Option("-k", help="A stack with each call.")] = False,
    everything: Annotated[bool, Option("--all", help="Syscalls, vsyscalls and io_uring too.")] = False,
    follow: Annotated[bool, Option("-f", help="Accepted: children are always followed.")] = False,
    duration: Annotated[float | None, Option(metavar="SECONDS", help="Detach after this long.")] = None,
    no_vdso: Annotated[bool, Option("--no-vdso", help="Hide the vDSO; show the syscalls made instead.")] = False,
    force_hook: Annotated[bool, Option("--force-hook", help="Hook even under an unknown seccomp filter.")] = False,
    format: Annotated[
        str | None, Option("--format", metavar="FORMAT", help="text (default), json, perfetto or folded.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Short for --format json.")] = False,
) -> None:
    """Show the calls of a program that strace misses.

    \b
    Examples:
      vdsoscope trace -- date
      vdsoscope trace -c -p 1234 --duration 5
    """
    from vdsoscope.commands.trace.api import FORMATS, LogFailed, opened, run_with_log, write_all
    from vdsoscope.commands.trace.request import Foreground, Request
    from vdsoscope.render.trace import LiveRate, closing_text, ending

    format = chosen_format(format, json, FORMATS)
    count = count or by is not None or format == "folded"
    if format == "perfetto" and (count or not output):
        raise InputError(
            "a Perfetto trace is a binary file of single calls", "Give -o FILE, and leave out -c and --by."
        )
    stacks = format == "folded" or (stacks and not count)
    stamps = "relative" if relative else (None, "seconds", "microseconds")[min(clock_time, 2)]
    request = Request(
        tuple(words or ()), pid, None if count else format, tuple(only or ()), by, duration, stamps, durations,
        no_vdso, force_hook, everything, stacks,
    )  # fmt: skip

    def say(text: str) -> None:
        if output or format == "text":  # else stderr holds the JSON
            progress.clear()
            write_all(2, f"vdsoscope: {printable(text)}\n".encode(errors="backslashreplace"))

    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # the command must be seen to its end
    if no_vdso:
        say("warning: some programs break without a vDSO, and all run slower")
    with opened(output) if output else contextlib.nullcontext(2) as descriptor:
        try:
            live = LiveRate().show if count and vdsoscope.progress.listener else None
            report = run_with_log(request, descriptor, Foreground(say, live))
            progress.clear()
            closing = ending(report, request, format, descriptor)
            if error := write_all(descriptor, closing.encode(errors="backslashreplace")):
                raise LogFailed(error, report)
        except LogFailed as failure:
            if failure.errno != errno.EPIPE or not failure.report:
                raise
            report = failure.report
    gaps = sum(each.pid is not None for each in report.not_watched)
    if output and format in ("perfetto", "folded"):  # their files have no room for it
        write_all(2, closing_text(report, 2).encode(errors="backslashreplace"))
    elif output and (report.lost or gaps):
        say(f"{report.lost:,} events lost, {gaps:,} processes not fully watched: see the end of {output}")
    _end_like(report, attached=pid is not None)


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
