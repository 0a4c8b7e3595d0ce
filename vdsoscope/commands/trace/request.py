"""What to trace and how, checked before anything is started or written."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vdsoscope.calls import FUNCTIONS, short_name
from vdsoscope.commands.trace.names import every_name
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.machine import is_gvisor
from vdsoscope.host.process import can_trace_any, check_proc_is_our_childrens, no_such_process, status_of
from vdsoscope.values import suggest

GROUPINGS = ("thread", "process", "caller")
LOG_FORMATS = ("text", "json", "perfetto")
STAMPS = (None, "seconds", "microseconds", "relative")
FORCE_HOOK_IGNORED = "--force-hook is ignored: --no-vdso hooks nothing."
_MAX_DURATION = 1e9


class CannotRun(InputError):
    """The command was not found (127), or could not be executed (126)."""

    def __init__(self, command: str, error: int) -> None:
        missing = error == 2
        remedy = "Check its name, its interpreter and PATH." if missing else "Check that it is an executable program."
        super().__init__(f"cannot run {command}: {os.strerror(error)}", remedy)
        self.exit_status = 127 if missing else 126


class Foreground(NamedTuple):
    """For a trace that stands in for its command, as the command line's does."""

    say: Callable[[str], None]
    progress: Callable[[int], None] | None = None


class Start(NamedTuple):
    monotonic_ns: int
    wall_ns: int

    @classmethod
    def now(cls) -> "Start":
        return cls(time.monotonic_ns(), time.time_ns())


def _choose(value: str | None, known: Sequence[str | None], what: str) -> None:
    if value is not None and value not in known:
        raise InputError(f"there is no {what} '{value}'", suggest(value, list(filter(None, known))))


@dataclass(frozen=True)
class Request:
    command: tuple[str, ...] = ()
    pid: int | None = None
    log: str | None = None  # the log's format, or None to count only
    only: tuple[str, ...] = ()
    by: str | None = None
    duration: float | None = None
    stamps: str | None = None
    durations: bool = False
    no_vdso: bool = False
    force_hook: bool = False
    everything: bool = False  # syscalls, vsyscalls and io_uring too
    stacks: bool = False  # in the log, or without one, in the counts
    warnings: tuple[str, ...] = ()  # of options that are ignored, for the report's notes

    def __post_init__(self) -> None:
        if bool(self.command) == (self.pid is not None):
            raise InputError("trace needs either a command or a process", "Write 'trace -- COMMAND' or 'trace -p PID'.")
        _choose(self.by, GROUPINGS, "grouping")
        _choose(self.log, LOG_FORMATS, "format")
        _choose(self.stamps, STAMPS, "kind of timestamp")
        if self.duration is not None and not 0 < self.duration <= _MAX_DURATION:
            raise InputError(f"a duration of {self.duration:g} s is out of range", "Give a positive number of seconds.")
        if self.no_vdso and self.pid is not None:
            raise InputError("a running process has already found its vDSO", "Use --no-vdso with a command.")
        if self.by == "caller" and (self.log or self.stacks):
            raise InputError("callers are for counts", "For a log or a flame graph, use stacks (-k) alone.")
        if self.no_vdso and (self.by == "caller" or self.stacks):
            raise InputError("stacks are taken in the vDSO, which --no-vdso hides", "Leave one of the two out.")
        self.wanted()
        check_proc_is_our_childrens()
        if self.pid is None:
            self._check_command()
        elif self.process() == os.getpid():
            raise InputError("vdsoscope cannot trace its own process", "Trace it from another one.")
        elif is_gvisor():
            raise UnavailableError(
                f"cannot trace process {self.pid}: under gVisor the set-up can make an interrupted syscall fail",
                "Start the program under trace instead.",
            )

    def process(self) -> int:
        """The process that `pid` is, or is a thread of."""
        assert self.pid is not None
        if self.pid <= 0 or not (group := status_of(self.pid).get("Tgid")):
            raise no_such_process(self.pid)
        return int(group)

    def wanted(self) -> set[str]:
        """The names that pass the filter. As in strace, "!" before a list means all but those."""
        known = every_name(self.everything)
        wanted = set() if self.only else set(known)
        for text in self.only:
            text = text.strip().removeprefix("trace=")
            names = {short_name(name.strip()) for name in text.removeprefix("!").split(",")}
            for name in sorted(names - {"all", *known}):
                hint = "Add --all for syscalls and io_uring." if name in every_name(True) else suggest(name, known)
                raise InputError(f"there is no function '{name}' to trace", hint)
            # A 32-bit libc calls the 64-bit variant when the program calls the plain one.
            names |= {name + suffix for name in names for suffix in ("64", "_time64") if name + suffix in FUNCTIONS}
            names = set(known) if "all" in names else names
            wanted |= set(known) - names if text.startswith("!") else names
        return wanted

    def _check_command(self) -> None:
        name = self.command[0]
        if not (path := shutil.which(name)):
            raise CannotRun(name, 13 if shutil.which(name, os.F_OK) or ("/" in name and os.path.exists(name)) else 2)
        file = os.stat(path)
        changes_user = file.st_mode & stat.S_ISUID and file.st_uid != os.geteuid()
        changes_group = file.st_mode & stat.S_ISGID and file.st_gid != os.getegid()
        if (changes_user or changes_group) and not can_trace_any() and not os.statvfs(path).f_flag & os.ST_NOSUID:
            raise UnavailableError(
                f"{path} is {'set-uid' if changes_user else 'set-gid'}, and traced it would run without its privileges",
                "Run vdsoscope with sudo, or trace a copy of the program.",
            )
