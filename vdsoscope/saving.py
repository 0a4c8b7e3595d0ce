"""Write the files that users name, and lose nothing of theirs.

The kernel opens every path, so its rules for links and shared folders hold (fs.protected_symlinks and the like). An
existing file keeps its owner, mode, attributes and links, and keeps its content until there is new content for it.
"""

import contextlib
import errno
import os
import re
import select
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from vdsoscope.errors import InputError
from vdsoscope.shortages import cannot_write

PRIVATE, PUBLIC = 0o600, 0o666  # the modes of a new file, before the umask
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_NOCTTY  # fs.protected_regular checks only an open that may create
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _descriptor_named_by(path: str) -> int | None:
    """To open such a name again would start at the beginning of a file to which the shell appends."""
    if found := re.fullmatch(r"(?:/dev|/proc/self)/fd/([0-9]{1,9})", path):
        return int(found[1])
    return _STANDARD_STREAMS.get(path)


def is_stream(path: str) -> bool:
    """Whether it names a device, a pipe or an open descriptor, which have no content to replace."""
    return _descriptor_named_by(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise cannot_write(path, error) from None


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


@dataclass
class OutputFile:
    """A file that is written in place, so that `tail -f` can follow it. Opening it changes nothing in it.

    The first write replaces the earlier content. If none comes, a file that was created here is removed again.
    """

    descriptor: int
    path: str = ""
    is_untouched: bool = False  # it is a regular file, and still has its earlier content
    is_new: bool = False

    @classmethod
    def open(cls, path: str, mode: int) -> Self:
        with _explained(path):
            if (inherited := _descriptor_named_by(path)) is not None:
                return cls(os.dup(inherited))
            is_new = not os.path.exists(path)
            descriptor = os.open(path, _CREATE, mode)
        return cls(descriptor, path, is_untouched=stat.S_ISREG(os.fstat(descriptor).st_mode), is_new=is_new)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_new and self.is_untouched and os.fstat(self.descriptor).st_size == 0:
            with contextlib.suppress(OSError), self._entry() as (folder, name):
                os.unlink(name, dir_fd=folder)
        os.close(self.descriptor)

    def write(self, data: bytes) -> None:
        if self.is_untouched:
            self._overwrite(data)
            self.is_untouched = False
        else:
            write_all(self.descriptor, data)

    def _overwrite(self, data: bytes) -> None:
        """The part that needs new room is written first, so that the earlier content survives a full disk."""
        old_size = os.fstat(self.descriptor).st_size
        split = min(old_size, max(len(data) - 1, 0))  # the last byte at least, which a limit on size would refuse
        try:
            os.lseek(self.descriptor, split, os.SEEK_SET)
            write_all(self.descriptor, data[split:])
        except OSError:
            os.ftruncate(self.descriptor, old_size)
            raise
        os.lseek(self.descriptor, 0, os.SEEK_SET)
        write_all(self.descriptor, data[:split])
        os.ftruncate(self.descriptor, len(data))
        os.lseek(self.descriptor, 0, os.SEEK_END)

    @contextlib.contextmanager
    def _entry(self) -> Iterator[tuple[int, str]]:
        """The folder and the name of the very file that the kernel has opened, behind any symbolic links."""
        with _folder_of(os.path.realpath(self.path)) as (folder, name):
            if not os.path.samestat(os.lstat(name, dir_fd=folder), os.fstat(self.descriptor)):
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            yield folder, name

    def swap_for(self, content: bytes) -> bool:
        """Put a new file in this one's place in one step, if the new one can be like it in all but its content."""
        if not self.is_untouched or os.fstat(self.descriptor).st_nlink != 1:
            return False
        try:
            with self._entry() as (folder, name), _draft_of(folder, name, PRIVATE) as draft:
                write_all(draft, content)
                _copy_metadata(self.descriptor, draft)
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise
            return False  # the folder or the owner is not ours to change, or the file is a mount point
        self.is_untouched = False
        return True


@contextlib.contextmanager
def _folder_of(path: str) -> Iterator[tuple[int, str]]:
    """It is held open, so that nobody can put another folder in its place between two steps."""
    folder = os.open(os.path.dirname(path) or os.curdir, getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY)
    try:
        yield folder, os.path.basename(path)
    finally:
        os.close(folder)


@contextlib.contextmanager
def _draft_of(folder: int, name: str, mode: int) -> Iterator[int]:
    """A hidden file, which takes `name` if the block succeeds."""
    hidden_name = f".vdsoscope-{os.urandom(6).hex()}"
    draft = os.open(hidden_name, _CREATE | os.O_EXCL, mode, dir_fd=folder)
    try:
        try:
            yield draft
        finally:
            os.close(draft)  # NFS reports a failed write only now
        os.replace(hidden_name, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        os.unlink(hidden_name, dir_fd=folder)
        raise


def _attributes_of(descriptor: int) -> dict[str, bytes]:
    """The extended ones, which include the ACL and the SELinux label."""
    try:
        names = os.listxattr(descriptor) if hasattr(os, "listxattr") else []  # only Linux has it
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        names = []
    return {name: os.getxattr(descriptor, name) for name in names}


def _copy_metadata(original: int, draft: int) -> None:
    status = os.fstat(original)
    os.fchown(draft, status.st_uid, status.st_gid)
    wanted, inherited = _attributes_of(original), _attributes_of(draft)
    for name in inherited.keys() - wanted.keys():
        os.removexattr(draft, name)
    for name, value in wanted.items() - inherited.items():
        os.setxattr(draft, name, value)
    os.fchmod(draft, stat.S_IMODE(status.st_mode))


def check_writable(path: str) -> None:
    """For a file that `save` will write only after a long run."""
    if os.path.lexists(path) or not os.path.basename(path):
        with OutputFile.open(path, PRIVATE):
            return
    if not os.access(os.path.join(os.path.dirname(path), os.curdir), os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}", "Give -o a file in a folder that you can write.")


def save(path: str, content: bytes, replace: bool, mode: int = PUBLIC) -> None:
    """Write a file whole or not at all. A reader never sees a part, unless only a write in place keeps the file."""
    exists = os.path.lexists(path)
    if exists and not replace and not is_stream(path):
        raise InputError(f"{path} exists", "Add --force to replace it, or choose another name with -o.")
    with _explained(path):
        if exists or not os.path.basename(path):
            with OutputFile.open(path, mode) as file:
                if not file.swap_for(content):
                    file.write(content)
        else:
            with _folder_of(path) as (folder, name), _draft_of(folder, name, mode) as draft:
                write_all(draft, content)
