"""Files as a process with another root sees them, kept open so that they outlast that process."""

import errno
import functools
import os
import stat
import weakref

from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import Program, mapped

MOST_LINKS = 40  # the kernel's limit


def resolve_in(root: str, path: str, start: str = "/") -> str:
    """`path` without links, as seen from `root`. A link that is absolute, or climbs too far, stays inside.

    A relative path begins at `start`, a folder that is resolved already. It fails where opening the path would.
    """
    done = "" if path.startswith("/") else start.rstrip("/")
    rest, links = path.split("/")[::-1], 0
    while rest:
        part = rest.pop()
        if part == "..":
            done = done.rpartition("/")[0]
        elif part not in ("", "."):
            here = f"{root}{done}/{part}"
            mode = os.lstat(here).st_mode
            if stat.S_ISLNK(mode):
                if (links := links + 1) > MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                target = os.readlink(here)
                rest += target.split("/")[::-1]
                done = "" if target.startswith("/") else done
            elif rest and not stat.S_ISDIR(mode):
                raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
            else:
                done += f"/{part}"
    return done or "/"


class Root:
    """The files that one process would see. Paths are its own, until `real` makes them this machine's."""

    def __init__(self, prefix: str = "", working_folder: str | None = None) -> None:
        self.prefix = prefix.rstrip("/")
        self._working_folder = working_folder  # None: ours
        self._folders = {"": "/"}  # resolved, so that a file costs one step however deep it lies

    def absolute(self, path: str) -> str:
        if path.startswith("/"):
            return path
        return os.path.join(self._working_folder or os.getcwd(), path)

    def resolve(self, path: str) -> str:
        folder, _, name = self.absolute(path).rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = resolve_in(self.prefix, f"{folder}/")
        return resolve_in(self.prefix, name, self._folders[folder])

    def remember_folder(self, resolved: str) -> None:
        """For a folder that is known to have no links in its path."""
        self._folders[resolved] = resolved

    def real(self, path: str) -> str:
        return self.prefix + self.resolve(path)

    def is_file(self, path: str) -> bool:
        try:
            return os.path.isfile(self.real(path))
        except (OSError, ValueError):
            return False

    def is_folder(self, path: str) -> bool:
        try:
            return os.path.isdir(self.real(path))
        except (OSError, ValueError):
            return False


class OpenFile:
    """A regular file. A FIFO or a device is refused without being opened."""

    def __init__(self, path: str) -> None:
        handle = os.open(path, os.O_PATH)
        try:
            self._status = os.fstat(handle)
            if not stat.S_ISREG(self._status.st_mode):
                raise Damaged("it is not a regular file")
            self.descriptor = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
        finally:
            os.close(handle)
        weakref.finalize(self, os.close, self.descriptor)
        self.size = self._status.st_size

    @property
    def has_changed(self) -> bool:
        now = os.fstat(self.descriptor)
        return (now.st_size, now.st_mtime_ns) != (self.size, self._status.st_mtime_ns)

    def glance(self) -> Program:
        """Not kept, since a mapping takes a second descriptor and most files are never read."""
        with mapped(f"/proc/self/fd/{self.descriptor}") as data:
            return Program(data, is_whole=False)

    @functools.cached_property
    def program(self) -> Program:
        return self.glance()
