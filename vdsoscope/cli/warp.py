import contextlib
import signal
from typing import Annotated

from typer import Argument, Option

from vdsoscope.errors import InputError
from vdsoscope.render.screen import warn

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}
_EXAMPLE = "vdsoscope warp --offset +31d -- date"


def _warn(text: str) -> None:
    with contextlib.suppress(OSError):  # stderr may be closed, and the command must be seen to its end
        warn(text)


def command(
    words: Annotated[list[str] | None, Argument(metavar="[--] COMMAND...", help="The program to run.")] = None,
    at: Annotated[
        str | None, Option("--at", metavar="WHEN", help="Start at this date: ISO 8601, @SECONDS or spelt out.")
    ] = None,
    offset: Annotated[
        str | None, Option("--offset", metavar="DURATION", help="Start this far from the true date: +31d, -1h30m.")
    ] = None,
    freeze: Annotated[bool, Option("--freeze", help="The date stands still. Timeouts go on.")] = False,
    rate: Annotated[
        str | None, Option("--rate", metavar="N", help="Clocks, timeouts and timers run N times as fast.")
    ] = None,
    spec: Annotated[str | None, Option("-f", metavar="SPEC", help="All that in faketime's form: '+14d x10'.")] = None,
    files: Annotated[bool, Option("--files", help="Files that change meanwhile show their warped time.")] = False,
    json: Annotated[bool, Option("--json", hidden=True)] = False,
) -> None:
    """Run a program, and all that it starts, on another clock.

    \b
    Examples:
      vdsoscope warp --at '2038-01-19 03:14:00' -- ./server
      vdsoscope warp --offset +31d -- openssl verify -CAfile ca.pem cert.pem
      vdsoscope warp --rate 60 -- go test ./...
    """
    from vdsoscope.commands.warp.request import make_request
    from vdsoscope.engine.foreground import end_as_command
    from vdsoscope.engine.target import Target
    from vdsoscope.host.helpers import helper

    request = make_request(at=at, offset=offset, freeze=freeze, rate=rate, spec=spec, files=files)
    if not (freeze or files) and all(each is None for each in (at, offset, rate, spec)):
        raise InputError("no clock was given", f"Give --at, --offset, --freeze, --rate or -f, as in '{_EXAMPLE}'.")
    if not words:
        raise InputError("there is no command to run", f"Give one, as in '{_EXAMPLE}'.")
    helper("tracer")
    from vdsoscope.commands.warp.handler import WarpHandler, run_warped

    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # the command must be seen to its end
    end = run_warped(Target(command=tuple(words)), WarpHandler(request, _warn), is_foreground=True)
    if end.done.has_detached:
        _warn("the processes that still ran have been killed, as they cannot run on without the warp")
    end_as_command(end.exit_status, end.signal)
