"""The output of `audit --seccomp --fix`: the profile on stdout, and what changed on stderr."""

import sys

from vdsoscope.commands.audit.seccomp.results import SeccompAudit
from vdsoscope.render import progress
from vdsoscope.render.screen import Screen
from vdsoscope.render.words import listed
from vdsoscope.values import printable


def print_fixed(text: str) -> None:
    """In UTF-8, whatever the locale, with any bytes of a legacy code page as they were."""
    progress.clear()
    if sys.stdout.isatty():
        text = "".join(each if each in "\t\r\n" else printable(each) for each in text)
    sys.stdout.buffer.write(text.encode("utf-8", "surrogateescape"))
    sys.stdout.flush()


def show_fix(screen: Screen, result: SeccompAudit) -> None:
    for warning in result.warnings:
        screen.line("vdsoscope: ", f"warning: {warning}")
    allowed = sorted({*result.fallback_denied, *result.other_fallbacks_denied})
    if allowed:
        screen.line("vdsoscope: ", f"this allows {listed(allowed)}. The file itself is unchanged.")
    else:
        screen.line("vdsoscope: ", "there is nothing to fix: no fallback is broken.")
    if result.io_uring_bypassed:
        screen.line("vdsoscope: ", "io_uring still gets round it; to close that, deny io_uring_setup.")
