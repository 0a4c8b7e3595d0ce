"""Turn paths, or a process, into targets: each a file with the libraries that run along with it."""

import contextlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vdsoscope import progress
from vdsoscope.commands.audit.inputs import scripts
from vdsoscope.commands.audit.inputs.folders import Found, files_below
from vdsoscope.commands.audit.inputs.places import Place, Places, name_inside
from vdsoscope.commands.audit.inputs.refusals import (
    NotAProgram,
    Refusal,
    check_elf,
    check_not_packed,
    explain,
    identify,
    remedy_for,
)
from vdsoscope.commands.audit.loading.headers import read_header
from vdsoscope.commands.audit.loading.loader import Header, Loader
from vdsoscope.errors import InputError
from vdsoscope.host.process import Process
from vdsoscope.image import elf
from vdsoscope.image.address_space import MapsLine
from vdsoscope.image.elf import Buffer, Damaged
from vdsoscope.programs.program import mapped

_MOST_INTERPRETERS = 5  # the kernel's limit
_UNREADABLE = (OSError, ValueError, Damaged)


class Member(NamedTuple):
    shown: str
    real: str  # where this machine can open it
    header: Header | None  # None: a PE file


@dataclass
class FileSet:
    path: str
    members: list[Member] = field(default_factory=list)  # the program first
    interpreter: str | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    named: bool = True  # by the user, and not just met in a folder
    remedy: str | None = None  # for the error
    gaps: list[str] = field(default_factory=list)  # the warnings about code that will run and was not read

    def add_gap(self, warning: str) -> None:
        self.gaps.append(warning)
        self.warnings.append(warning)


def _failed(shown: str, error: Exception, named: bool) -> FileSet:
    return FileSet(shown, error=explain(error), named=named, remedy=remedy_for(error))


def _is_pe(data: Buffer) -> bool:
    at = int.from_bytes(data[60:64], "little")
    return data[:2] == b"MZ" and data[at : at + 4] == b"PE\0\0"


def _library(loader: Loader, path: str) -> Member:
    real, shown = loader.root.real(path), os.path.normpath(path)
    if not loader.root.is_file(shown) or loader.root.real(shown) != real:  # ".." came after a link
        shown = loader.root.resolve(path)
    return Member(shown, real, loader.header(real))


def _read(file_set: FileSet, place: Place) -> str | None:
    """Add a program and its libraries to the set. For a script, return its #! line instead."""
    loader = place.loader
    real = place.real or loader.root.real(place.path)
    if not stat.S_ISREG(os.stat(real).st_mode):  # opening a device can have effects
        raise Refusal("it is not a regular file", "Save the program to a file, and give that.")
    with mapped(real) as data:
        if (line := scripts.first_line(data[: scripts.LONGEST_LINE])) is not None:
            return line
        if _is_pe(data):
            file_set.members.append(Member(file_set.path, real, None))
            return None
        if data[:2] == b"MZ":
            raise Refusal("it is a cut PE file, or a DOS program", "Give the whole file.")
        if data[:4] != elf.MAGIC:
            if file_set.named or file_set.interpreter:
                raise identify(data)
            raise NotAProgram("it is not a program", "Give one.")  # it is passed over, so is not worth unpacking
        check_not_packed(data)
        check_elf(data)
    file_set.members.append(Member(file_set.interpreter or file_set.path, real, loader.header(real)))
    libraries = loader.libraries(place.path, place.real)
    file_set.members += [_library(loader, path) for path in libraries.found]
    for gap in libraries.gaps:
        file_set.add_gap(gap)
    return None


