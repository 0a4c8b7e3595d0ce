"""Files as a process with another root sees them, kept open so that they outlast that process."""

import errno
import functools
import os
import stat
import weakref

from vdsoscope.image.elf import Damaged
from vdsoscope.programs.program import Program, mapped

_MOST_LINKS = 40


def resolve_in(root: str, path: str) -> str:
    """`path` without links, as seen from `root`. A link that is absolute, or climbs too far, stays inside."""
    done: list[str] = []
    rest, links = path.split("/")[::-1], 0
    while rest:
        part = rest.pop()
        here = "/".join([root, *done, part])
        if part == "..":
            del done[-1:]
        elif part not in ("", ".") and os.path.islink(here):
            if (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink(here)
            rest += target.split("/")[::-1]
            done = [] if target.startswith("/") else done
        elif part not in ("", "."):
            done.append(part)
    return "/" + "/".join(done)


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
