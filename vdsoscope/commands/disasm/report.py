"""Disassemble an image, with the data page's fields named if that is asked for."""

from dataclasses import replace

from vdsoscope.commands.disasm.listing import Disassembly, list_code
from vdsoscope.errors import InputError
from vdsoscope.host.source import load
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
) -> Disassembly:
    """One export with the internal code that it reaches, or all code, annotated."""
    if fields and file is not None:
        raise InputError("--fields needs the running kernel's data page", "Leave out --file, or --fields.")
    vdso = load(abi, pid, file, index)[0]
    if not fields:
        return list_code(vdso, function, syntax)
    from vdsoscope.commands.disasm.fields import field_names

    names = field_names(vdso)
    listing = list_code(vdso, function, syntax, (names or {}).get)
    return listing if names else replace(listing, limits="No layout of the data page validated, so no field is named.")
