"""The public functions that read one image. Each loads only the modules that it needs."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from vdsoscope.errors import InputError
from vdsoscope.image.source import StrPath, load

if TYPE_CHECKING:
    from vdsoscope.image.describe import Info
    from vdsoscope.image.exports import Symbols
    from vdsoscope.image.listing import Disassembly


@dataclass(frozen=True)
class Dump:
    path: str | None
    size: int
    sha256: str
    abi: str
    data: bytes = field(repr=False)


def dump(
    output: StrPath | None = None,
    *,
    force: bool = False,
    abi: str | None = None,
    pid: int | None = None,
    file: StrPath | None = None,
    index: int | None = None,
) -> Dump:
    """The image, byte for byte. It is also written to `output`, if that is given."""
    import hashlib
    import os

    from vdsoscope.saving import save

    vdso, _ = load(abi, pid, file, index)
    path = None if output is None else os.fspath(output)
    if path is not None:
        save(path, vdso.data, replace=force)
    return Dump(path, len(vdso.data), hashlib.sha256(vdso.data).hexdigest(), vdso.abi, vdso.data)


def info(
    *, abi: str | None = None, pid: int | None = None, file: StrPath | None = None, index: int | None = None
) -> "Info":
    """Which image this is: identity, segments, sections and notes."""
    from vdsoscope.image.describe import describe

    return describe(*load(abi, pid, file, index))


def symbols(
    *, abi: str | None = None, pid: int | None = None, file: StrPath | None = None, index: int | None = None
) -> "Symbols":
    """The exports, each with the syscalls that it can end in."""
    from vdsoscope.image.exports import list_symbols

    return list_symbols(load(abi, pid, file, index)[0])


def disasm(
    function: str | None = None,
    *,
    syntax: str = "intel",
    fields: bool = False,
    abi: str | None = None,
    pid: int | None = None,
    file: StrPath | None = None,
    index: int | None = None,
) -> "Disassembly":
    """One export with the internal code that it reaches, or all code, annotated."""
    from vdsoscope.image.listing import list_code

    if fields and file is not None:
        raise InputError("--fields needs the running kernel's data page", "Leave out --file, or --fields.")
    vdso = load(abi, pid, file, index)[0]
    if not fields:
        return list_code(vdso, function, syntax)
    from vdsoscope.datapage.fields import field_names

    names = field_names(vdso)
    listing = list_code(vdso, function, syntax, (names or {}).get)
    return listing if names else replace(listing, limits="No layout of the data page validated, so no field is named.")
