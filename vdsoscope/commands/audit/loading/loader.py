"""Find a program's libraries as its dynamic loader would. Nothing is run."""

import functools
import os
import shlex
import stat
from collections.abc import Mapping
from typing import NamedTuple

from vdsoscope.commands.audit.loading.glibc import GlibcLoader, GlibcSearch
from vdsoscope.commands.audit.loading.headers import Header, read_header
from vdsoscope.commands.audit.loading.java import expect_java, load_java
from vdsoscope.commands.audit.loading.musl import MuslSearch
from vdsoscope.commands.audit.loading.search import Loaded, Search, Start
from vdsoscope.commands.audit.unread import Unread
from vdsoscope.programs.roots import Root

__all__ = ["Header", "Libraries", "Loader"]

_GLIBC_LOADERS = {
    "x86_64": "/lib64/ld-linux-x86-64.so.2",
    "i386": "/lib/ld-linux.so.2",
    "aarch64": "/lib/ld-linux-aarch64.so.1",
}
_SET_GROUP = stat.S_ISGID | stat.S_IXGRP


class Libraries(NamedTuple):
    found: list[str]  # breadth first
    gaps: list[Unread]  # one with no subject is about the program itself


def _gains_privileges(real: str) -> bool:
    """If this user were to run it."""
    status = os.stat(real)
    if os.statvfs(real).f_flag & os.ST_NOSUID:
        return False
    if status.st_mode & stat.S_ISUID and status.st_uid != os.getuid():
        return True
    if status.st_mode & _SET_GROUP == _SET_GROUP and status.st_gid != os.getgid():
        return True
    try:
        return os.getuid() != 0 and bool(os.getxattr(real, "security.capability"))
    except OSError:
        return False


class Loader:
    """For the programs of one root and one environment, which are ours unless given."""

    def __init__(self, root: Root | None, environment: Mapping[str, str] = os.environ) -> None:
        self.root = root or Root()
        self.environment = environment
        self.header = functools.cache(read_header)
        self._glibc = functools.cache(functools.partial(GlibcLoader, self.root))
        self._images: dict[tuple[str, str], str | None] = {}  # by folder and loader

    def libraries(self, path: str, real: str | None = None) -> Libraries:
        """With `real`, that file is read as if it were at `path`, where it may no longer be."""
        if real is None:
            path, real = self.root.resolve(path), self.root.real(path)
        header = self.header(real)
        if not (header.interpreter or header.needed or header.auxiliaries or header.auditors):
            return Libraries([], [])
        search = self._search(Loaded(path, header, None), bool(header.interpreter) and _gains_privileges(real))
        expect_java(search)
        search.run()
        load_java(search)
        gaps = list(search.gaps)
        if header.interpreter and (image := self._image_around(path, header.interpreter)):
            flag = f"--root {shlex.quote(image)}"
            reason = f"it is inside an image that has its own libc, which audit reads only with {flag}"
            gaps.append(Unread("", reason, f"Add {flag} to use the image's libraries."))
        return Libraries([library.path for library in search.loaded[1:]], gaps)

    def _image_around(self, path: str, interpreter: str) -> str | None:
        """The nearest folder above `path` that has another loader at the path `interpreter`."""
        folder, passed = os.path.dirname(path), []
        while folder.strip("/") and (folder, interpreter) not in self._images:
            if self._has_another_loader(folder, interpreter):
                self._images[folder, interpreter] = self.root.prefix + folder
                break
            passed.append(folder)
            folder = os.path.dirname(folder)
        image = self._images.get((folder, interpreter))
        for each in passed:
            self._images[each, interpreter] = image
        return image

    def _has_another_loader(self, folder: str, interpreter: str) -> bool:
        """A merged /usr has the root's own loader at that path."""
        image = Root(self.root.prefix + folder, "/")
        if not image.is_file(interpreter):
            return False
        if not self.root.is_file(interpreter):
            return True
        return not os.path.samefile(image.real(interpreter), self.root.real(interpreter))

    def _search(self, program: Loaded, is_secure: bool) -> Search:
        interpreter = program.header.interpreter or self._loader_of_library(program.header)
        start = Start(self.root, self.header, program, interpreter, {} if is_secure else self.environment, is_secure)
        if os.path.basename(interpreter).startswith(("ld-musl", "libc.")):
            return MuslSearch(start)
        return GlibcSearch(start, self._glibc(interpreter, program.header.abi))

    def _loader_of_library(self, header: Header) -> str:
        """A library names no loader. Its libc tells which one it is for, or else what the root has."""
        glibc, musl = _GLIBC_LOADERS[header.abi or ""], f"/lib/ld-musl-{header.abi}.so.1"
        if any(name == "libc.so" or name.startswith("libc.musl-") for name in header.needed):
            return musl
        if self.root.is_file(musl) and not self.root.is_file(glibc):
            return musl
        return glibc
