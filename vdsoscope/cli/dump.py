import sys
from typing import Annotated

from typer import Option

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render import progress
from vdsoscope.render.dump import show_dump
from vdsoscope.render.json import print_json
from vdsoscope.render.next_for_images import after_dump
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen, warn

_WHAT = "What to write"


def command(
    output: Annotated[
        str,
        Option("-o", "--output", metavar="FILE", help="Write to FILE, or - for stdout.", rich_help_panel=_WHAT),
    ] = "vdso.so",
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.", rich_help_panel=_WHAT)] = False,
    symbols: Annotated[
        bool,
        Option(
            "--symbols", help="Add symbols that name the internal functions, for gdb and perf.", rich_help_panel=_WHAT
        ),
    ] = False,
    abi: options.Abi = None,
    pid: options.Pid = None,
    file: options.File = None,
    index: options.Index = None,
    debug_file: options.DebugFile = None,
    json: options.Json = False,
) -> None:
    """Save the vDSO to a file.

    The vDSO is a small ELF shared library that the kernel maps into every process. It has no file of its own on disk.
    The dump is an exact copy, which readelf, objdump and 'vdsoscope disasm --file' can read.

    \b
    Examples:
      vdsoscope dump
      vdsoscope dump --abi i386 -o vdso32.so
      vdsoscope dump --symbols
    """
    if output == "-" and json:
        raise vdsoscope.InputError("-o - and --json both write to stdout", "Give -o a file name.")
    if output == "-" and sys.stdout.isatty() and not force:
        raise vdsoscope.InputError("stdout is a terminal, and the image is binary", "Pipe it, or give -o a file name.")
    if output == "-" and force and not sys.stdout.isatty():
        warn("--force is ignored: the output goes to stdout, so no file is replaced.")
    result = vdsoscope.dump(
        None if output == "-" else output,
        force=force, abi=abi, pid=pid, file=file, index=index, symbols=symbols, debug_file=debug_file,
    )  # fmt: skip
    if output == "-":
        progress.clear()
        sys.stdout.buffer.write(result.data)
    elif json:
        print_json(result)
    else:
        show_dump(Screen(sys.stderr if output == "/dev/stdout" else None), result)
        show_next(Screen(), after_dump(result))
