"""What the readers share: their limits, their remarks, and the files that one file brings in."""

import errno
import os
import re
import stat

from vdsoscope.commands.audit.seccomp.filters import LARGEST_ERRNO
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap
from vdsoscope.opening import decode, read_start

MOST_TEXT = 1 << 20  # of a unit with its drop-ins, or a policy with its includes
MOST_FILES = 256
MOST_ENTRIES = 10_000  # names and comparisons
_MOST_REMARKS = 20  # of each kind


class Reader:
    """The state of reading one filter. `label` names it in messages."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.warnings: list[str] = []
        self.gaps: list[Gap] = []
        self._size = self._files = self._entries = 0

    def warn(self, warning: str) -> None:
        if len(self.warnings) < _MOST_REMARKS and warning not in self.warnings:
            self.warnings.append(warning)

    def add_gap(self, reason: str, remedy: str) -> None:
        if len(self.gaps) < _MOST_REMARKS:
            self.gaps.append(Gap(self.label, reason, remedy))

    def _check_limit(self, count: int, most: int, what: str) -> None:
        if count > most:
            raise InputError(f"{self.label} has more than {what}, which is the limit", "Give a smaller filter.")

    def count_entries(self, count: int) -> None:
        self._entries += count
        self._check_limit(self._entries, MOST_ENTRIES, f"{MOST_ENTRIES:,} names and comparisons")

    def lines_of(self, text: str) -> list[str]:
        self._size += len(text)
        self._files += 1
        self._check_limit(self._size, MOST_TEXT, f"{MOST_TEXT >> 20} MiB of text")
        self._check_limit(self._files, MOST_FILES, f"{MOST_FILES} files")
        return re.split(r"\r\n|\r|\n", text)

    def text_at(self, path: str) -> str | None:
        """None, and a gap, if it cannot be read. A FIFO or a device is not opened, since that could block."""
        try:
            status = os.stat(path)
            if os.path.samestat(status, os.stat(os.devnull)):  # which masks a drop-in
                return ""
            if stat.S_ISREG(status.st_mode):
                return decode(read_start(path, 4 * MOST_TEXT + 8))  # enough to pass the limit, in any encoding
            problem = "is not a regular file"
        except (FileNotFoundError, ValueError):
            problem = "is missing"
        except (OSError, InputError):
            problem = "cannot be read"
        self.add_gap(f"it needs {path[:200]}, which {problem}", "Put a readable copy of that file there.")
        return None


def errno_number(word: str) -> int | None:
    """Of a name such as EPERM, or of digits."""
    if re.fullmatch("[0-9]{1,4}", word):
        return int(word) if int(word) <= LARGEST_ERRNO else None
    return getattr(errno, word, None) if word.startswith("E") else None
