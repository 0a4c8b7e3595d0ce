"""What the kinds of code have in common: machine code, generated code and an interpreter's."""

import fnmatch
import os
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from vdsoscope.engine.frames import Caller
from vdsoscope.programs.unwinding import Step


class Site(Protocol):
    """A place that a stack passes through. Equal sites are one frame to the hook, so they must be hashable."""

    def frames(self) -> tuple[Caller, ...]:
        """At least one, innermost first. There are several where functions were inlined."""

    def is_wrapper(self, frame: Caller) -> bool:
        """Whether one of its frames belongs to libc or a runtime, and only passes the call on."""


class Finding(NamedTuple):
    """What a return address leads to."""

    site: Site
    step: Step | None  # to the caller's frame; None if that could not be worked out
    flags: int = 0  # of StepFlag, beyond those that follow from the step
    interpreter: int = 0  # the number of the CPython whose own code this is
    may_be_unloaded: bool = False  # though its flags say that it serves a runtime


@dataclass(frozen=True)
class FixedSite:
    """A site of which all is known at once."""

    caller: Caller

    def frames(self) -> tuple[Caller, ...]:
        return (self.caller,)

    def is_wrapper(self, frame: Caller) -> bool:
        return False


@dataclass(frozen=True)
class Skips:
    """The user's own wrappers, as globs."""

    patterns: tuple[str, ...] = ()
    matched: set[str] = field(default_factory=set, compare=False)  # those that have met a frame so far

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def __contains__(self, frame: Caller) -> bool:
        matching = {each for name in _names_of(frame) for each in self.patterns if fnmatch.fnmatchcase(name, each)}
        self.matched.update(matching)
        return bool(matching)


def _names_of(frame: Caller) -> list[str]:
    """A function goes by its name with or without its parameters, and a file by its path or its last part.

    So does the object that holds its code. A Python frame's object is the interpreter, which does not hold it.
    """
    names = []
    if frame.symbol:
        names += [frame.symbol, frame.symbol.rpartition("(")[0] or frame.symbol]
    if frame.file:
        names += [frame.file, os.path.basename(frame.file)]
    if frame.object and frame.language != "python":
        path = frame.object.removesuffix(" (deleted)")
        names += [path, os.path.basename(path)]
    return names
