"""Compare two images: their exports, their code, and if they are one build, their bytes."""

import difflib
import os
import re
from dataclasses import dataclass

from vdsoscope.commands.diff.normal_form import normal_form
from vdsoscope.commands.diff.patches import Patch, patches
from vdsoscope.errors import InputError
from vdsoscope.host.helpers import LIVE_ABIS
from vdsoscope.host.source import choose, load
from vdsoscope.image.layout import Layout
from vdsoscope.image.vdso import Export, Vdso
from vdsoscope.values import StrPath

_MOST_DIFFED = 5000  # lines; a real function has under 1,000, and the matching takes quadratic time


@dataclass(frozen=True)
class DiffSide:
    """One of the two images that were compared."""

    source: str
    abi: str
    build_id: str | None


@dataclass(frozen=True)
class ExportChange:
    """How an export that both images have differs between them."""

    name: str
    version: tuple[str | None, str | None] | None  # each of these: in A and in B, or None if they agree
    binding: tuple[int, int] | None
    fallbacks: tuple[tuple[str, ...] | None, tuple[str, ...] | None] | None
    code: tuple[str, ...]  # a unified diff


@dataclass(frozen=True)
class Difference:
    """What differs between two vDSOs. `added`, `removed` and `changed` name exports, going from `a` to `b`."""

    identical: bool
    added: tuple[str, ...]
    removed: tuple[str, ...]
    changed: tuple[str, ...]
    a: DiffSide
    b: DiffSide
    same_build: bool
    changes: tuple[ExportChange, ...]
    patches: tuple[Patch, ...]


def _images(name: str, abi: str | None) -> list[Vdso]:
    if name.startswith("pid:") and not os.path.exists(name):
        if not re.fullmatch(r"[0-9]{1,10}", name[4:]):
            raise InputError(f"'{name}' names no process", "Write pid: and its number, as in pid:1234.")
        return load(None, int(name[4:]), None, None)[1]
    return load(abi if name == "live" else None, None, None if name == "live" else name, None)[1]


def _pair(a: str, b: str, abi: str | None) -> tuple[Vdso, Vdso]:
    """Where one side has a single image, the other side's of that ABI is meant."""
    if a == b == "-":
        raise InputError("standard input can be read only once", "Give a file for one of them.")
    found = {name: _images(name, abi) for name in (a, b) if name != "live"}
    single = next((images[0].abi for images in found.values() if len(images) == 1), None)
    if "live" in (a, b):
        found["live"] = _images("live", abi or (single if single in LIVE_ABIS else None))
    first, second = (
        choose(found[name], abi or next((i.abi for i in found[name] if i.abi == single), None), None) for name in (a, b)
    )
    return first, second


def _code_diff(old: list[str], new: list[str]) -> tuple[str, ...]:
    """One new label renumbers all after it, so lines are matched without their labels' numbers."""
    if old == new:
        return ()
    if max(len(old), len(new)) > _MOST_DIFFED:
        return ("@@ too long to show",)
    bare = [[re.sub(r"\.L\d+", ".L", line) for line in lines] for lines in (old, new)]
    left, right = bare if bare[0] != bare[1] else [old, new]
    matcher = difflib.SequenceMatcher(None, left, right, autojunk=False)
    lines = []
    for group in matcher.get_grouped_opcodes(2):
        lines.append("@@")
        for tag, i, i_end, j, j_end in group:
            lines += [f"-{line}" for line in old[i:i_end] if tag != "equal"]
            lines += [f"{' ' if tag == 'equal' else '+'}{line}" for line in new[j:j_end]]
    return tuple(lines)


def _facts(layout: Layout, export: Export) -> tuple[tuple[str, ...] | None, list[str]]:
    if export in layout.vdso.functions:
        return layout.fallbacks(export), normal_form(layout, export.address)
    inside = layout.vdso.holds(export.address)
    return layout.fallbacks(export), [
        layout.vdso.code(export.address, export.size).hex() if inside else "outside the image"
    ]


def diff(a: StrPath, b: StrPath, *, abi: str | None = None) -> Difference:
    """What differs between two vDSOs. Each is a path, "live" or "pid:PID"."""
    first, second = map(Layout, _pair(os.fspath(a), os.fspath(b), abi))
    old, new = ({export.name: export for export in side.vdso.exports} for side in (first, second))
    changes = []
    seen: dict[tuple[int, int], tuple[tuple[str, ...] | None, tuple[str, ...] | None, tuple[str, ...]]] = {}
    for name in filter(new.__contains__, old):
        x, y = old[name], new[name]
        if (x.address, y.address) not in seen:
            (was, old_code), (now, new_code) = _facts(first, x), _facts(second, y)
            seen[x.address, y.address] = was, now, _code_diff(old_code, new_code)
        was, now, code = seen[x.address, y.address]
        change = ExportChange(
            name, None if x.version == y.version else (x.version, y.version),
            None if x.bind == y.bind else (x.bind, y.bind), None if was == now else (was, now), code,
        )  # fmt: skip
        if change.version or change.binding or change.fallbacks or code:
            changes.append(change)
    marks = [(side.vdso.abi, side.vdso.build_id, side.vdso.base, side.vdso.loaded) for side in (first, second)]
    # An image that was laid out anew is another build, whatever its note says.
    moved = sum(
        old[name].address != new[name].address and second.vdso.holds(new[name].address)
        for name in old.keys() & new.keys()
    )
    same_build = (
        marks[0] == marks[1]
        and marks[0][1] is not None
        and old.keys() == new.keys()
        and (not moved or bool(first.vdso.placement or second.vdso.placement))
    )
    found = tuple(patches(first, second)) if same_build else ()
    added, removed = tuple(sorted(new.keys() - old.keys())), tuple(sorted(old.keys() - new.keys()))
    sides = [DiffSide(side.vdso.origin, side.vdso.abi, side.vdso.build_id) for side in (first, second)]
    identical = not (added or removed or changes or found) and sides[0].abi == sides[1].abi
    changed = tuple(sorted(change.name for change in changes))
    return Difference(identical, added, removed, changed, sides[0], sides[1], same_build, tuple(changes), found)
