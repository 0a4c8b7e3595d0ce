"""An image with a .symtab that names its internal code."""

import importlib.util
import json
import os
import subprocess
import sys

from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.image import elf
from vdsoscope.image.elf import Damaged
from vdsoscope.image.vdso import Vdso
from vdsoscope.importing import own_import_path
from vdsoscope.listing.annotate import list_code
from vdsoscope.listing.debug_file import SYMBOL_SIZES, WRITTEN_BY_US, DebugFile, defined_symbols
from vdsoscope.shortages import remedy_for

LONGEST_WRITE = 120  # seconds
_CHILD = os.path.join(os.path.dirname(__file__), "lief_child.py")
_STB_LOCAL = 0
_SHF_ALLOC = 2
_WHOLE_IMAGE = "Dump the vDSO again from a process, a core file or a kernel image, or leave --symbols out."

Internal = tuple[str, int, int, bool]  # name, link address, size, and whether the name is inferred
_Row = tuple[str, int, int, int, int]  # name, value, size, binding and section


def internal_functions(vdso: Vdso, debug_file: DebugFile | None) -> list[Internal]:
    """The debug file's functions, and those inferred from the code that neither it nor an export covers."""
    exported = {vdso.arch.code_address(export.address): export.size for export in vdso.functions}
    known = {**(debug_file.sizes if debug_file else {}), **exported}
    listed = {}
    for function in list_code(vdso, None, debug_file=debug_file).functions:
        code = [each for each in function.instructions if each.reached or not each.padding]
        # Bytes that have no name and never run are data, such as powerpc's offsets before a function.
        if code and (not debug_file or function.address in debug_file.functions or any(each.reached for each in code)):
            listed[int(function.address)] = function.name, code[-1].address + len(code[-1].bytes) - function.address
    found = [
        (name, address, size, True)
        for address, (name, size) in listed.items()
        if not any(0 <= address - start < max(length, 1) for start, length in known.items())
    ]
    if debug_file:
        found += [
            (name, address, debug_file.sizes[address] or listed.get(address, (name, 0))[1], False)
            for address, name in debug_file.functions.items()
            if address not in exported
        ]
    return sorted(found, key=lambda function: function[1])


def _section_of(vdso: Vdso, name: str, value: int) -> int:
    address = vdso.arch.code_address(value)
    for index, section in enumerate(vdso.elf.sections):
        if section.flags & _SHF_ALLOC and 0 <= address - section.address < section.size:
            return index
    raise InputError(f"{vdso.origin} has no section that holds {name}", _WHOLE_IMAGE)


def _rows(vdso: Vdso, internal: list[Internal]) -> list[_Row]:
    """With the exports, since perf reads no .dynsym beside a .symtab."""
    thumb_bit = next((export.address - vdso.arch.code_address(export.address) for export in vdso.functions), 0)
    rows = [(name, address | thumb_bit, size, _STB_LOCAL) for name, address, size, _ in internal]
    rows += [(export.name, export.address, export.size, export.bind) for export in vdso.functions]
    return [(name, value, size, binding, _section_of(vdso, name, value)) for name, value, size, binding in rows]


def _without_padding(vdso: Vdso) -> bytes:
    header = vdso.elf.header
    ends = [section.offset + section.size for section in vdso.elf.sections if section.type != elf.SHT_NOBITS]
    end = max(vdso.loaded, header.e_shoff + header.e_shnum * header.e_shentsize, *ends)
    if end > len(vdso.data):
        raise InputError(f"{vdso.origin} has a section that runs past its end", _WHOLE_IMAGE)
    return vdso.data[:end]


def _by_lief(vdso: Vdso, rows: list[_Row]) -> bytes:
    """Empty if it failed."""
    request = {
        "image": _without_padding(vdso).hex(),
        "entry_size": SYMBOL_SIZES[vdso.elf.bits],
        "mark": WRITTEN_BY_US,
        "absolute": elf.SHN_ABS,
        "functions": rows,
    }
    command = [sys.executable, "-I", "-S", _CHILD, *own_import_path()]
    try:
        done = subprocess.run(
            command, input=json.dumps(request).encode(), capture_output=True, timeout=LONGEST_WRITE, check=False
        )
    except subprocess.TimeoutExpired:
        return b""
    except OSError as error:
        raise UnavailableError(
            f"cannot start the process that adds the symbols: {error.strerror}", remedy_for(error, "Try again.")
        ) from None
    return b"" if done.returncode else done.stdout


def _is_faithful(vdso: Vdso, data: bytes, rows: list[_Row]) -> bool:
    """lief reports no failure, so its work is read back. Of the loaded part, only the ELF header may differ."""
    try:
        written = Vdso(data, vdso.origin, vdso.placement)
        symbols = {(name, value, size) for name, value, size, _ in defined_symbols(written.elf)}
    except Damaged:
        return False
    loaded = slice(vdso.elf.header.e_ehsize, vdso.loaded)
    return (
        data[loaded] == vdso.data[loaded]
        and all(written.elf.sections[index : index + 1] == [vdso.elf.sections[index]] for *_, index in rows)
        and symbols >= {row[:3] for row in rows}
    )


def with_symbol_table(vdso: Vdso, internal: list[Internal]) -> bytes:
    # gdb places a debug file by its sections' names and addresses, so made-up ones would shift every name.
    if not vdso.elf.sections:
        raise InputError(f"{vdso.origin} has no section headers, which gdb and perf need", _WHOLE_IMAGE)
    if not importlib.util.find_spec("lief"):
        raise UnavailableError("the lief package is not installed", "Install it with pip, or leave --symbols out.")
    rows = _rows(vdso, internal)
    data = _by_lief(vdso, rows)
    if not _is_faithful(vdso, data, rows):
        raise InputError(f"lief could not add symbols to {vdso.origin} without changing the rest", _WHOLE_IMAGE)
    return data
