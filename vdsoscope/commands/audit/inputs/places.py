"""Whose files a path names: ours, those under --root, or through /proc those of another process."""

import os
import re
from typing import NamedTuple

from vdsoscope.commands.audit.inputs.refusals import Refusal
from vdsoscope.commands.audit.loading.loader import Loader
from vdsoscope.host.process import denial
from vdsoscope.programs.roots import MOST_LINKS, Root

# The kernel follows these links to the file itself. Their text is a path in some other root, or no path at all.
_PROC_LINK = re.compile(
    r"/+proc/+(?P<process>\d+|self|thread-self)(?P<thread>/+task/+\d+)?"
    r"/+(?P<link>root|cwd|exe|fd/+\d+|map_files/+[0-9a-f-]+)(?P<rest>/.*)?",
    re.DOTALL,
)


class Place(NamedTuple):
    loader: Loader
    path: str  # in the loader's root
    real: str | None = None  # only for a file that `path` no longer leads to


def name_inside(process: str, name: str) -> str | None:
    """/proc shows the paths of a chrooted process from outside. None for a file that is not under its root."""
    root = os.readlink(f"{process}/root").rstrip("/")
    if not f"{name}/".startswith(f"{root}/"):
        return None
    return name.removeprefix(root) or "/"


def _proc_link(path: str) -> re.Match[str] | None:
    """Also where other links lead to one, as /dev/stdin does."""
    path = Root().absolute(path)
    for _ in range(MOST_LINKS):
        if match := _PROC_LINK.fullmatch(path):
            return match
        parts = path.split("/")
        starts = ("/".join(parts[:n]) for n in range(2, len(parts) + 1))
        link = next(filter(os.path.islink, starts), None)
        if not link:
            break
        path = os.path.join(os.path.dirname(link), os.readlink(link)) + path.removeprefix(link)
    return None


def _environment(process: str) -> dict[str, str]:
    with open(f"{process}/environ", "rb") as file:
        entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    return {name: value for name, _, value in entries}


class Places:
    def __init__(self, root: str | None) -> None:
        self._ours = Loader(None)
        self._processes: dict[str, Loader] = {}
        self._given: Loader | None = None
        self._prefixes: list[str] = []
        if root is not None:
            place = self.of(root)
            if prefix := place.loader.root.real(place.path).rstrip("/"):
                self._given = Loader(Root(prefix, "/"), {})
                self._prefixes = [prefix, os.path.abspath(root)]

    def of(self, path: str) -> Place:
        if not path:
            raise Refusal("the path is empty", "Give a program, a library, a script or a folder.")
        if self._given:
            return self._in_given_root(self._given, path)
        if match := _proc_link(path):
            return self._of_process(match)
        return Place(self._ours, path)

    def _in_given_root(self, loader: Loader, path: str) -> Place:
        """It may be written as seen from outside."""
        outside = os.path.abspath(path)
        for prefix in self._prefixes:
            if f"{outside}/".startswith(f"{prefix}/"):
                return Place(loader, outside.removeprefix(prefix) or "/")
        try:
            loader.root.resolve(path)
        except FileNotFoundError:
            if os.path.exists(path):
                raise Refusal(
                    f"it is not in the root, {loader.root.prefix}",
                    "To audit this machine's file, copy it into the root, or leave out --root.",
                ) from None
        return Place(loader, path)

    def _of_process(self, match: re.Match[str]) -> Place:
        pid = int(match["process"]) if match["process"].isdigit() else os.getpid()  # "self" is another in our children
        process = f"/proc/{pid}{match['thread'] or ''}"
        try:
            loader = self._loader_of(process)
        except PermissionError:
            refused = denial(pid)
            raise Refusal(refused.message, refused.remedy) from None
        except (FileNotFoundError, ProcessLookupError):
            if os.path.exists(process):
                raise Refusal(
                    f"process {pid} has no files: it is a kernel thread or a zombie", "Choose a running user process."
                ) from None
            raise Refusal(f"there is no process {pid}", "Find the one you mean with ps or pgrep.") from None
        link, rest = f"{process}/{match['link']}", match["rest"] or ""
        name = os.readlink(link)
        inside = name_inside(process, name)
        if inside is None:  # it was opened before the process changed its root
            loader, inside = Loader(None, loader.environment), name
        if os.path.isdir(link):
            return Place(loader, inside.rstrip("/") + rest or "/")
        if loader.root.is_file(inside) and os.path.samefile(loader.root.real(inside), link):
            return Place(loader, inside + rest)
        return Place(loader, inside.removesuffix(" (deleted)"), link + rest)

    def _loader_of(self, process: str) -> Loader:
        if process not in self._processes:
            working_folder = name_inside(process, os.readlink(f"{process}/cwd")) or "/"
            self._processes[process] = Loader(Root(f"{process}/root", working_folder), _environment(process))
        return self._processes[process]
