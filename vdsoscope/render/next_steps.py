"""Suggest a command to run next, quoted so that it can be pasted into a shell."""

import os
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from vdsoscope.render.screen import Screen

_PLAIN_BYTES = frozenset(range(0x20, 0x7F)) - frozenset(b"'\\")


class Step(NamedTuple):
    """`purpose` follows "to". A word in capitals, such as COMMAND, is for the user to fill in."""

    purpose: str
    words: tuple[str, ...]
    program: str = "vdsoscope"


def _quoted(word: str) -> str:
    """A control character must reach the program, but not the terminal, so the shell is given an escape for it."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"


def as_argument(path: str) -> str:
    """So that it is not taken for an option."""
    return f"./{path}" if path.startswith("-") else path


def can_be_read_again(path: str) -> bool:
    """By another process, which a pipe or one of our descriptors cannot."""
    return path != "-" and not path.startswith(("/dev/std", "/dev/fd/", "/proc/self/")) and os.path.isfile(path)


def show_next(screen: Screen, steps: Iterable[Step]) -> None:
    for number, step in enumerate(steps):
        if number == 0:
            screen.line()
        screen.line((f"{'Or' if number else 'Next'}, to {step.purpose}:", "dim"))
        screen.command(" ".join(map(_quoted, (step.program, *step.words))))


DOCTOR = Step("find out why clock reads enter the kernel", ("doctor",))
