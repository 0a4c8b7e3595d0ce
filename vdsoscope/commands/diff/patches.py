"""Where two copies of one build differ, byte for byte, and where each patch leads."""

import bisect
from dataclasses import dataclass

from vdsoscope.arch.base import BRANCH, CALL, JUMP, RETURN, STOP
from vdsoscope.arch.state import ADDRESS, NUMBER, STACK, State, known
from vdsoscope.image import elf
from vdsoscope.image.layout import Layout
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import Address

_GAP = 4  # a patch may leave a byte or two as they were
_MOST_PATCHES = 256
_MOST_SHOWN = 12  # instructions of one patch
_MOST_BYTES = 16


@dataclass(frozen=True)
class Patch:
    """A run of bytes in which two copies of one build differ, with what stands there in each."""

    address: Address  # as linked
    size: int
    place: str  # the function or the table that it is in
    kind: str  # "alternative": what the kernel may patch in at boot; else "patch"
    a: tuple[str, ...]
    b: tuple[str, ...]
    leads_to: str | None
    target: Address | None  # in the process, where the patch leaves the vDSO
    cut: bool = False  # `a` and `b` have only its start
    abi: str | None = None


def _essence(layout: Layout, start: int, size: int) -> list[str]:
    code = (i for i in layout.instructions(start, size) if not layout.arch.is_padding(i))
    return [f"{i.flow} {i.target}" if i.target else i.text for i in code if i.target != start + size]


def _replacement_at(table: Layout, side: Layout, site: int) -> list[str] | None:
    """What `side` holds there, if it is one of the replacements that `table` allows."""
    entries = [each for each in table.alternatives if each.site == site]
    held = _essence(side, site, max(each.size for each in entries))
    return held if any(held == _essence(table, each.code, each.code_size) for each in entries) else None


def _alternative_sites(clean: Layout, patched: Layout) -> set[int]:
    """Lest a patch hide at such a site, each side must hold a replacement there, or be the image as it was built."""
    held = {
        each.site: [_replacement_at(clean, side, each.site) for side in (clean, patched)] for each in clean.alternatives
    }
    booted = any(first and first == second for first, second in held.values())  # then both have been through a boot
    as_built = [not booted and not side.vdso.placement for side in (clean, patched)]
    return {
        site
        for site, pair in held.items()
        if pair != [None, None]
        and all(each is not None or excused for each, excused in zip(pair, as_built, strict=True))
    }


def _describe(vdso: Vdso, address: int) -> str:
    for line in vdso.placement.maps if vdso.placement else ():
        if line.start <= address < line.end:
            name = (
                f"{line.name} + {address - line.start + line.offset:#x}"
                if line.name
                else f"anonymous {line.perms} memory"
            )
            return f"{address:#x}, in {name}"
    return f"{address:#x}"


def _linked(vdso: Vdso, link_address: int) -> tuple[str, Address | None]:
    offset = vdso.offset_of(link_address)
    if 0 <= offset < len(vdso.data):
        return f"the vDSO's own {'code' if offset < vdso.loaded else 'padding'}, at {link_address:#x}", None
    if not vdso.placement:
        return f"outside the vDSO, {offset:+#x} from its start", None
    address = vdso.placement.address + offset & vdso.arch.mask
    return _describe(vdso, address), Address(address)


def _destination(layout: Layout, pc: int, end: int) -> tuple[str | None, Address | None]:
    """Run the patch until it leaves."""
    arch, vdso = layout.arch, layout.vdso
    state = State({arch.stack_pointer: known(STACK, 0)}, layout.code.constant)
    for insn in layout.instructions(pc, end - pc + _GAP * 4):
        if insn.pc >= end and insn.pc > pc and not (insn.entry or (insn.flow == JUMP and insn.target is None)):
            break  # only the way out may lie past the bytes that differ
        if insn.entry:
            names = arch.syscalls_at(insn, arch.syscall_number(insn, state))
            return f"the syscall {' or '.join(sorted(names or ['that the caller picks']))}", None
        if insn.flow in (JUMP, CALL, BRANCH, RETURN):
            if insn.target is not None:
                return _linked(vdso, arch.code_address(insn.target))
            value = (
                state.load(state.get(arch.stack_pointer)) if insn.flow == RETURN else arch.indirect_target(insn, state)
            )
            if value and value.only is not None and value.kind == ADDRESS:
                return _linked(vdso, value.only)
            if value and value.only is not None and value.kind == NUMBER:
                return _describe(vdso, value.only & arch.mask), Address(value.only & arch.mask)
            return "straight back to the caller" if insn.flow == RETURN else "an address computed at run time", None
        if insn.flow == STOP:
            return "a trap or a breakpoint", None
        arch.step(insn, state)
    return None, None


