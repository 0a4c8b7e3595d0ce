"""Small files that are kept between runs, in a folder that only this user can use.

They hold code that is put into other processes, so a file that anyone else could have written is never read. The cache
only saves time: when anything is wrong with it, `load` finds nothing and `store` does nothing.
"""

import contextlib
import os
import re
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path

MOST_FILES = 32
MOST_BYTES = 256 << 10  # of one file, which is compressed. A real plan takes about 30 KiB

_FOLDER = "vdsoscope"
_OUR_FILES = re.compile(r"[0-9a-f]+\.gz(\.[0-9a-f]+)?")  # the second form is still being written, or was abandoned
_GZIP = 16 + zlib.MAX_WBITS  # this format ends with a CRC and a length, which show damage and truncation
_ROOT = 0


def _cache_home() -> Path:
    """The folder for all of the user's caches, by the XDG Base Directory Specification."""
    home = os.path.join(os.environ.get("HOME", ""), ".cache")
    for folder in (os.environ.get("XDG_CACHE_HOME", ""), home):
        if os.path.isabs(folder):
            return Path(folder)
    raise FileNotFoundError("there is no home folder")


def _check_owners(path: Path) -> None:
    """Refuse a path that leads through another user's folder or link, as it does when sudo keeps HOME."""
    resolved = Path(os.path.realpath(path))
    for step in {path, *path.parents, resolved, *resolved.parents}:
        with contextlib.suppress(FileNotFoundError):
            if step.lstat().st_uid not in (_ROOT, os.geteuid()):
                raise PermissionError(f"{step} belongs to another user")


def _check_private(descriptor: int) -> None:
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise PermissionError("it is not private to this user")


@contextlib.contextmanager
def _opened_folder(create: bool) -> Iterator[int]:
    """Files are named relative to this descriptor, so the folder cannot be replaced after it has been checked."""
    home = _cache_home()
    _check_owners(home)
    if create:
        home.mkdir(mode=stat.S_IRWXU, exist_ok=True)
        (home / _FOLDER).mkdir(mode=stat.S_IRWXU, exist_ok=True)
    folder = os.open(home / _FOLDER, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        _check_private(folder)
        yield folder
    finally:
        os.close(folder)


def _file_name(key: bytes) -> str:
    return f"{key.hex()}.gz"


def load(key: bytes) -> bytes | None:
    """What was stored under `key`, if it is still there, whole and private."""
    with contextlib.suppress(OSError, zlib.error), _opened_folder(create=False) as folder:

        def open_in_folder(name: str, flags: int) -> int:
            # Without O_NONBLOCK, a FIFO of that name would make the run wait for ever.
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

        with open(_file_name(key), "rb", opener=open_in_folder) as file:
            _check_private(file.fileno())
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return zlib.decompress(file.read(MOST_BYTES), _GZIP)
    return None


def _make_room(folder: int) -> None:
    """Remove the oldest files, so that one more fits. Another run may be removing them too."""
    written_at = {}
    for name in filter(_OUR_FILES.fullmatch, os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):
            written_at[name] = os.lstat(name, dir_fd=folder).st_mtime_ns
    newest_first = sorted(written_at, key=written_at.__getitem__, reverse=True)
    for name in newest_first[MOST_FILES - 1 :]:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)


def store(key: bytes, content: bytes) -> None:
    """The file gets its name only when it is complete, so that runs can read and write it at the same time."""
    compressed = zlib.compress(content, wbits=_GZIP)
    if len(compressed) > MOST_BYTES:
        return
    with contextlib.suppress(OSError), _opened_folder(create=True) as folder:
        _make_room(folder)
        temporary = f"{_file_name(key)}.{os.urandom(8).hex()}"
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(compressed)
            os.replace(temporary, _file_name(key), src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(temporary, dir_fd=folder)
            raise
