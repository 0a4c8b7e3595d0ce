"""Disassemble an image, with the data page's fields named if that is asked for."""

from vdsoscope.host.source import load
from vdsoscope.listing.annotate import list_code
from vdsoscope.listing.results import Disassembly
from vdsoscope.listing.twin import find_twin
from vdsoscope.values import StrPath


def disasm(
    function: str | None = None,
    *,
    syntax: str = "intel",
    fields: bool = False,
    abi: str | None = None,
    pid: int | None = None,
    file: StrPath | None = None,
    index: int | None = None,
    debug_file: StrPath | None = None,
) -> Disassembly:
    """One export with the internal code that it reaches, or all code, annotated."""
    vdso = load(abi, pid, file, index)[0]
    return list_code(vdso, function, syntax, find_twin(vdso, debug_file))
