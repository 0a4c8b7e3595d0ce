import vdsoscope
from vdsoscope.cli import options
from vdsoscope.render.json import print_json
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
    """List a vDSO's functions and the syscalls they can make.

    A vDSO function falls back to a syscall when it cannot answer in user space. This command finds those syscalls by
    reading the code. To see which calls really fall back on this machine, use 'vdsoscope verify'.

    \b
    Examples:
      vdsoscope symbols
      vdsoscope symbols --file vdso.so
    """
    file = options.chosen_file(path, file)
    result = vdsoscope.symbols(abi=abi, pid=pid, file=file, index=index)
    if json:
        print_json(result)
    else:
        show_symbols(Screen(), result)
