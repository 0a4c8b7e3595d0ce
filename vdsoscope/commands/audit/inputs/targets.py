"""Turn paths into targets: each a file with the libraries that run along with it."""

import os
import stat
from dataclasses import dataclass, field
from typing import NamedTuple

from vdsoscope import progress
from vdsoscope.commands.audit.inputs import scripts
from vdsoscope.commands.audit.inputs.archives import pass_over
from vdsoscope.commands.audit.inputs.exclusions import Exclusions
from vdsoscope.commands.audit.inputs.folders import Found, files_below
from vdsoscope.commands.audit.inputs.places import Place, Places
from vdsoscope.commands.audit.inputs.refusals import (
    Archive,
    HoldsCode,
    NotAProgram,
    Refusal,
    check_elf,
    check_not_managed,
    check_not_packed,
    explain,
    identify,
    is_pe,
    remedy_for,
)
from vdsoscope.commands.audit.loading.loader import Header, Loader
from vdsoscope.commands.audit.unread import Unread
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap
from vdsoscope.image import elf
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import mapped

TYPES = ("program", "library", "windows", "script")  # what matters most comes first
_MOST_INTERPRETERS = 5  # the kernel's limit
_UNREADABLE = (OSError, ValueError, Damaged)
_PE_SUFFIXES = (".exe", ".dll")


class Member(NamedTuple):
    shown: str
    real: str  # where this machine can open it
    header: Header | None  # None: a PE file
    is_excluded: bool = False  # neither its findings nor its gaps count


@dataclass
class FileSet:
    path: str
    members: list[Member] = field(default_factory=list)  # the program first
    interpreter: str | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    named: bool = True  # by the user, and not just met in a folder
    remedy: str | None = None  # for the error
    gaps: list[Unread] = field(default_factory=list)
    in_whole_root: bool = False  # it was met in a walk of all the files that it could ever run
    missing_interpreter: str | None = None  # if that is the error
    identity: tuple[int, int] | None = None  # the device and inode of the file at `path`
    is_link: bool = False
    aliases: list[str] = field(default_factory=list)  # the other paths by which a walk met the same file

    @property
    def type(self) -> str | None:
        """One of TYPES, or None for a file that was refused."""
        if self.interpreter or self.missing_interpreter:
            return "script"
        if not self.members:
            return None
        header = self.members[0].header
        if header is None:
            return "windows"
        is_library = not header.interpreter and (header.soname or header.needed)
        return "library" if is_library or header.is_libc else "program"


class Survey(NamedTuple):
    file_sets: list[FileSet]
    gaps: list[Unread]  # archives, and the folders in which there was nothing to audit
    passed_over: tuple[Gap, ...] = ()  # archives and foreign code in the folders


class _Module(NotAProgram):
    """It starts with #!, as many of Perl's and Python's modules do, but it cannot be run as a command."""


def _failed(shown: str, error: Exception, named: bool) -> FileSet:
    return FileSet(shown, error=explain(error), named=named, remedy=remedy_for(error))


def _library(loader: Loader, path: str, exclusions: Exclusions) -> Member:
    real, shown = loader.root.real(path), os.path.normpath(path)
    if not loader.root.is_file(shown) or loader.root.real(shown) != real:  # ".." came after a link
        shown = loader.root.resolve(path)
    return Member(shown, real, loader.header(real), exclusions.leaves_out(shown, *_other_paths(Place(loader, path))))


def _other_paths(place: Place) -> list[str]:
    """A file is also excluded by its absolute path, and by that of the file that its links lead to."""
    root = place.loader.root
    try:
        return [root.absolute(place.path), root.resolve(place.path), root.real(place.path)]
    except (OSError, ValueError):
        return [place.path]


