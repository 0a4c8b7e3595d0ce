"""Where musl's loader looks, after load_library in its ldso/dynlink.c."""

import functools
import os
import re
from collections.abc import Iterator

from vdsoscope.commands.audit.loading.search import Loaded, Search, content_of

_RESERVED = re.compile(r"lib(c|pthread|rt|m|dl|util|xnet)\.")
_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}")
_DEFAULT_PATH = "/lib:/usr/local/lib:/usr/lib"


class MuslSearch(Search):
    skips_other_abis = False

    def is_the_loader(self, name: str) -> bool:
        return bool(_RESERVED.match(name))

    def names_of(self, library: Loaded) -> list[str]:
        return []  # it does not read SONAME

    def preloads(self) -> list[str]:
        return re.findall(r"[^\s:]+", self.start.environment.get("LD_PRELOAD", ""))

    def preloader(self) -> Loaded:
        """A preloaded library inherits no search path from the program."""
        program = self.start.program
        return program._replace(header=program.header._replace(rpath=None, runpath=None))

    def candidates(self, name: str, needed_by: Loaded) -> Iterator[str]:
        if "/" in name:
            yield name
            return
        paths = [self.start.environment.get("LD_LIBRARY_PATH", ""), *map(self._own_path, needed_by.lineage())]
        for folder in re.findall(r"[^:\n]+", ":".join([*paths, self._system_path])):
            yield f"{folder}/{name}"

    def _own_path(self, library: Loaded) -> str:
        """RPATH and RUNPATH mean the same. One token that it will not expand voids the whole list."""
        header = library.header
        text = (header.rpath or "") if header.runpath is None else header.runpath
        if "$" in _ORIGIN.sub("", text):
            return ""
        if "$" in text and self.start.is_secure and library is self.start.program:
            return ""
        return os.path.dirname(library.path).join(_ORIGIN.split(text))

    @functools.cached_property
    def _system_path(self) -> str:
        """A loader in PREFIX/lib reads PREFIX/etc."""
        prefix = os.path.dirname(os.path.dirname(self.start.interpreter)).rstrip("/")
        listed = content_of(self.start.root, f"{prefix}/etc/ld-musl-{self.start.program.header.abi}.path")
        return _DEFAULT_PATH if listed is None else os.fsdecode(listed)
