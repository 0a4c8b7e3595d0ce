import itertools

import vdsoscope
from vdsoscope.cli import options
from vdsoscope.cli.render import Cell, Screen, fallback_text, print_json


def command(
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
    result = vdsoscope.symbols(abi=abi, pid=pid, file=file, index=index)
    if json:
        print_json(result)
        return
    screen = Screen()
    by_version = sorted(result.symbols, key=lambda symbol: symbol.version or "")
    for n, (version, members) in enumerate(itertools.groupby(by_version, lambda symbol: symbol.version)):
        screen.heading(f"{result.abi} exports, {f'version {version}' if version else 'without a version'}", n > 0)
        rows: list[tuple[Cell, ...]] = []
        for _, (first, *aliases) in itertools.groupby(members, lambda symbol: symbol.address):
            rows.append((hex(first.address), str(first.size), first.name, fallback_text(first.fallbacks)))
            rows += [("", "", (f"  = {alias.name} ({alias.bind.lower()})", "dim"), "") for alias in aliases]
        screen.table(rows, (">address", ">size", "name", "can end in the syscall"))
    if result.limits:
        screen.line((result.limits, "yellow"))
