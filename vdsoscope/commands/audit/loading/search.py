"""What glibc's and musl's loaders share: a breadth-first walk over the needed names."""

import abc
import errno
import os
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from vdsoscope.commands.audit.inputs.refusals import explain, remedy_for
from vdsoscope.commands.audit.loading.headers import Header
from vdsoscope.commands.audit.unread import Unread
from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import mapped
from vdsoscope.programs.roots import Root

MOST_LIBRARIES = 2048
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # ours, and no sign that a file is absent
_LARGEST_SETTINGS = 64 << 20  # Debian's ld.so.cache has some hundred KiB
_FIND_IT = "Install it, add its folder to LD_LIBRARY_PATH, or use --root if the program belongs to an image."


class Loaded(NamedTuple):
    path: str  # as the loader names it, with its links
    header: Header
    needed_by: "Loaded | None"

    def lineage(self) -> Iterator["Loaded"]:
        """Itself, what needed it, and so on up to the program."""
        each: Loaded | None = self
        while each:
            yield each
            each = each.needed_by


class Start(NamedTuple):
    """How a program is started."""

    root: Root
    header_of: Callable[[str], Header]  # by real path
    program: Loaded
    interpreter: str
    environment: Mapping[str, str]
    is_secure: bool  # it gains privileges: AT_SECURE


def content_of(root: Root, path: str) -> bytes | None:
    """A loader or one of its settings. None if there is none to read, which a loader takes in silence too."""
    try:
        with mapped(root.real(path)) as data:
            if len(data) <= _LARGEST_SETTINGS:
                return data[:]
    except (ValueError, Damaged):
        return None
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise
        return None
    raise Damaged(f"{path} is larger than {_LARGEST_SETTINGS >> 20} MiB, which is the limit")


class Search(abc.ABC):
    """The loading of one program."""

    skips_other_abis: bool

    def __init__(self, start: Start) -> None:
        self.start = start
        self.loaded = [start.program]
        self.gaps: list[Unread] = []
        self._names = set(self.names_of(start.program))
        self._files: set[tuple[int, int]] = set()
        self._searches = 0
        self.known_paths: dict[str, str] = {}  # by name, of libraries that a runtime will have loaded already
        self._walked = 0

    @abc.abstractmethod
    def candidates(self, name: str, needed_by: Loaded) -> Iterator[str]:
        """The paths that the loader tries, in order."""

    @abc.abstractmethod
    def preloads(self) -> list[str]: ...

    @abc.abstractmethod
    def names_of(self, library: Loaded) -> list[str]:
        """Those that it answers to once it is loaded, besides the one that it was asked for by."""

    @abc.abstractmethod
    def is_the_loader(self, name: str) -> bool: ...

    def preloader(self) -> Loaded:
        """What counts as needing a preloaded library."""
        return self.start.program

    def auxiliaries(self, library: Loaded) -> tuple[str, ...]:
        return ()

    def run(self) -> None:
        program = self.start.program
        if program.header.interpreter:
            for name in self.preloads():
                self.load(name, self.preloader(), is_optional=True)
        self.load_dependencies()
        if program.header.interpreter:
            self.load(program.header.interpreter, program)

    def load_dependencies(self) -> None:
        while self._walked < len(self.loaded):
            library = self.loaded[self._walked]
            self._walked += 1
            for name in self.auxiliaries(library):
                self.load(name, library, is_optional=True)
            for name in library.header.needed:
                self.load(name, library)

    def load(self, name: str, needed_by: Loaded, is_optional: bool = False) -> None:
        if self.is_the_loader(name):
            name = self.start.interpreter
        if name in self._names:
            return
        self._searches += 1
        if self._searches > MOST_LIBRARIES:
            reason = f"it needs more than {MOST_LIBRARIES:,} libraries, which is the limit: the rest are not audited"
            self.note(Unread("", reason, "Audit the folders of its libraries, or the running process with --pid."))
            return
        what = "loader" if name == self.start.interpreter else "library"
        missing = Unread(name, f"this {what} was not found", _FIND_IT, is_missing_library=True)
        gap = None if is_optional else missing
        for path in self.candidates(self.known_paths.get(name, name), needed_by):
            try:
                real = self.start.root.real(path)
                status, header = os.stat(real), self.start.header_of(real)
            except (FileNotFoundError, NotADirectoryError, ValueError):
                continue
            except OSError as error:
                gap = Unread(path, f"this {what} cannot be opened ({explain(error)})", remedy_for(error) or _FIND_IT)
                continue
            except Damaged as error:  # a loader gives up here, and does not look further
                gap = Unread(path, f"this {what} cannot be read ({error})", "Install it again.")
                break
            if header.abi == self.start.program.header.abi:
                self._add(name, Loaded(self.start.root.absolute(path), header, needed_by), status)
                return
            if not is_optional:
                gap = missing._replace(reason=f"this {what}, at {path}, is for {header.abi or 'another architecture'}")
            if not self.skips_other_abis:
                break
        if gap:
            self.note(gap)

    def _add(self, name: str, library: Loaded, status: os.stat_result) -> None:
        if "$" not in name:  # with $ORIGIN, it means another file to each library
            self._names.add(name)
        if (status.st_dev, status.st_ino) not in self._files:
            self._files.add((status.st_dev, status.st_ino))
            self._names.update(self.names_of(library))
            self.loaded.append(library)

    def note(self, gap: Unread) -> None:
        """A gap with no subject is about the program itself."""
        if gap not in self.gaps:
            self.gaps.append(gap)
