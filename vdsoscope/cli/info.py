import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.info import show_info
from vdsoscope.render.json import print_json
from vdsoscope.render.next_for_images import (
    ImageChoice,
    list_exports,
)
from vdsoscope.render.next_steps import show_next
from vdsoscope.render.screen import Screen


def command(
    path: options.Path = None,
    abi: options.Abi = None,
    pid: options.Pid = None,
    file: options.File = None,
    index: options.Index = None,
    json: options.Json = False,
) -> None:
    """Say which vDSO this is, and how it is laid out.

    \b
    Examples:
      vdsoscope info /boot/vmlinuz
      vdsoscope info --pid 1234
    """
    file = options.chosen_file(path, file)
    info = vdsoscope.info(abi=abi, pid=pid, file=file, index=index)
    if json:
        print_json(info)
    else:
        show_info(Screen(), info)
        show_next(Screen(), list_exports(ImageChoice(abi, pid, file, index)))
