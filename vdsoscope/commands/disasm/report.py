"""Disassemble an image, or step one real call."""

from vdsoscope.errors import InputError
from vdsoscope.host.source import load
from vdsoscope.listing.annotate import list_code
from vdsoscope.listing.debug_file import find_debug_file
from vdsoscope.listing.results import Disassembly
from vdsoscope.values import StrPath


def disasm(
    function: str | None = None,
    *,
    syntax: str = "intel",
    abi: str | None = None,
    pid: int | None = None,
    file: StrPath | None = None,
    index: int | None = None,
    debug_file: StrPath | None = None,
    run: bool = False,
) -> Disassembly:
    """One export with the internal code that it reaches, or all code, annotated.

    With `run`, or a function such as "clock_gettime:MONOTONIC", a real call is stepped too: see `path` and `call`.
    """
    if not run and ":" not in (function or ""):
        vdso = load(abi, pid, file, index)[0]
        return list_code(vdso, function, syntax, find_debug_file(vdso, debug_file))
    if function is None:
        raise InputError("--run needs a function to call", "Name one, as in 'vdsoscope disasm clock_gettime --run'.")
    if file is not None or pid is not None:
        option = "--pid" if file is None else "--file"
        raise InputError(
            f"a real call can only run on this machine's vDSO, so {option} cannot apply",
            f"Leave out {option} to run the call. To list the code instead, leave out --run and the clock.",
        )
    from vdsoscope.commands.disasm.path import run_call

    vdso = load(abi, None, None, index)[0]
    return run_call(vdso, function, syntax, find_debug_file(vdso, debug_file))
