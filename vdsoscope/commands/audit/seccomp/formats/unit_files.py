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
_IN_STANDARD_FOLDER = re.compile(
    r"(.*?/)(?:etc|run|usr/local/lib|usr/lib|lib)/systemd/(system|user)(?:\.control)?"
    r"(?:/[^/]+\.(?:wants|requires|upholds))?"
)
_TEMPLATE_LINE = ("{%", "{{", "<%", ".include")


class Setting(NamedTuple):
    section: str | None
    key: str
    value: str
    place: str  # such as "line 3 of a.conf"


class UnitFiles(NamedTuple):
    name: str | None  # such as "a.service", if a path tells it
    main: str | None  # the unit's own file, if it is found
    drop_ins: list[str]


def _standard_folders(folder: str) -> list[str]:
    """Those under the same root, if this is one of them."""
    found = _IN_STANDARD_FOLDER.fullmatch(os.path.abspath(folder))
    return [found[1] + each.format(found[2]) for each in _FOLDERS] if found else []


def _search_path(path: str) -> list[str]:
    """For a unit's file or its folder of drop-ins. A link from outside systemd's folders leads to its target's."""
    folder, real_folder = os.path.dirname(path), os.path.dirname(os.path.realpath(path))
    if folders := _standard_folders(folder):
        return folders
    return [*(_standard_folders(real_folder) or [real_folder]), folder]


def _own_names(unit: str) -> list[str]:
    """Its name, then its template's."""
    return list(dict.fromkeys([unit, re.sub(r"@.*(?=\.)", "@", unit)]))


def _drop_in_names(unit: str) -> list[str]:
    """The drop-ins of `a-.service` apply to `a-b.service` too."""
    stem, _, kind = unit.rpartition(".")
    dashes = reversed(list(re.finditer("-", stem.partition("@")[0])))
    return [*_own_names(unit), *(f"{stem[: dash.end()]}.{kind}" for dash in dashes)]


def _drop_ins(units: Sequence[str], folders: Sequence[str], reader: Reader) -> dict[str, str]:
    """Their paths, by file name, for all the names of one unit. Those in `service.d` apply to every service."""
    kind = units[0].rpartition(".")[2]
    names = dict.fromkeys(name for unit in units for name in _drop_in_names(unit))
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


def _unit_file(unit: str, folders: Sequence[str]) -> str | None:
    """A link to /dev/null is passed over, so that a masked unit is judged as it would run."""
    candidates = (os.path.join(each, name) for name in _own_names(unit) for each in folders)
    return next((each for each in candidates if os.path.lexists(each) and os.path.realpath(each) != os.devnull), None)


def _in_effect(path: str, found: str | None, reader: Reader) -> str:
    """The file that was given, unless systemd finds another in its place."""
    if found is None or os.path.realpath(found) == os.path.realpath(path):
        return path
    reader.warn(f"systemd reads {found} instead of this file, so the audit did too.")
    return found


def _unit_and_drop_ins(
    unit: str, folders: Sequence[str], given: str | None, reader: Reader
) -> tuple[str | None, dict[str, str]]:
    """An alias is a link to another name in the folders, and stands for the unit of that name."""
    main, names = _unit_file(unit, folders) or given, [unit]
    folder, target = os.path.split(os.path.realpath(main)) if main else ("", unit)
    if folder not in map(os.path.realpath, folders):
        if main and _standard_folders(folder):
            reader.add_gap(f"{main} is a link to {folder}, under another root", "Make the link relative.")
    elif target not in _own_names(unit) and target.endswith(UNIT_SUFFIXES):
        main, names = _unit_file(target, folders), [target, unit]
    return main, _drop_ins(names, folders, reader)


def files_of(path: str, reader: Reader) -> UnitFiles:
    """The files in effect for the unit that `path` belongs to."""
    folder, file = os.path.split(path)
    unit = os.path.basename(os.path.abspath(folder)).removesuffix(".d")
    if file.endswith(UNIT_SUFFIXES):
        unit = file
        main, drop_ins = _unit_and_drop_ins(unit, _search_path(path), path, reader)
        main = _in_effect(path, main, reader)
    elif unit.endswith(UNIT_SUFFIXES) and os.path.abspath(folder).endswith(".d"):
        main, drop_ins = _unit_and_drop_ins(unit, _search_path(os.path.abspath(folder)), None, reader)
        drop_ins[file] = _in_effect(path, drop_ins.get(file), reader)
    elif (real := os.path.realpath(path)) != os.path.abspath(path) and os.path.isfile(real):
        return files_of(real, reader)
    else:
        return UnitFiles(None, None, [path])
    return UnitFiles(unit, main, [drop_ins[name] for name in sorted(drop_ins)])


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
            reader.add_gap(
                f"{place} is a template directive or an include", "Give the unit as 'systemctl cat' prints it."
            )
        elif line.startswith("[") and line.endswith("]"):
            section = line[1:-1]
        elif line.startswith("["):
            reader.add_gap(f"systemd refuses the section header on {place}", "End the line with its bracket.")
        elif has_value:
            yield Setting(section, key.strip(" \t"), value.strip(" \t"), place)
        else:
            reader.warn(f"systemd ignores {place}, which has no '='. To continue a line, end it with a backslash.")
