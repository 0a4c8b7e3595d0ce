"""Walk a folder in a time that grows with its size, and not with the square of its depth."""

import errno
import os
from collections.abc import Iterator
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


def files_below(root: Root, top: Found) -> Iterator[Found]:
    """Links to folders are not followed, so that it ends."""
    cursor, pending = _Cursor(), [top._replace(path=root.resolve(top.path))]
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
                    if not (entry.name in _KERNELS_FOLDERS and _is_live_root(descriptor)):
                        pending.append(inner)
                elif _may_be_a_program(entry, root, inner.path):
                    yield inner
    finally:
        cursor.close()
