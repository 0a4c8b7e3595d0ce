"""The seccomp filters that systemd installs for a unit."""

import errno
import os
import re
from collections.abc import Sequence

from vdsoscope.commands.audit.seccomp import filters
from vdsoscope.commands.audit.seccomp.filters import Abi, Outcomes
from vdsoscope.commands.audit.seccomp.formats import unit_files
from vdsoscope.commands.audit.seccomp.formats.common import Reader, errno_number
from vdsoscope.commands.audit.seccomp.formats.systemd_groups import GROUPS, syscalls_of
from vdsoscope.commands.audit.seccomp.formats.unit_files import UNIT_SUFFIXES, Setting, UnitFiles
from vdsoscope.commands.audit.seccomp.subjects import Subject, title_of
from vdsoscope.errors import InputError
from vdsoscope.values import suggest

_SECTIONS = ("Service", "Socket", "Mount", "Swap")
_PURPOSE = re.compile(r"ExecStart|Listen\w+|What")  # what a service runs, a socket listens on, or a mount or swap uses
_KEYS = ["SystemCallFilter", "SystemCallErrorNumber", "SystemCallArchitectures", "SystemCallLog"]
_ARCH_NAMES = {"x86_64": "x86-64", "i386": "x86", "aarch64": "arm64"}
_ARCHITECTURES = """native x86 x86-64 x32 arm arm64 loongarch64 mips mips64 mips64-n32 mips-le mips64-le mips64-le-n32
parisc parisc64 ppc ppc64 ppc64-le riscv64 s390 s390x"""
_TRUE = ("1", "yes", "y", "true", "t", "on")
_PLACEHOLDER = re.compile(r"\{[{%]|<%|\$[{(]|@\w+@")
_PRINTED_NAME = re.compile(r"^# (/\S*\.(?:service|socket|mount|swap))$", re.MULTILINE)  # by `systemctl cat`
_PRINTED_DROP_IN = re.compile(r"^#+ (?:Editing )?/\S*\.d/[^/\s]+\.conf$", re.MULTILINE)  # by `systemctl cat` or `edit`
_TAKE_A_MODE = ("open", "openat", "creat", "mkdir", "mkdirat")
_MOST_SPELLINGS = 20  # each takes milliseconds


def _denial(word: str) -> int | None:
    if word == "kill":
        return filters.KILL_PROCESS
    number = errno_number(word.upper())
    return None if number is None else filters.ERRNO | number


class _Unit(Reader):
    """A unit's settings so far, and the filter that they make."""

    def __init__(self, label: str) -> None:
        super().__init__(label)
        self.section = "Service"  # the one for its kind; systemd ignores those of other kinds
        self.listed: dict[str, int | None] | None = None  # each syscall, with its own denial if it has one
        self.is_allow_list = False
        self.was_reset = False
        self.last_filter: Setting | None = None
        self.denial = filters.KILL_PROCESS
        self.architectures: set[str] = set()
        self.others: dict[str, str] = {}  # the last value of each other setting
        self._spellings = 0

    def take(self, setting: Setting) -> None:
        key, value = setting.key, setting.value
        if key.lower().startswith(("systemcall", "syscall")) and key not in _KEYS:
            self._ignore(key, setting, _KEYS)
        elif setting.section != self.section:
            if key in _KEYS:
                self.warn(f"systemd ignores {key}= on {setting.place}, since it is outside [{self.section}].")
        elif key in _KEYS and _PLACEHOLDER.search(value):
            self.add_gap(f"{setting.place} has a template placeholder", "Render the template first.")
        elif key == "SystemCallFilter":
            self._take_filter(setting)
        elif key == "SystemCallErrorNumber":
            self._take_error_number(setting)
        elif key == "SystemCallArchitectures":
            self._take_architectures(setting)
        else:
            self.others[key] = value
            if key == "ExecStart" and re.match(r"[-@:|]*\+", value):
                self.warn(f"The command on {setting.place} starts with '+', so it runs without the filter.")

    def _ignore(self, word: str, setting: Setting, known: Sequence[str] | frozenset[str]) -> None:
        self._spellings += 1
        if self._spellings <= _MOST_SPELLINGS:
            self.warn(f"systemd ignores '{word[:60]}' on {setting.place}. {suggest(word, sorted(known))}")

    def _words(self, value: str) -> list[str]:
        words = re.findall(r"[^ \t]+", value)
        self.count_entries(len(words))
        return words

    def _take_error_number(self, setting: Setting) -> None:
        denial = _denial(setting.value or "kill")
        if denial is None or denial == filters.ERRNO:
            self._ignore(setting.value, setting, ["kill", *errno.errorcode.values()])
        else:
            self.denial = denial

    def _take_architectures(self, setting: Setting) -> None:
        if not setting.value:
            self.architectures.clear()
        for word in self._words(setting.value):
            if word.strip("\"'") in _ARCHITECTURES.split():
                self.architectures.add(word.strip("\"'"))
            else:
                self._ignore(word, setting, _ARCHITECTURES.split())

    def _syscalls(self, name: str, setting: Setting) -> frozenset[str]:
        if name in GROUPS:
            return syscalls_of(name)
        if name in syscalls_of("@known"):
            return frozenset([name])
        if re.fullmatch("@[a-z-]+", name):  # a later systemd may have it
            self.add_gap(f"the group {name[:60]} on {setting.place} is not known", suggest(name, GROUPS))
        else:
            self._ignore(name, setting, syscalls_of("@known").union(GROUPS))
        return frozenset()

    def _take_filter(self, setting: Setting) -> None:
        """The first line decides the kind of list. A later one of the other kind takes names out of it."""
        self.last_filter = setting
        if not setting.value:
            self.listed, self.is_allow_list, self.was_reset = None, False, True
            return
        denies = setting.value.startswith("~")
        if self.listed is None:
            self.is_allow_list = not denies
            self.listed = dict.fromkeys(() if denies else syscalls_of("@default"))
        for word in self._words(setting.value.removeprefix("~")):
            name, has_denial, suffix = word.replace("\\", "").partition(":")
            denial = _denial(suffix) if has_denial else None
            if has_denial and (denial is None or not denies):
                reason = "that is not an errno" if denies else "only a line with '~' takes an errno"
                self.warn(f"systemd ignores '{word[:60]}' on {setting.place}: {reason}.")
            elif has_denial or denies != self.is_allow_list:
                self.listed.update(dict.fromkeys(self._syscalls(name, setting), denial))
            else:
                for syscall in self._syscalls(name, setting):
                    self.listed.pop(syscall, None)

    def _by_list(self, syscall: str) -> int:
        listed = self.listed or {}
        if (own := listed.get(syscall)) is not None:
            return own
        return filters.ALLOW if (syscall in listed) == self.is_allow_list else self.denial

    def outcomes(self, abi: Abi, syscall: str, first_argument: int | None = None) -> Outcomes:
        """Two other settings install filters of their own for syscalls whose work a ring can do."""
        value = self._by_list(syscall)
        if not filters.allows(value):
            return frozenset([value])
        if syscall == "socket" and abi.name != "i386" and self.others.get("RestrictAddressFamilies"):
            return frozenset([value, filters.ERRNO | errno.EAFNOSUPPORT])
        if any(self.others.get(key, "").lower() in _TRUE for key in ("RestrictSUIDSGID", "DynamicUser")):
            if syscall == "openat2":
                return frozenset([filters.ERRNO | errno.ENOSYS])
            if syscall in _TAKE_A_MODE:
                return frozenset([value, filters.ERRNO | errno.EPERM])
        return frozenset([value])

    def abis(self, family: Sequence[Abi]) -> list[Abi]:
        """systemd never shuts out its own."""
        own, *others = filters.every_abi(family)
        if self.architectures:
            others = [abi for abi in others if _ARCH_NAMES.get(abi.name, abi.name) in self.architectures]
        return [own, *others]

    def advice(self, names: Sequence[str]) -> str:
        """Such a line allows them in either kind of list."""
        last = self.last_filter
        place = f"After the setting on {last.place}" if last else f"In [{self.section}]"
        return f"{place}, add the line: SystemCallFilter={' '.join(names)}"


