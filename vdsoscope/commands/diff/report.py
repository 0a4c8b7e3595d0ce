"""Compare the images of two sources: their exports, their code, and if they are one build, their bytes."""

import dataclasses
import os
from typing import NamedTuple

from vdsoscope.commands.diff import matching
from vdsoscope.commands.diff.normal_form import Line, NormalForm
from vdsoscope.commands.diff.pairing import pair_up, sources
from vdsoscope.commands.diff.patches import patches
from vdsoscope.commands.diff.results import Difference, DiffSide, ExportChange, ImageDifference
from vdsoscope.image import elf
from vdsoscope.image.layout import Layout
from vdsoscope.image.vdso import Export, Vdso
from vdsoscope.values import StrPath

_WORD = 4  # bytes in a line of what is not read as code


class _Facts(NamedTuple):
    fallbacks: tuple[str, ...] | None
    lines: list[Line]


def _facts(layout: Layout, export: Export) -> _Facts:
    vdso = layout.vdso
    if export in vdso.functions and vdso.arch.decodes:
        form = NormalForm(layout, export.address)
        return _Facts(form.fallbacks, form.lines)
    words = {export.address: "outside the image"}
    if vdso.holds(export.address):
        content = vdso.code(export.address, export.size)
        words = {export.address + at: content[at : at + _WORD].hex(" ") for at in range(0, len(content), _WORD)}
    fallbacks = layout.fallbacks(export) if vdso.arch.decodes else None
    return _Facts(fallbacks, [Line(address, text, text, None) for address, text in words.items()])


def _changes(first: Vdso, second: Vdso, shared: list[tuple[Export, Export]]) -> tuple[ExportChange, ...]:
    layouts, notes = (Layout(first), Layout(second)), (matching.Notes(first), matching.Notes(second))
    by_addresses: dict[tuple[int, int], ExportChange] = {}
    changes = []
    for x, y in shared:
        if (x.address, y.address) not in by_addresses:
            (was, old), (now, new) = _facts(layouts[0], x), _facts(layouts[1], y)
            rows = matching.match(old, new)
            code, hunks = matching.unified(old, new, rows), matching.hunks(old, new, rows, notes)
            fallbacks = None if was == now else (was, now)
            by_addresses[x.address, y.address] = ExportChange(x.name, None, None, fallbacks, code, hunks, second.abi)
        change = dataclasses.replace(
            by_addresses[x.address, y.address],
            name=x.name,
            version=None if x.version == y.version else (x.version, y.version),
            binding=None if x.bind == y.bind else (x.bind, y.bind),
        )
        if change.version or change.binding or change.fallbacks or change.code:
            changes.append(change)
    return tuple(changes)


def _is_same_build(first: Vdso, second: Vdso, shared: list[tuple[Export, Export]]) -> bool:
    marks = [
        (side.abi, side.build_id, side.base, side.loaded, {e.name for e in side.exports}) for side in (first, second)
    ]
    # An image that was laid out anew is another build, whatever its note says.
    moved = any(x.address != y.address and second.holds(y.address) for x, y in shared)
    in_process = bool(first.placement or second.placement)
    return marks[0] == marks[1] and first.build_id is not None and (in_process or not moved)


def _unread_code_differs(first: Vdso, second: Vdso) -> bool:
    """Without section headers to say where the code is, all after the program headers counts."""
    sections = [side.elf.section(".text") for side in (first, second)]
    parts = []
    for side, text in zip((first, second), sections, strict=True):
        header = side.elf.header
        if text and all(sections) and text.flags & elf.SHF_EXECINSTR:
            parts.append(side.code(text.address, text.size))
        else:
            parts.append(side.data[header.e_phoff + header.e_phnum * header.e_phentsize : side.loaded])
    return parts[0] != parts[1]


def _aliases(old: dict[str, Export], new: dict[str, Export]) -> tuple[tuple[str, ...], ...]:
    groups: dict[tuple[int | None, ...], list[str]] = {}
    for name in old | new:
        groups.setdefault(tuple(side[name].address if name in side else None for side in (old, new)), []).append(name)
    return tuple(tuple(names) for names in groups.values() if len(names) > 1)


def _side(vdso: Vdso, images: list[Vdso]) -> DiffSide:
    return DiffSide(vdso.origin, vdso.abi, vdso.build_id, images.index(vdso))


def _compare(
    first: Vdso | None, second: Vdso | None, images: tuple[list[Vdso], list[Vdso]], full: bool
) -> ImageDifference:
    old, new = ({export.name: export for export in side.exports} if side else {} for side in (first, second))
    found = ImageDifference(
        a=_side(first, images[0]) if first else None,
        b=_side(second, images[1]) if second else None,
        identical=False,
        added=tuple(sorted(new.keys() - old.keys())),
        removed=tuple(sorted(old.keys() - new.keys())),
        aliases=_aliases(old, new),
    )
    if not (first and second):
        return found
    shared = [(export, new[name]) for name, export in old.items() if name in new]
    changes, same_build = _changes(first, second, shared), _is_same_build(first, second, shared)
    unread = next((side.abi for side in (first, second) if not side.arch.decodes), None)
    patched, left_out = patches(Layout(first), Layout(second), full) if same_build and not unread else ([], 0)
    differs = found.added or found.removed or changes or patched or (unread and _unread_code_differs(first, second))
    changed = {change.name for change in changes}
    limits = f"vdsoscope cannot disassemble {unread}, so bytes were compared. Code that only moved counts as changed."
    return dataclasses.replace(
        found,
        identical=not differs and first.abi == second.abi,
        changed=tuple(sorted(changed)),
        unchanged=tuple(sorted((old.keys() & new.keys()) - changed)),
        same_build=same_build,
        changes=changes,
        patches=tuple(patched),
        patches_left_out=left_out,
        limits=limits if unread else None,
    )


def diff(a: StrPath, b: StrPath, *, abi: str | None = None, full: bool = False) -> Difference:
    """What differs between two vDSOs, or all those of two kernels. Each is a path, "live" or "pid:PID".

    `full` lifts the limits on the number of patches and on what is shown of each.
    """
    images = sources(os.fspath(a), os.fspath(b), abi)
    pairs, lone = pair_up(*images, abi)
    every = [*pairs, *lone]
    results = [_compare(first, second, images, full) for first, second in every]
    changes: dict[str, ExportChange] = {}
    for change in (change for result in results for change in result.changes):
        changes.setdefault(change.name, change)
    compared = [[pair[n] for pair in every] for n in range(2)]
    return Difference(
        identical=all(result.identical for result in results),
        added=tuple(sorted({name for result in results for name in result.added})),
        removed=tuple(sorted({name for result in results for name in result.removed})),
        changed=tuple(sorted(changes)),
        a=_side(pairs[0][0], images[0]),
        b=_side(pairs[0][1], images[1]),
        same_build=results[0].same_build,
        changes=tuple(changes.values()),
        patches=tuple(patch for result in results for patch in result.patches),
        images=tuple(results),
        left_out=tuple(
            _side(vdso, side) for side, used in zip(images, compared, strict=True) for vdso in side if vdso not in used
        ),
    )
