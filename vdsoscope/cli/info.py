import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.info import show_info
from vdsoscope.render.json import print_json
from vdsoscope.render.screen import Screen


def command(
    path: options.Path = None,
    abi: options.Abi = None,
    pid: options.Pid = None,
    file: options.File = None,
    index: options.Index = None,
    json: options.Json = False,
) -> None:
    """Show a vDSO's ABI, kernel version and build id.

    For a kernel image, it also lists every vDSO inside. Add -v for the ELF segments, sections and notes.

    \b
    Examples:
      vdsoscope info
      vdsoscope info /boot/vmlinuz
      vdsoscope info --pid 1234
    """
    file = options.chosen_file(path, file)
    info = vdsoscope.info(abi=abi, pid=pid, file=file, index=index)
    if json:
        print_json(info)
    else:
        show_info(Screen(), info)