def _own_section(names: Sequence[str | None], settings: Sequence[Setting], reader: Reader) -> str:
    """By the first of the names that is a unit's, or else by the sections that it has."""
    for name in names:
        if name and name.endswith(UNIT_SUFFIXES):
            return name.rpartition(".")[2].capitalize()
    sections = list(dict.fromkeys(each.section for each in settings if each.section and each.section in _SECTIONS))
    if len(sections) > 1:
        reader.add_gap(
            f"it has sections for several kinds of unit, and only [{sections[0]}] was read",
            "Give it as a file with the unit's name.",
        )
    return sections[0] if sections else "Service"


def _states_its_purpose(settings: Sequence[Setting], section: str) -> bool:
    """A whole unit does. A drop-in that changes the command first clears it, with an empty value."""
    values = (each.value for each in settings if each.section == section and _PURPOSE.fullmatch(each.key))
    return bool(next(values, ""))


def _is_called_a_drop_in(source: str, name: str | None, text: str) -> bool:
    """A drop-in that adds a command has the settings of a whole unit, so only a name can tell the two apart."""
    file = os.path.realpath("/proc/self/fd/0") if source == "-" else ""
    return (name or file).endswith(".conf") or bool(_PRINTED_DROP_IN.search(text))


def read(source: str, name: str | None, text: str, path: str | None, family: Sequence[Abi]) -> Subject:
    unit = _Unit(title_of(source, name))
    unit_name, main, drop_ins = unit_files.files_of(path, unit) if path else UnitFiles(None, None, [])
    files = [each for each in (main, *drop_ins) if each]
    settings = [] if path else list(unit_files.settings_in(text, None, True, unit))
    for file in files:
        content = text if file == path else unit.text_at(file)
        settings += unit_files.settings_in(content or "", file, file == path, unit)
    if settings and not any(setting.section for setting in settings):
        raise InputError(f"{unit.label} has no section, so systemd ignores all of it", "Start it with [Service].")
    printed_names = _PRINTED_NAME.findall(text)
    unit.section = _own_section([unit_name, name, *printed_names], settings, unit)
    for setting in settings:
        unit.take(setting)
    seems_whole = printed_names or (
        _states_its_purpose(settings, unit.section) and not _is_called_a_drop_in(source, name, text)
    )
    is_whole = main or (seems_whole and not (path or "").endswith(".conf"))
    if not is_whole and not unit.was_reset:
        unit.add_gap(
            "it seems to be a drop-in, and the unit that it modifies was not found",
            "Give them together: systemctl cat UNIT | vdsoscope audit --seccomp -",
        )
    if len(set(printed_names)) > 1:
        unit.add_gap("it holds several units, which were read as one", "Give 'systemctl cat' one unit at a time.")
    if unit.listed is None:
        unit.warn("The unit sets no SystemCallFilter=.")
    return Subject(
        source,
        name,
        "systemd",
        unit,
        unit.abis(family),
        unit.warnings,
        unit.gaps,
        advise=unit.advice,
        also_read=[file for file in files if file != path],
    )