def _read(file_set: FileSet, place: Place, exclusions: Exclusions) -> str | None:
    """Add a program and its libraries to the set. For a script, return its #! line instead."""
    loader = place.loader
    real = place.real or loader.root.real(place.path)
    status = os.stat(real)
    mode = status.st_mode
    file_set.identity = file_set.identity or (status.st_dev, status.st_ino)
    if not stat.S_ISREG(mode):  # opening a device can have effects
        raise Refusal("it is not a regular file", "Save the program to a file, and give that.")
    is_asked_for = file_set.named or file_set.interpreter is not None
    with mapped(real) as data:
        if (line := scripts.first_line(data[: scripts.LONGEST_LINE])) is not None:
            if not is_asked_for and not mode & (stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH):
                raise _Module("it is not executable", "Name it, to have its interpreter audited.")
            return line
        if is_pe(data):
            check_not_managed(data)
            file_set.members.append(Member(file_set.path, real, None))
            return None
        if data[:2] == b"MZ" and (is_asked_for or real.lower().endswith(_PE_SUFFIXES)):
            raise Refusal("it is a truncated PE file or a DOS program", "Give the whole file.")
        if data[:4] != elf.MAGIC:
            raise identify(data) if is_asked_for else pass_over(data, real)
        check_not_packed(data)
        check_elf(data)
    shown = file_set.interpreter or file_set.path
    is_excluded = exclusions.leaves_out(shown, *_other_paths(place))  # only an interpreter gets this far if it is
    file_set.members.append(Member(shown, real, loader.header(real), is_excluded))
    libraries = loader.libraries(place.path, place.real)
    file_set.members += [_library(loader, path, exclusions) for path in libraries.found]
    for gap in libraries.gaps:
        subject = gap.subject or shown
        if not exclusions.leaves_out(subject):
            file_set.gaps.append(gap._replace(subject=subject))
    return None


def _read_interpreter(file_set: FileSet, loader: Loader, line: str, exclusions: Exclusions) -> None:
    for _ in range(_MOST_INTERPRETERS):
        file_set.interpreter = scripts.interpreter_of(line, loader)
        try:
            next_line = _read(file_set, Place(loader, file_set.interpreter), exclusions)
        except FileNotFoundError:
            raise scripts.MissingInterpreter(
                file_set.interpreter,
                "",
                "Install it, or if the script belongs to an unpacked image, give --root.",
            ) from None
        except _UNREADABLE as error:
            raise Refusal(
                f"its interpreter, {file_set.interpreter}, cannot be audited: {explain(error)}",
                remedy_for(error) or "Install that interpreter again.",
            ) from None
        if next_line is None:
            file_set.gaps.append(scripts.unread_part(file_set.path, file_set.interpreter))
            return
        line = next_line
    raise Refusal(
        f"it leads through more than {_MOST_INTERPRETERS} interpreters, which is the limit",
        "Look for a loop in their #! lines, or audit the last of them.",
    )


def _file_set(place: Place, shown: str, named: bool, exclusions: Exclusions) -> FileSet:
    """Raises NotAProgram for a file in a folder that is passed over."""
    file_set = FileSet(shown, named=named)
    try:
        if (line := _read(file_set, place, exclusions)) is not None:
            _read_interpreter(file_set, place.loader, line, exclusions)
    except _UNREADABLE as error:
        if isinstance(error, NotAProgram) and not named:
            raise
        if isinstance(error, scripts.MissingInterpreter):
            file_set.missing_interpreter = error.interpreter
        file_set.error, file_set.remedy, file_set.members = explain(error), remedy_for(error), []
    return file_set


def _each_once(file_sets: list[FileSet]) -> list[FileSet]:
    """A file that a walk met by several names is one target, unless it gets other libraries by another name."""
    kept: dict[object, FileSet] = {}
    for file_set in sorted(file_sets, key=lambda each: (not each.named, each.is_link)):
        missing = tuple(gap.subject for gap in file_set.gaps if gap.subject != file_set.path)
        key = (file_set.identity, tuple(member.real for member in file_set.members[1:]), missing)
        if not file_set.identity or (file_set.named and key in kept):
            kept[id(file_set)] = file_set
        elif (first := kept.setdefault(key, file_set)) is not file_set:
            first.in_whole_root = first.in_whole_root and file_set.in_whole_root
            if file_set.path not in (first.path, *first.aliases):
                first.aliases.append(file_set.path)
    wanted = set(map(id, kept.values()))
    return [file_set for file_set in file_sets if id(file_set) in wanted]


def _rank(file_set: FileSet) -> int:
    return TYPES.index(file_set.type) if file_set.type else len(TYPES)


