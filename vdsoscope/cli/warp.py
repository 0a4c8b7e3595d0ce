import contextlib
import signal
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from typer import Argument, Option

from vdsoscope.errors import InputError
from vdsoscope.render.screen import Screen, warn

if TYPE_CHECKING:
    from vdsoscope.commands.warp.request import Change, Request

SETTINGS = {"context_settings": {"allow_interspersed_args": False}}
_EXAMPLE = "vdsoscope warp --offset +31d -- date"
_CLOCK, _RUN = "Setting the clock", "Running the command"
_CHANGE = "Changing a running warp (with --control and no command)"


def _option(job: str, flag: str, help: str, value: str | None = None) -> Any:
    return Option(flag, help=help, metavar=value, rich_help_panel=job)


At = Annotated[str | None, _option(_CLOCK, "--at", "Set the date, such as '2038-01-19 03:14:00' or @SECONDS.", "WHEN")]
Offset = Annotated[
    str | None, _option(_CLOCK, "--offset", "Shift the date by this much, such as +31d or -1h30m.", "DURATION")
]
Freeze = Annotated[bool, _option(_CLOCK, "--freeze", "Stop the wall clock. Timeouts still expire.")]
Rate = Annotated[str | None, _option(_CLOCK, "--rate", "Run clocks, timeouts and timers N times as fast.", "N")]
Spec = Annotated[str | None, _option(_CLOCK, "-f", "Set the clock in faketime's format, such as '+14d x10'.", "SPEC")]
Files = Annotated[bool, _option(_RUN, "--files", "Warp the timestamps of files that change during the run.")]
SkipIdle = Annotated[bool, _option(_RUN, "--skip-idle", "Jump to the next timeout when every thread is waiting.")]
Seed = Annotated[int | None, _option(_RUN, "--seed", "Give the program the same random bytes on every run.", "N")]
Control = Annotated[
    str | None,
    _option(
        _RUN,
        "--control",
        "Create a Unix socket here, through which the clock can be changed later. With no COMMAND, connect to it.",
        "PATH",
    ),
]
Step = Annotated[
    str | None,
    _option(_CHANGE, "--step", "Move only the date by this much. Sleeps and timeouts are unaffected.", "DURATION"),
]
Advance = Annotated[
    str | None,
    _option(
        _CHANGE, "--advance", "Move every clock forward by this much, and fire the timers that become due.", "DURATION"
    ),
]
Thaw = Annotated[bool, _option(_CHANGE, "--thaw", "Restart a frozen wall clock.")]
Json = Annotated[bool, _option(_CHANGE, "--json", "Print the state of the clock as JSON.")]


def _warn(text: str) -> None:
    with contextlib.suppress(OSError):  # stderr may be closed, and the command must be seen to its end
        warn(text)


def _given(options: dict[str, object]) -> list[str]:
    return [flag for flag, value in options.items() if value is not None and value is not False]


def _run(words: list[str], request: "Request", control: str | None) -> NoReturn:
    from vdsoscope.engine.foreground import end_as_command
    from vdsoscope.engine.target import Target
    from vdsoscope.host.helpers import helper

    helper("tracer")
    from vdsoscope.commands.warp.handler import WarpRun

    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # the command must be seen to its end
    run = WarpRun(Target(command=tuple(words)), request, _warn, is_foreground=True)
    with contextlib.ExitStack() as stack:
        if control is not None:
            from vdsoscope.commands.warp.control import serving

            stack.enter_context(serving(control, run.change))
        end = run.run()
    if end.done.has_detached:
        _warn("the remaining processes have been killed, because they cannot run without vdsoscope")
    end_as_command(end.exit_status, end.signal)


def _steer(control: str, change: "Change", as_json: bool) -> None:
    from vdsoscope.commands.warp.control import send
    from vdsoscope.render.json import print_json
    from vdsoscope.render.warp import show_clock

    clock = send(control, change)
    if as_json:
        print_json(clock)
    else:
        show_clock(Screen(), clock)


def command(
    words: Annotated[list[str] | None, Argument(metavar="[--] COMMAND...", help="The program to run.")] = None,
    at: At = None,
    offset: Offset = None,
    freeze: Freeze = False,
    rate: Rate = None,
    spec: Spec = None,
    files: Files = False,
    skip_idle: SkipIdle = False,
    seed: Seed = None,
    control: Control = None,
    step: Step = None,
    advance: Advance = None,
    thaw: Thaw = False,
    json: Json = False,
) -> None:
    """Run a program with a different date or a faster clock.

    The program and all its child processes see the warped clock. The machine's clock does not change. If you start
    a warp with --control, you can change it while it runs with --advance, --step, --at, --rate, --freeze or --thaw.

    A WHEN without a time zone is local time. A DURATION has the units ms, s, m, h, d, w and y.

    \b
    Examples:
      vdsoscope warp --at '2038-01-19 03:14:00' -- ./server
      vdsoscope warp --offset +31d -- openssl verify -CAfile ca.pem cert.pem
      vdsoscope warp --rate 60 -- go test ./...
      vdsoscope warp --control clock.sock -- ./server
      vdsoscope warp --control clock.sock --advance 1h
    """
    from vdsoscope.commands.warp.request import make_change, make_request

    for_start = _given({"--offset": offset, "-f": spec, "--files": files, "--skip-idle": skip_idle, "--seed": seed})
    for_change = _given({"--step": step, "--advance": advance, "--thaw": thaw})
    if control is not None and not words and not for_start:
        _steer(control, make_change(at=at, step=step, advance=advance, rate=rate, freeze=freeze, thaw=thaw), json)
        return
    if for_change:
        raise InputError(
            f"{for_change[0]} only applies to a warp that is already running",
            "Give it with --control and no command, as in 'vdsoscope warp --control clock.sock --advance 1h'.",
        )
    request = make_request(
        at=at,
        offset=offset,
        freeze=freeze,
        rate=rate,
        spec=spec,
        files=files,
        skip_idle=skip_idle,
        seed=seed,
        is_steered=control is not None,
    )
    if not for_start and not _given({"--at": at, "--freeze": freeze, "--rate": rate, "--control": control}):
        raise InputError(
            "no clock option was given", f"Give --at, --offset, --freeze, --rate or -f, as in '{_EXAMPLE}'."
        )
    if not words:
        raise InputError("there is no command to run", f"Give one, as in '{_EXAMPLE}'.")
    if json:
        _warn("--json is ignored: it only applies with --control and no command.")
    _run(words, request, control)
