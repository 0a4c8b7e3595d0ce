"""The output of `audit --seccomp --fix`: the profile on stdout, and what changed on stderr."""

import sys

from vdsoscope.commands.audit.seccomp.results import SeccompAudit
from vdsoscope.render import progress
from vdsoscope.render.screen import Screen
from vdsoscope.render.words import listed
from vdsoscope.values import printable


def encoded(text: str) -> bytes:
    """In UTF-8, whatever the locale, with any bytes of a legacy code page as they were."""
    return text.encode("utf-8", "surrogateescape")


def print_fixed(text: str) -> None:
    progress.clear()
    if sys.stdout.isatty():
        text = "".join(each if each in "\t\r\n" else printable(each) for each in text)
    sys.stdout.buffer.write(encoded(text))
    sys.stdout.flush()


def show_fix(screen: Screen, result: SeccompAudit, output: str | None) -> None:
    for warning in result.warnings:
        screen.line("vdsoscope: ", f"warning: {warning}")
    allowed = sorted({*result.fallback_denied, *result.other_fallbacks_denied})
    if allowed and output is not None:
        screen.line("vdsoscope: ", f"wrote {output}, which allows {listed(allowed)}.")
    elif allowed:
        screen.line("vdsoscope: ", f"the new profile allows {listed(allowed)}. To save it, add -o FILE.")
    else:
        screen.line("vdsoscope: ", "nothing to fix: the audit found no denied syscall that the vDSO needs.")
    if result.io_uring_bypassed:
        screen.line("vdsoscope: ", "io_uring can still evade the profile. Deny io_uring_setup to stop that.")
