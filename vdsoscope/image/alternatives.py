"""The code that the kernel may patch in at boot, depending on the CPU."""

from typing import NamedTuple

from vdsoscope.arch.base import AlternativeFormat
from vdsoscope.image.vdso import Vdso

_MAX_ENTRIES = 1024
_MAX_SIZE = 256
_SHORTEST_RUN = 3


class Alternative(NamedTuple):
    site: int
    size: int
    code: int
    code_size: int  # 0: the site becomes no-ops
    feature: int


def _table(vdso: Vdso, form: AlternativeFormat, start: int, end: int) -> list[Alternative]:
    """The sound entries from `start` on. Each address is relative to its own field, or on ppc to its entry."""
    entry, names = vdso.elf.layout(form.fields), form.names.split()
    first_code = min((vdso.arch.code_address(e.address) for e in vdso.functions), default=0) - 4096
    found: list[Alternative] = []
    for at in range(start, min(end, vdso.loaded) - entry.size + 1, entry.size):
        row = dict(zip(names, entry.unpack_from(vdso.data, at), strict=True))
        if "site_end" in row:
            row |= {
                "size": row["site_end"] - row["site"],
                "code_size": row["code_end"] - row["code"],
                "code": row["code"] - 4,
            }
        site, code = vdso.base + at + row["site"], vdso.base + at + 4 + row["code"]
        size, code_size = row["size"], row.get("code_size", row["size"])
        sound = first_code <= site < vdso.base + at and site % vdso.arch.alignment == 0 and vdso.holds(site, size)
        if not (
            sound
            and 0 <= code_size <= size <= _MAX_SIZE
            and size
            and (not code_size or (code > site and vdso.holds(code, code_size)))
        ):
            break
        found.append(Alternative(site, size, code, code_size, row["feature"]))
        if len(found) == _MAX_ENTRIES:
            break
    return found


def _search(vdso: Vdso, form: AlternativeFormat) -> list[Alternative]:
    """Without section headers: the table lies after the code, and starts with a small negative offset."""
    start = max((vdso.arch.code_address(e.address) + e.size for e in vdso.functions), default=vdso.base) - vdso.base
    before = (
        2 * (vdso.elf.endian == "little")
        + 16 * (form.names[0] == "f")
        + 4 * (form.names[0] == "f" and vdso.elf.endian == "big")
    )
    at = start - 1
    for _ in range(_MAX_ENTRIES):
        if (at := vdso.data.find(b"\xff\xff", at + 1, vdso.loaded)) < 0:
            break
        if at >= before and len(found := _table(vdso, form, at - before, vdso.loaded)) >= _SHORTEST_RUN:
            return found
    return []


def alternatives_of(vdso: Vdso) -> list[Alternative]:
    """The entry's format has changed over the years, so the one that explains most entries is taken."""
    tables = []
    for form in vdso.arch.alternatives:
        if section := vdso.elf.section(form.section):
            tables.append(_table(vdso, form, section.offset, section.offset + section.size))
        elif not vdso.elf.sections:
            tables.append(_search(vdso, form))
    return max(tables, key=len, default=[])
