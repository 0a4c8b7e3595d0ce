"""Which of the parts that an audit did not read are gaps of its gate."""

import glob
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from vdsoscope.commands.audit.findings import KINDS
from vdsoscope.commands.audit.inputs.targets import FileSet
from vdsoscope.commands.audit.unread import Unread
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap
from vdsoscope.values import suggest

_ARCHIVE_SUFFIX = re.compile(
    r"\.((tar|cpio)(\.\w{1,4})?|t[gx]z|tbz2?|tzst|zip|[jwe]ar|whl|egg|deb|rpm|apk|7z|snap|squashfs|qcow2|AppImage)$"
)


def kinds_to_fail_on(fail_on: Sequence[str]) -> frozenset[str]:
    texts = [fail_on] if isinstance(fail_on, str) else fail_on
    kinds = frozenset(kind.strip() for text in texts for kind in text.split(","))
    for kind in sorted(kinds - set(KINDS)):
        raise InputError(f"--fail-on has no kind '{kind}' for programs", suggest(kind, list(KINDS)))
    return kinds


def gap_of(part: Unread) -> Gap:
    if not part.subject:  # an empty path, which no pattern matches
        return Gap(part.subject, part.reason, part.advice)
    flag = f"--exclude {shlex.quote(glob.escape(part.subject))}"
    return Gap(part.subject, part.reason, f"{part.advice} To skip it, add {flag}.")


def gaps_of(parts: Iterable[Unread]) -> tuple[Gap, ...]:
    """Each once. Archives with the same suffix get one pattern that skips them all."""
    suffixes = {part: found[0] if (found := _ARCHIVE_SUFFIX.search(part.subject)) else None for part in parts}
    numbers = Counter(suffixes.values())
    gaps = []
    for part, suffix in suffixes.items():
        if suffix and numbers[suffix] > 1:
            remedy = f"{part.advice} To skip all such files, add --exclude '*{suffix}'."
            gaps.append(Gap(part.subject, part.reason, remedy))
        else:
            gaps.append(gap_of(part))
    return tuple(dict.fromkeys(gaps))


def _without_version(path: str) -> str:
    return os.path.basename(path).rstrip("0123456789.-")


class Gate:
    """With no kinds there is no gate, and then every part that was not read is listed."""

    def __init__(self, kinds: frozenset[str], file_sets: Sequence[FileSet]) -> None:
        self._kinds = kinds or frozenset(KINDS)
        self._audited: set[tuple[str | None, str]] = set()  # the ABI and a name of each target
        for file_set in file_sets:
            if file_set.members and (header := file_set.members[0].header):
                aliases = () if file_set.interpreter else file_set.aliases
                for path in (file_set.members[0].shown, *aliases):
                    self._audited.add((header.abi, os.path.basename(path)))
        self._interpreters = {_without_version(name) for _, name in self._audited}

    def gaps_of_folders(self, parts: Iterable[Unread]) -> list[Unread]:
        return [part for part in parts if part.hides & self._kinds]

    def gaps_among(self, file_set: FileSet, parts: Iterable[Unread]) -> list[Unread]:
        """In the walk of a whole root, all that a script could run is audited in its own right."""
        missing = file_set.missing_interpreter
        if file_set.in_whole_root and missing and _without_version(missing) in self._interpreters:
            return []
        header = file_set.members[0].header if file_set.members else None
        abi = header.abi if header else None
        gaps = []
        for part in parts:
            if part.is_script and file_set.in_whole_root:
                continue
            # A plugin needs libraries that only its host's search path leads to. They count if they are targets too.
            if part.is_missing_library and (abi, part.subject) in self._audited:
                continue
            if part.hides & self._kinds:
                gaps.append(part)
        return gaps
