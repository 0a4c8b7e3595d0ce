"""Walk a folder in a time that grows with its size, and not with the square of its depth."""

import errno
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vdsoscope.commands.audit.inputs.refusals import PATH_MAX, UNPACK_IMAGE, Refusal
from vdsoscope.programs.roots import Root

_OCI_LAYOUT = {"oci-layout", "blobs"}
_KERNELS_FOLDERS = ("proc", "sys")  # of a live root: they hold no programs, and opening their files can have effects


class Found(NamedTuple):
    shown: str
    path: str  # in the root
    error: Exception | None = None  # why a folder's files are not found


def _may_be_a_program(entry: os.DirEntry[str], root: Root, path: str) -> bool:
    if not entry.is_symlink():
        return entry.is_file()
    try:
        return os.path.isfile(root.real(path))
    except PermissionError:  # reading it will say why that is not known
        return True
    except OSError:
        return False


def _is_live_root(descriptor: int) -> bool:
    return os.access("proc/self", os.F_OK, dir_fd=descriptor, follow_symlinks=False)


class _Cursor:
    """Holds one folder open, from which the step to a child is short."""

    def __init__(self) -> None:
        self._real: str | None = None
        self._descriptor: int | None = None

    def enter(self, real: str) -> int:
        if len(os.fsencode(real)) >= PATH_MAX:  # its files could not be opened by their paths
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        parent, _, name = real.rpartition("/")
        descriptor = os.open(name if parent == self._real else real, os.O_DIRECTORY, dir_fd=self._descriptor)
        self.close()
        self._real, self._descriptor = real, descriptor
        return descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _tree(root: Root, top: Found, skips: Callable[[Found], bool], links: list[Found]) -> Iterator[Found]:
    """The files below one folder. The links to folders that it meets are added to `links`."""
    cursor, pending = _Cursor(), [top]
    try:
        while pending:
            folder = pending.pop()
            try:
                descriptor = cursor.enter(root.prefix + folder.path)
                entries = sorted(os.scandir(descriptor), key=lambda entry: entry.name)
            except OSError as error:
                yield folder._replace(error=error)
                continue
            root.remember_folder(folder.path)
            if {entry.name for entry in entries} >= _OCI_LAYOUT:
                yield folder._replace(error=Refusal("it is an OCI image, whose layers are packed", UNPACK_IMAGE))
            for entry in entries:
                inner = Found(os.path.join(folder.shown, entry.name), os.path.join(folder.path, entry.name))
                if entry.is_dir(follow_symlinks=False):
                    if not (entry.name in _KERNELS_FOLDERS and _is_live_root(descriptor)) and not skips(inner):
                        pending.append(inner)
                elif entry.is_symlink() and root.is_folder(inner.path):
                    links.append(inner)
                elif _may_be_a_program(entry, root, inner.path):
                    yield inner
    finally:
        cursor.close()


def files_below(root: Root, top: Found, is_excluded: Callable[[Found], bool]) -> Iterator[Found]:
    """A link to a folder elsewhere is followed, after the rest. Each folder is entered once, so that it ends."""
    top = top._replace(path=root.resolve(top.path))
    entered = {top.path}
    links: list[Found] = []

    def skips(folder: Found) -> bool:
        return folder.path in entered or is_excluded(folder)

    yield from _tree(root, top, skips, links)
    while links:
        link = links.pop(0)
        folder = link._replace(path=root.resolve(link.path))
        passed_over = (*entered, *(f"/{name}" for name in _KERNELS_FOLDERS))
        if any(_is_within(folder.path, each) for each in passed_over) or is_excluded(folder):
            continue
        if _is_within(top.path, folder.path):
            reason = f"it is a link to the parent folder {folder.path}, so it was not followed"
            yield link._replace(error=Refusal(reason, "Audit that folder, if its programs are run through the link."))
        else:
            entered.add(folder.path)
            yield from _tree(root, folder, skips, links)
