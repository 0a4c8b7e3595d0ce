"""The command line: options, one library call, then text or JSON."""

import contextlib
import errno
import gc
import importlib
import io
import os
import signal
import sys
from typing import Annotated

import vdsoscope
import vdsoscope.progress
from vdsoscope.cli import system_errors
from vdsoscope.errors import VdsoscopeError
from vdsoscope.host import launcher
from vdsoscope.render import progress
from vdsoscope.render.screen import Screen

COMMANDS = (
    "trace",
    "top",
    "audit",
    "verify",
    "doctor",
    "dump",
    "info",
    "symbols",
    "disasm",
    "where",
    "diff",
    "maps",
    "vvar",
    "bench",
    "kernel-path",
)
_HELP = """See what strace cannot: the calls that Linux serves from the vDSO.

\b
Examples:
  vdsoscope trace -- date           the calls that strace misses
  vdsoscope top                     which processes spend CPU on them
  vdsoscope audit                   what strace misses on this machine
  vdsoscope disasm clock_gettime    how that call works
"""


def _run(arguments: list[str]) -> None:
    import typer

    chosen = arguments[0] if arguments and arguments[0] in COMMANDS else None
    app = typer.Typer(
        help=_HELP,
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
        app.command(name, **getattr(module, "SETTINGS", {}))(module.command)
    app(arguments, prog_name="vdsoscope")


def _fail(error: VdsoscopeError) -> int:
    with contextlib.suppress(OSError):  # stderr may be what failed
        screen = Screen(sys.stderr)
        screen.line("vdsoscope: ", error.message)
        screen.line("  ", error.remedy)
    return error.exit_status


def main() -> None:
    gc.freeze()
    gc.set_threshold(100_000)  # start-up makes many objects and no garbage
    launcher.take_its_name()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a closed pipe ends the command quietly
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if os.isatty(2) and os.environ.get("TERM") != "dumb":
        vdsoscope.progress.listener = progress.show
    status: int | str | None = 0
    try:
        sys.stderr = sys.stderr or io.StringIO()
        if sys.stdout is None and sys.argv[1:2] != ["trace"]:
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
    if sys.argv[1:2] == ["trace"] and status in (1, 2, 3):  # any other status could be the command's
        status = 125
    if not isinstance(status, int | None):
        sys.exit(status)
    with contextlib.suppress(OSError, AttributeError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status or 0)  # tearing the interpreter down takes a tenth of a run
