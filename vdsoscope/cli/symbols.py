import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.json import print_json
from vdsoscope.render.next_for_images import (
    ImageChoice,
    after_symbols,
)
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen
from vdsoscope.render.symbols import show_symbols


def command(
    path: options.Path = None,
    abi: options.Abi = None,
    pid: options.Pid = None,
    file: options.File = None,
    index: options.Index = None,
    json: options.Json = False,
) -> None:
    """List the exports and the syscalls they fall back to.

    \b
    Example:
      vdsoscope symbols --file vdso.so
    """
    file = options.chosen_file(path, file)
    result = vdsoscope.symbols(abi=abi, pid=pid, file=file, index=index)
    if json:
        print_json(result)
    else:
        show_symbols(Screen(), result)
        show_next(Screen(), after_symbols(result, ImageChoice(abi, pid, file, index)))