def _read_interpreter(file_set: FileSet, loader: Loader, line: str) -> None:
    for _ in range(_MOST_INTERPRETERS):
        file_set.interpreter = scripts.interpreter_of(line, loader)
        try:
            next_line = _read(file_set, Place(loader, file_set.interpreter))
        except FileNotFoundError:
            raise Refusal(
                f"its interpreter, {file_set.interpreter}, cannot be found",
                "Install it, or if the script belongs to an unpacked image, give --root.",
            ) from None
        except _UNREADABLE as error:
            raise Refusal(
                f"its interpreter, {file_set.interpreter}, cannot be audited: {explain(error)}",
                remedy_for(error) or "Install that interpreter again.",
            ) from None
        if next_line is None:
            file_set.add_gap(scripts.unread_part(file_set.path, file_set.interpreter))
            return
        line = next_line
    raise Refusal(
        f"it leads through more than {_MOST_INTERPRETERS} interpreters, which is the limit",
        "Look for a loop in their #! lines, or audit the last of them.",
    )


def _file_set(place: Place, shown: str, named: bool) -> Iterator[FileSet]:
    file_set = FileSet(shown, named=named)
    try:
        if (line := _read(file_set, place)) is not None:
            _read_interpreter(file_set, place.loader, line)
    except _UNREADABLE as error:
        if isinstance(error, NotAProgram) and not named:
            return
        file_set.error, file_set.remedy, file_set.members = explain(error), remedy_for(error), []
    yield file_set


def _walk(place: Place, top: str) -> Iterator[FileSet]:
    for found in files_below(place.loader.root, Found(top, place.path)):
        if found.error:
            yield _failed(found.shown, found.error, named=found.shown == top)
        else:
            yield from _file_set(Place(place.loader, found.path), found.shown, named=False)


def _file_sets_of_path(places: Places, shown: str) -> Iterator[FileSet]:
    try:
        place = places.of(shown)
    except _UNREADABLE as error:
        yield _failed(shown, error, named=True)
        return
    if not place.real and place.loader.root.is_folder(place.path):
        yield from _walk(place, shown)
    else:
        yield from _file_set(place, shown, named=True)


def file_sets_of_paths(paths: list[str], root: str | None) -> list[FileSet]:
    try:
        places = Places(root)
    except _UNREADABLE as error:
        raise InputError(
            f"cannot use the root {root}: {explain(error)}", remedy_for(error) or "Give a folder that can be read."
        ) from None
    file_sets = []
    for shown in paths:
        for file_set in _file_sets_of_path(places, shown):
            file_sets.append(file_set)
            progress.report("Finding programs", len(file_sets))
    return file_sets


def _mapped_file(process: Process, line: MapsLine) -> str | None:
    with contextlib.suppress(OSError):
        inside = name_inside(process.folder, line.name)
        if inside is not None:
            return process.file_of(line._replace(name=inside))
        if os.stat(line.name).st_ino == line.inode:  # it was mapped before the process changed its root
            return line.name
    return process.file_of(line)


def file_set_of_process(pid: int) -> FileSet:
    process = Process(pid)
    executable = [line for line in process.maps() if "x" in line.perms and not line.name.startswith("[v")]
    try:
        file_set = FileSet(os.readlink(f"{process.folder}/exe"))
    except OSError:
        file_set = FileSet(f"process {pid}")
    files = {line.name: line for line in executable if line.inode}
    for line in sorted(files.values(), key=lambda line: line.name != file_set.path):
        if real := _mapped_file(process, line):
            try:
                with mapped(real) as data:
                    check_elf(data)
                file_set.members.append(Member(line.name, real, read_header(real)))
            except (OSError, Damaged) as error:
                file_set.add_gap(f"{line.name} is not audited: {explain(error)}")
        elif line.name.endswith(" (deleted)"):
            file_set.add_gap(
                f"{line.name} is not audited: it has been deleted or replaced, and only root can still read it"
            )
        else:
            file_set.add_gap(f"{line.name} is not audited: this user cannot open it")
    if size := sum(line.end - line.start for line in executable if not line.inode):
        file_set.warnings.append(
            f"{size >> 10:,} KiB of executable memory belong to no file, as generated code does, and are not audited"
        )
    if not file_set.members:
        file_set.error, file_set.remedy = "none of its code could be read", "Run with sudo."
    return file_set