def _runs(a: Vdso, b: Vdso, breaks: set[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    word = a.elf.word  # stripping the section headers changes these fields of the ELF header
    ignored = {*range(24 + 2 * word, 24 + 3 * word), *range(34 + 3 * word, 40 + 3 * word)}
    for at in (a.base + n for n in range(a.loaded) if a.data[n] != b.data[n] and n not in ignored):
        if runs and at - runs[-1][1] < _GAP and not breaks.intersection(range(runs[-1][1], at + 1)):
            runs[-1][1] = at + 1
        else:
            runs.append([at, at + 1])
    return runs


def _table_patch(a: Layout, b: Layout, vdso: Vdso, start: int, end: int, full: bool) -> Patch:
    """`vdso` is the patched one of the two."""
    size = end - start
    cut = size > _MOST_BYTES and not full
    old, new = ((side.vdso.code(start, _MOST_BYTES if cut else size).hex(" "),) for side in (a, b))
    entry_size = 24 if vdso.elf.bits == 64 else 16
    index = (start - vdso.elf.tags[elf.DT_SYMTAB]) // entry_size
    if 0 <= index < vdso.elf.hashed_symbol_counts()[0]:
        *_, symbol = vdso.elf.dynamic_symbols(index + 1)
        place, value_at = f"the symbol {elf.name_at(vdso.elf.strings, symbol.name)}", vdso.elf.word
        within = (start - vdso.elf.tags[elf.DT_SYMTAB]) % entry_size
        leads, target = (
            _linked(vdso, symbol.value) if within < 2 * value_at and within + end - start > value_at else (None, None)
        )
        return Patch(Address(start), size, place, "patch", old, new, leads, target, cut, vdso.abi)
    section = next((s.name for s in a.vdso.elf.sections if s.address and 0 <= start - s.address < s.size), "data")
    return Patch(Address(start), size, section, "patch", old, new, None, None, cut, vdso.abi)


def patches(a: Layout, b: Layout, full: bool) -> tuple[list[Patch], int]:
    """The patches, and how many more were left out.

    `b` is taken as the patched one, unless `a` has more ways out, or alone is of a process.
    """
    clean, patched = (b, a) if (a.strays, bool(a.vdso.placement)) > (b.strays, bool(b.vdso.placement)) else (a, b)
    everything = clean.bodies([clean.reach(e.address) for e in clean.vdso.functions], everything=True)
    code = [(insn, body.name) for body in everything for insn in body.instructions]
    starts = [insn.address for insn, _ in code]
    sites = {each.site: each.site + each.size for each in clean.alternatives}
    allowed, found = _alternative_sites(clean, patched), []
    runs = _runs(a.vdso, b.vdso, {*sites, *sites.values()})
    examined = runs if full else runs[:_MOST_PATCHES]
    for start, end in examined:
        at = bisect.bisect(starts, start) - 1
        if at < 0 or start >= code[at][0].address + len(code[at][0].raw):
            found.append(_table_patch(a, b, patched.vdso, start, end, full))
            continue
        site = next((site for site, site_end in sites.items() if site <= start and end <= site_end), None)
        alternative = site in allowed
        pc, end = (site, sites[site]) if site is not None and alternative else (code[at][0].pc, end)
        texts = [tuple(i.text.replace(" ptr ", " ") for i in side.instructions(pc, end - pc)) for side in (a, b)]
        cut = max(map(len, texts)) > _MOST_SHOWN and not full
        if cut:
            texts = [text[:_MOST_SHOWN] for text in texts]
        leads, target = (None, None) if alternative else _destination(patched, pc, end)
        address = Address(clean.arch.code_address(pc))
        found.append(
            Patch(
                address,
                end - address,
                code[at][1],
                "alternative" if alternative else "patch",
                texts[0],
                texts[1],
                leads,
                target,
                cut,
                patched.vdso.abi,
            )
        )
    return list(dict.fromkeys(found)), len(runs) - len(examined)
