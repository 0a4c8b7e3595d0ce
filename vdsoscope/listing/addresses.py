"""A place in the image, from the way that someone wrote it."""

import re
from collections.abc import Sequence

from vdsoscope.calls import short_name
from vdsoscope.errors import InputError
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.results import DisassembledFunction

HEX = r"(?:0[xX])?[0-9a-fA-F]{1,16}"
_NUMBER = re.compile(rf"(?:\[vdso\]\s*\+\s*|sub_)?({HEX})")
# gdb counts from a symbol in decimal. The kernel adds the symbol's size, and objdump its version.
_NAMED = re.compile(
    r"<?([A-Za-z_][\w.$]*)(?:@@?[\w.]+)?(?:\s*\+\s*(?:0[xX]([0-9a-fA-F]{1,16})|([0-9]{1,19}))(?:/0x[0-9a-f]+)?)?>?"
)


def _start_of(vdso: Vdso, name: str, functions: Sequence[DisassembledFunction]) -> int | None:
    exports = {export.name: vdso.arch.code_address(export.address) for export in vdso.functions}
    starts = {function.name: int(function.address) for function in functions} | exports
    if name in starts:
        return starts[name]
    if export := vdso.by_short_name.get(short_name(name)):
        return exports[export.name]
    if re.fullmatch(f"sub_{HEX}", name):
        return from_number(vdso, int(name.removeprefix("sub_"), 16))
    return None


def named_address(vdso: Vdso, text: str, functions: Sequence[DisassembledFunction]) -> int | None:
    """The link address of NAME or NAME+OFFSET, which may lie outside the image."""
    found = _NAMED.fullmatch(text)
    if not found or (start := _start_of(vdso, found[1], functions)) is None:
        return None
    return start + (int(found[2], 16) if found[2] else int(found[3] or 0))


def process_base(vdso: Vdso) -> int | None:
    """Where the user's process had the image. This machine's comes from a helper, whose addresses nobody has seen."""
    return vdso.placement.address if vdso.placement and not vdso.is_this_machines else None


def from_number(vdso: Vdso, number: int) -> int:
    """The link address of an offset, a link address, or an address in the process that the image came from."""
    base = process_base(vdso)
    if base is not None and 0 <= number - base < len(vdso.data):
        return vdso.base + number - base
    return number if vdso.holds(number) else vdso.base + number


def link_address(vdso: Vdso, text: str, functions: Sequence[DisassembledFunction]) -> int | None:
    """None if `text` is no address and no known name. What is one, but lies outside the image, is an error.

    A bare number is hexadecimal.
    """
    text = text.strip()
    address = named_address(vdso, text, functions)
    if address is None:
        if not (found := _NUMBER.fullmatch(text)):
            return None
        address = from_number(vdso, int(found[1], 16))
    if not vdso.holds(address):
        raise InputError(
            f"{text} lies outside this {vdso.abi} vDSO, which is {vdso.loaded:#x} bytes long",
            "Give an offset from its start. An address in a process needs that process's --pid, or its core as --file.",
        )
    return address
