"""The text of `diff`: a summary of every image first, and then the code."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vdsoscope.calls import short_name
from vdsoscope.render.screen import Cell, Screen
from vdsoscope.render.words import fallback_text
from vdsoscope.values import count

if TYPE_CHECKING:
    from vdsoscope.commands.diff.results import Difference, DiffSide, ExportChange, Hunk, ImageDifference

_COLOURS = {"-": "red", "+": "green", " ": ""}
_BINDINGS = {0: "local", 1: "global", 2: "weak"}
_SHORT_CODE = 20  # lines; a short answer leaves out changed code that is longer, lest the summary scroll away
_TEXT_WIDTH = 34  # notes start after it

Changes = dict[tuple[str, ...], "ExportChange"]


def _grouped(image: "ImageDifference", names: Sequence[str]) -> list[tuple[str, ...]]:
    """`names`, with the aliases of one function together."""
    groups = {name: tuple(each for each in group if each in names) for group in image.aliases for name in group}
    return list(dict.fromkeys(groups.get(name, (name,)) for name in names))


def _title(image: "ImageDifference", names: Sequence[str]) -> str:
    """Short names, unless they would also stand for a symbol that is not meant."""
    others = {
        short_name(name)
        for name in (*image.added, *image.removed, *image.changed, *image.unchanged)
        if name not in names
    }
    return ", ".join(dict.fromkeys(name if short_name(name) in others else short_name(name) for name in names))


def _summary(change: "ExportChange") -> str:
    parts = []
    if change.hunks:
        signs = [line.sign for hunk in change.hunks for line in hunk.lines]
        removed, added, places = count(signs.count("-"), "line"), signs.count("+"), count(len(change.hunks), "place")
        parts.append(f"{removed} removed, {added:,} added, in {places}")
    if change.fallbacks:
        parts.append("fallback was {}, now {}".format(*(fallback_text(side)[0] for side in change.fallbacks)))
    if change.version:
        parts.append("version was {}, now {}".format(*(side or "none" for side in change.version)))
    if change.binding:
        parts.append("binding was {}, now {}".format(*(_BINDINGS.get(side, side) for side in change.binding)))
    return "; ".join(parts)


def _changes(image: "ImageDifference") -> Changes:
    """Aliases go together, unless they changed in different ways."""
    by_name, found = {change.name: change for change in image.changes}, {}
    for group in _grouped(image, image.changed):
        for name in group:
            alike = tuple(each for each in group if _summary(by_name[each]) == _summary(by_name[name]))
            found[alike] = by_name[name]
    return dict(sorted(found.items()))


def _image_name(image: "ImageDifference", result: "Difference") -> str:
    def abis(of: "ImageDifference") -> str:
        return " against ".join(dict.fromkeys(side.abi for side in (of.a, of.b) if side))

    if sum(abis(each) == abis(image) for each in result.images) == 1:
        return abis(image)
    indexes = (f"{side.index} of {name}" for name, side in (("A", image.a), ("B", image.b)) if side)
    return f"{abis(image)} (image {', '.join(indexes)})"


def _verdict(image: "ImageDifference") -> Cell:
    if not image.a:
        return "only in B", "green"
    if not image.b:
        return "only in A", "red"
    if image.identical:
        return "no difference" + ("" if image.same_build else " in exports or code, apart from addresses"), "green"
    if image.patches:
        foreign = sum(patch.kind == "patch" for patch in image.patches)
        alternatives = count(len(image.patches) - foreign, "boot-time alternative")
        text = f"the same build, with {alternatives} and {foreign:,} other patch{'es' * (foreign != 1)}"
        more = f", and {image.patches_left_out:,} more that were not examined" * bool(image.patches_left_out)
        return text + more, "red" if foreign or more else ""
    if not (image.added or image.removed or image.changed):
        return (
            "the ABIs differ" if image.a.abi != image.b.abi else "differs, but not in any exported function",
            "yellow",
        )
    return "differs", "yellow"


def _show_summary(screen: Screen, name: str, image: "ImageDifference") -> None:
    screen.line()
    screen.line((f"{name}: ", "bold"), _verdict(image))
    if image.limits:
        screen.line("  ", (image.limits, "yellow"))
    if image.identical:
        return
    rows: list[tuple[Cell, ...]] = []
    for word, colour, names in (("added", "green", image.added), ("removed", "red", image.removed)):
        rows += [((word, colour), _title(image, group), "") for group in _grouped(image, names)]
    rows += [(("changed", "yellow"), _title(image, names), _summary(each)) for names, each in _changes(image).items()]
    screen.table(rows, indent=2)
    if image.unchanged:
        same = ", ".join(_title(image, group) for group in _grouped(image, image.unchanged))
        screen.line(("  same     ", "dim"), (same, "dim"))


def _show_patches(screen: Screen, name: str, image: "ImageDifference", is_short: bool) -> None:
    shown = [patch for patch in image.patches if not (is_short and patch.kind == "alternative")]
    if shown or image.patches_left_out:
        screen.heading(f"{name}: patches")
    for patch in shown:
        label = ("boot-time alternative", "dim") if patch.kind == "alternative" else ("PATCHED", "red")
        screen.line((f"{patch.address:#x} in {patch.place}: ", "bold"), label)
        screen.line(("  - ", "red"), "; ".join(patch.a))
        screen.line(("  + ", "green"), "; ".join(patch.b))
        if patch.cut:
            screen.line("  ", (f"... the patch is {patch.size:,} bytes long; --full shows all", "yellow"))
        if patch.leads_to:
            screen.line("  leads to ", (patch.leads_to, "yellow"))
    if image.patches_left_out:
        screen.line((f"... and {image.patches_left_out:,} more; --full shows all", "yellow"))


def _hunk_lines(hunks: Sequence["Hunk"]) -> Iterator[tuple[Cell, ...]]:
    width = max(len(f"{line.address:x}") for hunk in hunks for line in hunk.lines)
    for hunk in hunks:
        yield ("@@ ", "cyan"), (": ".join(filter(None, (hunk.function, hunk.block))), "cyan")
        for line in hunk.lines:
            colour = _COLOURS[line.sign]
            lead = (f"{line.sign} {line.address:>{width}x}  ", colour or "dim")
            if line.note:
                yield lead, (f"{line.text:<{_TEXT_WIDTH}}", colour), (" ; ", "dim"), (line.note, "dim")
            else:
                yield lead, (line.text, colour)


def _changed_code(name: str, image: "ImageDifference") -> Iterator[tuple[Cell, ...]]:
    shown: dict[tuple[Hunk, ...], list[str]] = {}  # exports that share their changed code show it once
    for names, change in _changes(image).items():
        if change.hunks:
            shown.setdefault(change.hunks, []).extend(names)
    for hunks, sharing in shown.items():
        yield ()
        yield ((f"{name}: {_title(image, sharing)}", "bold"),)
        yield from _hunk_lines(hunks)


def _show_details(screen: Screen, named: Sequence[tuple[str, "ImageDifference"]], is_short: bool) -> None:
    """A patch that the kernel did not make is always shown."""
    code = {name: list(_changed_code(name, image)) for name, image in named if not image.patches}
    length = sum(map(len, code.values()))
    hides_code = is_short and length > _SHORT_CODE
    for name, image in named:
        if image.patches:
            _show_patches(screen, name, image, is_short)
        elif not hides_code:
            for line in code[name]:
                screen.line(*line)
    left_out = [f"the changed code ({count(length, 'line')})"] * hides_code
    if is_short and any(patch.kind == "alternative" for _, image in named for patch in image.patches):
        left_out.append("the boot-time alternatives (the kernel's own patches for this CPU)")
    if left_out:
        screen.line()
        screen.line((f"Add -v to see {' and '.join(left_out)}.", "dim"))


def _source(side: "DiffSide", alone: bool) -> str:
    return f"{side.source}, build id {side.build_id or 'unknown'}" if alone else side.source


def show_diff(screen: Screen, result: "Difference", full: bool = False) -> None:
    screen.line(("--- A: ", "red"), _source(result.a, len(result.images) == 1))
    screen.line(("+++ B: ", "green"), _source(result.b, len(result.images) == 1))
    named = [(_image_name(image, result), image) for image in result.images]
    for name, image in named:
        _show_summary(screen, name, image)
    if result.left_out or result.identical:
        screen.line()
    for source in dict.fromkeys(side.source for side in result.left_out):
        images = ", ".join(f"{side.abi} (image {side.index})" for side in result.left_out if side.source == source)
        screen.line(("Not compared: ", "yellow"), f"{images} of {source}")
    if result.identical:
        screen.line("No difference" + (" in what was compared." if result.left_out else "."))
    _show_details(screen, named, screen.is_short and not full)
