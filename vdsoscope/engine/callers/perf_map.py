"""Read the /tmp/perf-PID.map in which a runtime names its code. Anyone may have written it, and it may still grow."""

import os
import re
import stat
import time
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.host.process import Process, start_of, status_of

LARGEST_MAP = 256 << 20  # bytes
MOST_LINES = 2_000_000
LARGEST_CODE = 16 << 20  # of one line, in bytes
_LONGEST_LINE = 16 << 10
_CHUNK = 1 << 20
_REMEMBERED = 256  # of the last bytes that were read, to tell a file that has grown from one that was written anew
_MOST_LINKS = 8
_LINE = re.compile(rb"^(?:0x)?([0-9a-fA-F]{1,16}) (?:0x)?([0-9a-fA-F]{1,16}) ([^\0\r\n]+)\r?$", re.MULTILINE)


class Entry(NamedTuple):
    start: int
    end: int
    label: bytes


class _Handle:
    """A descriptor that is closed with its last reference."""

    def __init__(self, path: str, flags: int, folder: int | None = None) -> None:
        self.descriptor = os.open(path, flags | os.O_NOFOLLOW, dir_fd=folder)
        weakref.finalize(self, os.close, self.descriptor)


def _own_tmp(process: Process) -> _Handle:
    """The kernel would follow an absolute link from our root, and not from the process's."""
    root, path = f"{process.folder}/root", "/tmp"
    for _ in range(_MOST_LINKS):
        if os.path.islink(root + path):
            path = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(root + path)))
    return _Handle(root + path, os.O_PATH | os.O_DIRECTORY)


class PerfMap:
    """It keeps the process's /tmp open, which outlasts the process and its mount namespace."""

    def __init__(self, process: Process) -> None:
        status = status_of(process.pid)
        self.pid = int(status.get("Tgid", process.pid))
        own_pid = status.get("NStgid", str(self.pid)).split()[-1]
        self._name = f"perf-{own_pid}.map"
        self.path = f"/tmp/{self._name}"  # as the process sees it
        self._owners = {0, *map(int, status.get("Uid", "").split())}  # it may have been root when it began the map
        self._started = start_of(self.pid)
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - (self._started or 0) / os.sysconf("SC_CLK_TCK")
        self._earliest = time.time() - age
        self.refusal: str | None = None  # why the file that is there is not read
        self.is_too_large = False  # what was read before may have been overruled since
        self.lines = 0
        self._file: _Handle | None = None
        self._version = (0, 0, 0)
        self._offset, self._last_bytes = 0, b""
        self._tmp: _Handle | None = None
        try:
            self._tmp = _own_tmp(process)
        except OSError as error:
            self.refusal = f"its folder cannot be opened ({error.strerror})"

    def process_has_ended(self) -> bool:
        return start_of(self.pid) != self._started

    def exists(self) -> bool:
        """Whether there is one that may be read."""
        if self._tmp and not self._file:
            self._open(self._tmp)
        return bool(self._file)

    def close(self) -> None:
        self._tmp = self._file = None

    def _fault_of(self, status: os.stat_result) -> str | None:
        if not stat.S_ISREG(status.st_mode):
            return "it is not a regular file"
        if status.st_uid not in self._owners:
            return f"it belongs to another user (uid {status.st_uid})"
        if status.st_mtime < self._earliest:
            return "it is older than the process"
        return None

    def _open(self, tmp: _Handle) -> None:
        """A file that has been removed stays open, since the runtime goes on writing to it."""
        try:
            status = os.stat(self._name, dir_fd=tmp.descriptor, follow_symlinks=False)
            self.refusal = self._fault_of(status)
            if not self.refusal and not (self._file and os.path.samestat(status, os.fstat(self._file.descriptor))):
                file = _Handle(self._name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, tmp.descriptor)
                if os.path.samestat(status, os.fstat(file.descriptor)):
                    self._file, self._offset, self._last_bytes = file, 0, b""
        except FileNotFoundError:
            self.refusal = None
        except OSError as error:
            self.refusal = f"it cannot be opened ({error.strerror})"

    def new_entries(self, is_appended: bool) -> Iterator[Entry]:
        """Those since the last time, in the file's order. A file that was written anew is given whole."""
        if self._tmp:
            self._open(self._tmp)
        if not self._file:
            return
        descriptor = self._file.descriptor
        try:
            status = os.fstat(descriptor)
            version = status.st_ino, status.st_size, status.st_mtime_ns
            if version == self._version:
                return
            self._version = version
            kept = self._last_bytes
            if not is_appended:
                self._offset = self.lines = 0
            elif os.pread(descriptor, len(kept), self._offset - len(kept)) != kept:
                self._offset = 0
            yield from self._read(descriptor, status.st_size)
        except OSError as error:
            self.refusal = f"it cannot be read ({error.strerror})"

    def _read(self, descriptor: int, size: int) -> Iterator[Entry]:
        """Whole lines only: the last may be half written."""
        at, rest = self._offset, b""
        while size <= LARGEST_MAP and self.lines <= MOST_LINES:
            chunk = os.pread(descriptor, min(_CHUNK, size - at), at)
            if not chunk:
                return
            at += len(chunk)
            text, end_of_line, rest = (rest + chunk).rpartition(b"\n")
            if end_of_line:
                self._offset, self._last_bytes = at - len(rest), text[-_REMEMBERED:] + end_of_line
            rest = rest if len(rest) <= _LONGEST_LINE else b"\0"  # which spoils that line
            for digits, size_digits, label in _LINE.findall(text):
                start, length = int(digits, 16), int(size_digits, 16)
                self.lines += 1
                if 0 < length <= LARGEST_CODE and len(label) <= _LONGEST_LINE:
                    yield Entry(start, start + length, label)
        self.refusal = f"it exceeds the limit of {LARGEST_MAP >> 20} MiB or {MOST_LINES:,} lines"
        self.is_too_large = True
        self.close()
