"""The files that make up a systemd unit, and the settings in them, in the order in which systemd reads them."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp.formats.common import Reader

UNIT_SUFFIXES = (".service", ".socket", ".mount", ".swap")  # the kinds that run programs
# Where systemd looks, under one root. An earlier folder hides a later one's file of the same name.
_FOLDERS = (
    "etc/systemd/{}.control",
    "run/systemd/{}.control",
    "etc/systemd/{}",
    "run/systemd/{}",
    "usr/local/lib/systemd/{}",
    "usr/lib/systemd/{}",
    "lib/systemd/{}",
)
_IN_STANDARD_FOLDER = re.compile(r"(.*?/)(?:etc|run|usr/local/lib|usr/lib|lib)/systemd/(system|user)(?:\.control)?")
_TEMPLATE_LINE = ("{%", "{{", "<%", ".include")


class Setting(NamedTuple):
    section: str | None
    key: str
    value: str
    place: str  # such as "line 3 of a.conf"


def _search_path(folder: str) -> list[str]:
    if found := _IN_STANDARD_FOLDER.fullmatch(os.path.abspath(folder)):
        return [found[1] + each.format(found[2]) for each in _FOLDERS]
    return [folder]


def _own_names(unit: str) -> list[str]:
    """Its name, then its template's."""
    return list(dict.fromkeys([unit, re.sub(r"@.*(?=\.)", "@", unit)]))


def _drop_ins(unit: str, folders: Sequence[str], reader: Reader) -> dict[str, str]:
    """Their paths, by file name. Those of `a-.service` and of `service` apply to `a-b.service` too."""
    stem, _, kind = unit.rpartition(".")
    dashes = reversed(list(re.finditer("-", stem.partition("@")[0])))
    names = [*_own_names(unit), *(f"{stem[: dash.end()]}.{kind}" for dash in dashes)]
    places = [(folder, name) for folder in folders for name in names] + [(folder, kind) for folder in folders]
    found: dict[str, str] = {}
    for folder, name in places:
        place = os.path.join(folder, f"{name}.d")
        try:
            files = os.listdir(place) if os.path.isdir(place) else []
        except OSError:
            reader.add_gap(f"its drop-ins in {place} cannot be listed", "Run as a user who may read them.")
            continue
        for file in files:
            if file.endswith(".conf") and not file.startswith("."):
                found.setdefault(file, os.path.join(place, file))
    return found


def files_of(path: str, reader: Reader) -> tuple[str | None, list[str]]:
    """The unit's own file, if it is found, and its drop-ins. `path` is one of them."""
    folder, file = os.path.split(path)
    if file.endswith(UNIT_SUFFIXES):
        main: str | None = path
        drop_ins = _drop_ins(file, _search_path(folder), reader)
    else:
        above, parent = os.path.split(os.path.abspath(folder))
        unit = parent.removesuffix(".d")
        if unit == parent or not unit.endswith(UNIT_SUFFIXES):
            return None, [path]
        folders = _search_path(above)
        candidates = (os.path.join(each, name) for name in _own_names(unit) for each in folders)
        main = next(filter(os.path.exists, candidates), None)
        drop_ins = {**_drop_ins(unit, folders, reader), file: path}
    return main, [drop_ins[name] for name in sorted(drop_ins)]


def _joined(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each whole line and its first number. A comment may stand amid a continued line, and is never continued."""
    parts: list[str] = []
    first = 0
    for number, line in enumerate([*lines, ""], 1):
        if line.lstrip(" \t").startswith(("#", ";")):
            continue
        first = first if parts else number
        is_continued = (len(line) - len(line.rstrip("\\"))) % 2
        parts.append(line[:-1] if is_continued else line)
        if not is_continued:
            if whole := " ".join(parts).strip(" \t"):
                yield first, whole
            parts = []


def settings_in(text: str, path: str | None, is_source: bool, reader: Reader) -> Iterator[Setting]:
    section = None
    for number, line in _joined(reader.lines_of(text)):
        place = f"line {number}" if is_source else f"line {number} of {path}"
        key, has_value, value = line.partition("=")
        if line.startswith(_TEMPLATE_LINE):
            reader.add_gap(f"{place} is a template's or an include", "Give the unit as 'systemctl cat' prints it.")
        elif line.startswith("[") and line.endswith("]"):
            section = line[1:-1]
        elif line.startswith("["):
            reader.add_gap(f"systemd refuses the section header on {place}", "End the line with its bracket.")
        elif has_value:
            yield Setting(section, key.strip(" \t"), value.strip(" \t"), place)
        else:
            reader.warn(f"systemd ignores {place}, which has no '='. To continue a line, end it with a backslash.")
