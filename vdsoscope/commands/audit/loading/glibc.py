"""Where glibc's loader looks, after its elf/dl-load.c."""

import os
import re
from collections.abc import Iterator

from vdsoscope.commands.audit.loading.cache import read_cache
from vdsoscope.commands.audit.loading.hwcaps import capabilities
from vdsoscope.commands.audit.loading.search import Loaded, Search, Start, content_of
from vdsoscope.commands.audit.unread import Unread
from vdsoscope.programs.roots import Root

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})", re.ASCII)
_LEADING_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(/|$)")
_SYSTEM_FOLDERS = re.compile(rb"\0((?:/(?:[\w.+-]{1,255}/){0,16}lib[\w.+-]{0,64}/(?:[\w.+-]{1,255}/){0,4}\0)+)")
_CACHE_PATH = re.compile(rb"\0(/[\w./+-]{1,1024}/ld\.so\.cache)\0")
_RELEASE = re.compile(rb"release version 2\.(\d{1,3})")
_LEGACY_HWCAPS_UNTIL = 36
_PRELOAD_FILE = "/etc/ld.so.preload"


class GlibcLoader:
    """One build of ld.so. Distributions choose its folders and backport its features, so its own file is asked."""

    def __init__(self, root: Root, path: str, abi: str) -> None:
        self._root = root
        data = content_of(root, path) or b""
        release = _RELEASE.search(data)  # an old loader does not say
        self.cpu = capabilities(
            abi,
            has_levels=not data or b"glibc-hwcaps" in data,
            has_legacy=bool(data) and (not release or int(release[1]) <= _LEGACY_HWCAPS_UNTIL),
            names_intel_cpus=not data or b"xeon_phi" in data,
        )
        self.system_folders = self._system_folders(data, abi)
        self.lib = self._lib(data)
        cache = _CACHE_PATH.search(data)
        cache_path = os.fsdecode(cache[1]) if cache else "/etc/ld.so.cache"
        self.cache = read_cache(content_of(root, cache_path) or b"", abi, self.cpu)
        self.preloads = os.fsdecode(content_of(root, _PRELOAD_FILE) or b"")
        self.unreadable_settings = [
            each for each in (cache_path, _PRELOAD_FILE) if root.is_file(each) and content_of(root, each) is None
        ]
        self._places: dict[str, list[str]] = {}

    @staticmethod
    def _system_folders(data: bytes, abi: str) -> list[str]:
        """Each ends in a slash. Without the loader to ask, they are those of the common distributions."""
        if listed := max(_SYSTEM_FOLDERS.findall(data), key=len, default=None):
            return os.fsdecode(listed).split("\0")[:-1]
        names = f"lib/{abi}-linux-gnu", "lib32" if abi == "i386" else "lib64", "lib"
        return [f"{top}/{name}/" for name in names for top in ("", "/usr")]

    def _lib(self, data: bytes) -> str:
        """$LIB is the end of the first system folder: lib64 upstream, lib/x86_64-linux-gnu in Debian."""
        parts = self.system_folders[0].strip("/").split("/")
        ends = ("/".join(parts[n:]) for n in range(len(parts)) if parts[n].startswith("lib"))
        return next((end for end in ends if not data or os.fsencode(f"{end}\0") in data), parts[-1])

    def places_in(self, folder: str) -> list[str]:
        """The folder and those of its subfolders for this CPU that exist, the best first. Each ends in a slash."""
        if folder not in self._places:
            places = [os.path.join(folder, subfolder) for subfolder in self.cpu.subfolders()]
            self._places[folder] = [place for place in places if self._may_exist(place)]
        return self._places[folder]

    def _may_exist(self, folder: str) -> bool:
        try:
            self._root.resolve(folder)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return False
        except OSError:  # the search will tell why it cannot be entered
            return True
        return True


class GlibcSearch(Search):
    skips_other_abis = True

    def __init__(self, start: Start, loader: GlibcLoader) -> None:
        super().__init__(start)
        self._loader = loader

    def is_the_loader(self, name: str) -> bool:
        return name == os.path.basename(self.start.interpreter)

    def names_of(self, library: Loaded) -> list[str]:
        return [library.header.soname] if library.header.soname else []

    def preloads(self) -> list[str]:
        listed = re.sub(r"#.*", "", self._loader.preloads)
        return [*re.findall(r"[^ :]+", self.start.environment.get("LD_PRELOAD", "")), *re.findall(r"[^\s:]+", listed)]

    def auxiliaries(self, library: Loaded) -> tuple[str, ...]:
        return library.header.auxiliaries

    def run(self) -> None:
        super().run()
        program = self.start.program
        for name in program.header.auditors:
            self._load_auditor(name, is_optional=False)
        if program.header.interpreter:
            for name in re.findall(r"[^:]+", self.start.environment.get("LD_AUDIT", "")):
                self._load_auditor(name, is_optional=True)
        for path in self._loader.unreadable_settings:
            reason = "this configuration file of the dynamic loader cannot be read"
            self.note(Unread(path, reason, "Run as a user who may read it, or with sudo."))

    def _load_auditor(self, name: str, is_optional: bool) -> None:
        """It has a namespace of its own, in which a name may lead to another file than it did for the program."""
        names_of_program, self._names = self._names, {self.start.interpreter}
        self.load(name, self.start.program, is_optional)
        self.load_dependencies()
        self._names = names_of_program

    def candidates(self, name: str, needed_by: Loaded) -> Iterator[str]:
        expanded = self._expand(name, needed_by)
        if not expanded:
            return
        if "/" in expanded:
            yield expanded
            return
        for folder in self._own_folders(needed_by):
            yield from (place + expanded for place in self._loader.places_in(folder))
        shuns_defaults = needed_by.header.shuns_default_folders
        cached = self._loader.cache.get(expanded)
        if cached and not (shuns_defaults and self._is_in_system_folder(cached)):
            yield cached
        if not shuns_defaults:
            for folder in self._loader.system_folders:
                yield from (place + expanded for place in self._loader.places_in(folder))

    def _own_folders(self, needed_by: Loaded) -> Iterator[str]:
        """RPATH is inherited and RUNPATH is not. A file with RUNPATH uses no RPATH, and hands none on."""
        if needed_by.header.runpath is None:
            for library in needed_by.lineage():
                if library.header.runpath is None:
                    yield from self._folders(library.header.rpath, library)
        from_environment = self.start.environment.get("LD_LIBRARY_PATH", "")
        yield from self._folders(from_environment.replace(";", ":"), self.start.program)
        yield from self._folders(needed_by.header.runpath, needed_by)

    def _folders(self, text: str | None, owner: Loaded) -> Iterator[str]:
        """An empty list has no folders, but an empty entry in a list is the working folder."""
        for entry in dict.fromkeys(text.split(":") if text else ()):
            if folder := self._expand(entry or ".", owner):
                yield folder

    def _expand(self, text: str, owner: Loaded) -> str | None:
        """None where the loader drops the entry."""
        values = {"ORIGIN": os.path.dirname(owner.path), "LIB": self._loader.lib, "PLATFORM": self._loader.cpu.platform}
        expanded = _TOKEN.sub(lambda token: values[token[1] or token[2]], text)
        origins = sum("ORIGIN" in token for token in _TOKEN.findall(text))
        if origins and self.start.is_secure:
            if origins > 1 or not _LEADING_ORIGIN.match(text):
                return None
            if owner is self.start.program and not self._is_in_system_folder(os.path.normpath(expanded) + "/"):
                return None
        return expanded

    def _is_in_system_folder(self, path: str) -> bool:
        return path.startswith(tuple(self._loader.system_folders))
