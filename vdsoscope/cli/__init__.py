"""The command line: options, one library call, then text or JSON."""

import contextlib
import errno
import gc
import importlib
import io
import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import vdsoscope
import vdsoscope.progress
from vdsoscope.cli import system_errors
from vdsoscope.errors import VdsoscopeError
from vdsoscope.host import launcher
from vdsoscope.render import progress
from vdsoscope.render.screen import Screen

if TYPE_CHECKING:
    from typer import Typer

_JOBS = {
    "Find the calls that strace misses": ("top", "trace", "audit"),
    "Run a program at another date or speed": ("warp",),
    "Check this machine's clock": ("doctor", "verify", "vvar", "maps"),
    "Inspect a vDSO, or explain a crash in it": ("dump", "info", "symbols", "disasm", "where", "diff"),
    "Measure vDSO calls and syscalls": ("bench", "kernel-path"),
}
_JOB_OF = {name: job for job, names in _JOBS.items() for name in names}
COMMANDS = tuple(_JOB_OF)
# These commands stand in for a program that they run, and end as it did. Any low status could be the program's, so
# their own errors give 125, as env's do. A program that cannot be run gives 126 or 127, which `CannotRun` carries.
STAND_INS = ("trace", "warp")
_OWN_ERROR_OF_STAND_IN = 125
_HELP = """Inspect the vDSO, see what strace misses, and fake the time for a program.

Linux maps a small library, the vDSO, into every process. It answers calls such as clock_gettime without entering the
kernel, so strace and seccomp never see them.

\b
Where to start:
  vdsoscope disasm clock_gettime           see how a clock read works
  vdsoscope top                            find who reads the clock most
  vdsoscope trace --by caller -- date      find the code that reads it
  vdsoscope warp --offset +31d -- date     run a program 31 days ahead
  vdsoscope where core                     explain a crash in the vDSO
  vdsoscope audit --seccomp profile.json   check a seccomp profile
  vdsoscope doctor                         find why clock reads are slow
"""


def make_app(chosen: str | None = None) -> "Typer":
    """The command line with only the chosen command, or else with all of them."""
    import typer

    from vdsoscope.cli.help import GroupedCommands
    from vdsoscope.cli.parsing import Command

    app = typer.Typer(
        cls=GroupedCommands,
        help=_HELP,
        epilog="Run 'vdsoscope COMMAND --help' for a command's options and examples.",
        add_completion=chosen is None,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    def show_version(wanted: bool) -> None:
        if wanted:
            print(f"vdsoscope {vdsoscope.__version__}")
            raise typer.Exit

    @app.callback()
    def options(
        version: Annotated[
            bool, typer.Option("--version", help="Show the version.", callback=show_version, is_eager=True)
        ] = False,
    ) -> None:
        pass

    for name in [chosen] if chosen else COMMANDS:  # building them all would slow every run
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        settings: dict[str, Any] = {"cls": Command, **getattr(module, "SETTINGS", {})}
        app.command(name, rich_help_panel=_JOB_OF[name], **settings)(module.command)
    return app


def _run(arguments: list[str]) -> None:
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    chosen = arguments[0] if arguments and arguments[0] in COMMANDS else None
    make_app(chosen)(arguments, prog_name="vdsoscope")


def _fail(error: VdsoscopeError) -> int:
    with contextlib.suppress(OSError):  # stderr may be what failed
        screen = Screen(sys.stderr)
        screen.line("vdsoscope: ", error.message)
        screen.line("  ", error.remedy)
    return error.exit_status


def _losing_nothing(stream: TextIO) -> TextIO:
    """Under PYTHONUNBUFFERED, Python drops the rest of a write that a signal cuts short. A buffer writes it all."""
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if isinstance(stream.buffer, io.RawIOBase):
        stream = io.TextIOWrapper(io.BufferedWriter(stream.buffer), stream.encoding, line_buffering=True)
    stream.reconfigure(errors="backslashreplace")
    return stream


def main() -> None:
    gc.freeze()
    gc.set_threshold(100_000)  # start-up makes many objects and no garbage
    launcher.take_its_name()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe ends the command quietly
    sys.stdout, sys.stderr = _losing_nothing(sys.stdout), _losing_nothing(sys.stderr)
    if os.isatty(2) and os.environ.get("TERM") != "dumb":
        vdsoscope.progress.listener = progress.show
    is_stand_in = len(sys.argv) > 1 and sys.argv[1] in STAND_INS
    status: int | str | None = 0
    try:
        sys.stderr = sys.stderr or io.StringIO()
        if sys.stdout is None and not is_stand_in:
            raise VdsoscopeError("stdout is closed", "Redirect it to a file, or to /dev/null.")
        try:
            _run(sys.argv[1:])
        except SystemExit as done:
            status = done.code
        if sys.stdout:
            sys.stdout.flush()
    except VdsoscopeError as error:
        status = _fail(error)
    except OSError as error:
        status = _fail(system_errors.explain(error))
    except MemoryError:
        status = _fail(system_errors.explain(OSError(errno.ENOMEM, os.strerror(errno.ENOMEM), "Python")))
    if is_stand_in and status in (1, 2, 3):
        status = _OWN_ERROR_OF_STAND_IN
    if not isinstance(status, int | None):
        sys.exit(status)
    with contextlib.suppress(OSError, AttributeError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status or 0)  # tearing the interpreter down takes a tenth of a run
