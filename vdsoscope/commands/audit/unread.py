"""A part of a target that was not read or not judged. It becomes a `Gap` of every gate whose finding it can hide."""

from typing import NamedTuple

from vdsoscope.commands.audit.findings import KINDS

EVERY_KIND = frozenset(KINDS)
TRACE_IT = "Run it under 'vdsoscope trace --all', which shows the calls that it really makes."


class Unread(NamedTuple):
    subject: str  # the file, as --exclude names it; empty in the analysis of a file, which may have many names
    reason: str  # a clause about the subject
    advice: str  # a sentence that says how to get it read
    hides: frozenset[str] = EVERY_KIND  # the kinds of finding
    is_missing_library: bool = False  # then `subject` is the name that it is needed by
    is_script: bool = False  # its interpreter was read, but not what it runs
