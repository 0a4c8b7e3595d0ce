"""Copy an image out, byte for byte or with symbols for its internal code."""

import os
from dataclasses import dataclass, field, replace

from vdsoscope.errors import InputError
from vdsoscope.host.source import load
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import Address, StrPath


@dataclass(frozen=True)
class InternalFunction:
    """Code that the image does not export. `inferred` says that the name is ours, and not the kernel's."""

    name: str
    address: Address
    size: int
    inferred: bool


@dataclass(frozen=True)
class Dump:
    """An image's bytes, and the file that they were written to, if any."""

    path: str | None
    size: int
    sha256: str
    abi: str
    data: bytes = field(repr=False)
    functions: tuple[InternalFunction, ...] | None = None  # those that were given symbols, if that was asked for
    debug_file: str | None = None  # the path of the file that their names come from
    gdb_commands: tuple[str, ...] = ()  # these two need a file and a build id
    perf_commands: tuple[str, ...] = ()
    build_id: str | None = field(default=None, repr=False)
    exports: tuple[str, ...] = field(default=(), repr=False)  # the exported functions, by their short names


def _of(vdso: Vdso, path: str | None, data: bytes) -> Dump:
    import hashlib

    sha256, exports = hashlib.sha256(data).hexdigest(), tuple(sorted(vdso.by_short_name))
    return Dump(path, len(data), sha256, vdso.abi, data, build_id=vdso.build_id, exports=exports)


def _with_symbols(vdso: Vdso, path: str | None, debug_file: StrPath | None) -> Dump:
    from vdsoscope.commands.dump.symbol_table import internal_functions, with_symbol_table
    from vdsoscope.listing.debug_file import find_debug_file

    found = find_debug_file(vdso, debug_file)
    internal = internal_functions(vdso, found)
    return replace(
        _of(vdso, path, with_symbol_table(vdso, internal)),
        functions=tuple(InternalFunction(name, Address(at), size, inferred) for name, at, size, inferred in internal),
        debug_file=found.path if found else None,
    )


def _with_commands(result: Dump) -> Dump:
    from vdsoscope.commands.dump.recipes import for_gdb, for_perf

    if not (result.path and result.build_id and os.path.isfile(result.path)):
        return result
    path = os.path.realpath(result.path)
    return replace(result, gdb_commands=for_gdb(path, result.build_id), perf_commands=for_perf(path, result.build_id))


def dump(
    output: StrPath | None = None,
    *,
    force: bool = False,
    abi: str | None = None,
    pid: int | None = None,
    file: StrPath | None = None,
    index: int | None = None,
    symbols: bool = False,
    debug_file: StrPath | None = None,
) -> Dump:
    """The image, byte for byte. It is also written to `output`, if that is given.

    With `symbols` it gains a symbol table that names its internal functions, for gdb and perf. The names are those
    of its debug file, or else inferred ones. Without `debug_file`, that file is looked for in the usual places.
    """
    from vdsoscope.saving import save

    if debug_file is not None and not symbols:
        raise InputError("--debug-file works only with --symbols", "Add --symbols, or leave --debug-file out.")
    vdso, _ = load(abi, pid, file, index)
    path = None if output is None else os.fspath(output)
    result = _with_symbols(vdso, path, debug_file) if symbols else _of(vdso, path, vdso.data)
    if path is not None:
        save(path, result.data, replace=force)
    return _with_commands(result) if symbols else result
