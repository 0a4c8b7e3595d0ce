"""Interpreters whose frames vdsoscope cannot read. A report says so, since its callers are then not the user's."""

import os
import re

from vdsoscope.engine.callers.native import NativeObject
from vdsoscope.programs.program import Program

_BY_FILE_NAME = {
    "Ruby": re.compile(r"ruby[\d.]*|libruby[-.].*"),
    "PHP": re.compile(r"php(-fpm|-cgi)?[\d.]*|libphp[\d.]*so.*"),
    "Perl": re.compile(r"perl[\d.]*|libperl\.so.*"),
    "Lua": re.compile(r"lua(jit)?[-\d.]*|liblua(jit)?[-\d.]*so.*"),
}
_BUN_VERSION = re.compile(rb"\0BUN_\d")  # of its exports


def is_bun(program: Program) -> bool:
    """By its content: a program that Bun has compiled can have any name."""
    names = None if program.has_shrunk else program.elf.section(".dynstr")
    return bool(names and (program.elf.section(".bun") or _BUN_VERSION.search(program.elf.strings)))


def unread_language(holder: NativeObject) -> str | None:
    """The language that this file interprets, if it is one of those."""
    name = os.path.basename(holder.name).removesuffix(" (deleted)")
    by_name = next((language for language, files in _BY_FILE_NAME.items() if files.fullmatch(name)), None)
    return by_name or ("JavaScript under Bun" if holder.once(is_bun) else None)


def note_for(language: str, path: str) -> str:
    return (
        f"The frames of {language} cannot be named, so its calls are listed under the interpreter's own machine code, "
        f"in {path}. The counts are not affected."
    )
