"""The files that the user leaves out with --exclude."""

import fnmatch
import glob
import os
from collections.abc import Sequence

from vdsoscope.errors import InputError


def _matches(path: str, pattern: str) -> bool:
    """A pattern with no slash is for a file's name. Any other is for the end of its path, or of its folder's."""
    if "/" not in pattern:
        return fnmatch.fnmatchcase(os.path.basename(path), pattern)
    if not pattern.startswith("/"):
        path, pattern = f"/{path}", f"*/{pattern.removeprefix('*/')}"
    return fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"{pattern}/*")


class Exclusions:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        if "" in patterns:
            raise InputError("--exclude was given an empty pattern", "Give a file's name or path, or a glob.")
        self._patterns = {pattern: os.path.normpath(pattern) for pattern in patterns}
        self._used: set[str] = set()
        self.left_out: dict[str, None] = {}  # an ordered set of paths

    def __bool__(self) -> bool:
        return bool(self._patterns)

    @property
    def unused(self) -> tuple[str, ...]:
        return tuple(pattern for pattern in self._patterns if pattern not in self._used)

    def leaves_out(self, shown: str, *other_paths: str) -> bool:
        """Whether a pattern matches the file, by the path that is shown or by another that leads to it."""
        paths = {os.path.normpath(path) for path in (shown, *other_paths)}
        return self._note(
            shown,
            [given for given, pattern in self._patterns.items() if any(_matches(each, pattern) for each in paths)],
        )

    def leaves_out_exactly(self, shown: str) -> bool:
        """Whether a pattern is this very path, and no glob."""
        exact = glob.escape(os.path.normpath(shown))
        return self._note(shown, [given for given, pattern in self._patterns.items() if pattern == exact])

    def _note(self, shown: str, matching: list[str]) -> bool:
        if matching:
            self._used.update(matching)
            self.left_out[shown] = None
        return bool(matching)