class _Surveyor:
    def __init__(self, places: Places, exclusions: Exclusions) -> None:
        self._places = places
        self._exclusions = exclusions
        self._file_sets: list[FileSet] = []
        self._passed_over: dict[str, Unread] = {}  # by the real path
        self._empty_folders: list[str] = []
        self._emptied_folders: list[str] = []  # by the exclusions

    def finish(self) -> Survey:
        """A pattern as wide as '*' must not leave a gate with nothing to judge."""
        reason, advice = "this folder holds no program, library or executable script", "Check the path and the build."
        gaps = [Unread(top, reason, advice) for top in self._empty_folders if not self._exclusions.leaves_out(top)]
        for top in self._emptied_folders:
            if not self._file_sets and not self._exclusions.leaves_out_exactly(top):
                gaps.append(Unread(top, f"{reason} that is not excluded", "Narrow the --exclude patterns."))
        passed_over = self._passed_over.values()
        gaps += [each for each in passed_over if each.hides]
        listed = tuple(Gap(each.subject, each.reason, each.advice) for each in passed_over)
        return Survey(_each_once(self._file_sets), gaps, listed)

    def add_path(self, shown: str) -> None:
        try:
            place = self._places.of(shown)
        except _UNREADABLE as error:
            if not self._exclusions.leaves_out(shown):
                self._add(_failed(shown, error, named=True))
            return
        if not place.real and place.loader.root.is_folder(place.path):
            self._walk(place, shown)
        elif not self._exclusions.leaves_out(shown, *_other_paths(place)):
            self._add(_file_set(place, shown, True, self._exclusions))

    def _add(self, file_set: FileSet) -> None:
        self._file_sets.append(file_set)
        progress.report("Finding programs", len(self._file_sets))

    def _note_passed_over(self, shown: str, real: str, path: str, why: HoldsCode) -> None:
        """A file's own name is preferred to a link's, since a pattern for that name excludes the links too."""
        if real not in self._passed_over or not os.path.islink(path):
            hides = why.hides if isinstance(why, Archive) else frozenset()
            self._passed_over[real] = Unread(shown, str(why), why.remedy, hides)

    def _walk(self, place: Place, top: str) -> None:
        def is_excluded(found: Found) -> bool:
            return bool(self._exclusions) and self._exclusions.leaves_out(
                found.shown, *_other_paths(Place(place.loader, found.path))
            )

        root = place.loader.root
        is_whole_root = root.resolve(place.path) == "/"
        sets_before, left_out_before = len(self._file_sets), len(self._exclusions.left_out)
        has_modules = False
        for found in files_below(root, Found(top, place.path), is_excluded):
            if is_excluded(found):
                continue
            if found.error:
                self._add(_failed(found.shown, found.error, named=found.shown == top))
                continue
            try:
                file_set = _file_set(Place(place.loader, found.path), found.shown, False, self._exclusions)
            except NotAProgram as other:
                has_modules = has_modules or isinstance(other, _Module)
                if isinstance(other, HoldsCode):
                    self._note_passed_over(found.shown, root.real(found.path), root.prefix + found.path, other)
            else:
                file_set.is_link = os.path.islink(root.prefix + found.path)
                file_set.in_whole_root = is_whole_root
                self._add(file_set)
        self._file_sets[sets_before:] = sorted(self._file_sets[sets_before:], key=_rank)
        # An image keeps its interpreters' modules in folders with no program, so such a folder is no mistaken path.
        holds_modules_of_image = has_modules and bool(root.prefix) and not is_whole_root
        if len(self._file_sets) > sets_before or holds_modules_of_image:
            return
        if len(self._exclusions.left_out) > left_out_before:
            self._emptied_folders.append(top)
        else:
            self._empty_folders.append(top)


def survey_paths(paths: list[str], root: str | None, exclusions: Exclusions) -> Survey:
    try:
        places = Places(root)
    except _UNREADABLE as error:
        raise InputError(
            f"cannot use the root {root}: {explain(error)}", remedy_for(error) or "Give a folder that can be read."
        ) from None
    surveyor = _Surveyor(places, exclusions)
    for shown in paths:
        surveyor.add_path(shown)
    return surveyor.finish()
