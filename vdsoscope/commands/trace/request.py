"""What to trace and how, checked before anything is started or written."""

import functools
import os
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.trace.results import Occasion, Trace
from vdsoscope.commands.trace.selection import Selection, asks_beyond_the_vdso, groups_asked_for
from vdsoscope.engine.surroundings import Surroundings
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.cgroups import find_cgroup
from vdsoscope.host.machine import is_gvisor
from vdsoscope.host.process import check_proc_is_our_childrens, no_such_process, status_of
from vdsoscope.values import suggest

GROUPINGS = ("thread", "process", "caller")
LOG_FORMATS = ("text", "json", "perfetto")
STAMPS = (None, "seconds", "microseconds", "relative")
FORCE_HOOK_IGNORED = "--force-hook is ignored: --no-vdso hooks nothing."
TREE_IGNORED = "--tree is ignored: it is for -p. A command's descendants and a cgroup's members are always watched."
CALLER_IGNORED = "--by caller is ignored: folded stacks have every caller."
_MAX_DURATION = 1e9
_SHORTEST_INTERVAL = 0.01


class Foreground(NamedTuple):
    """For a trace that stands in for its command, as the command line's does."""

    say: Callable[[str], None]
    progress: Callable[[int], None] | None = None


class Listener(NamedTuple):
    """For whoever wants more than the report at the end."""

    on_start: Callable[[], None] = lambda: None  # everything is being watched
    # Given an interval and a way to the whole so far. What it returns may wait, and is called in another thread.
    on_interval: Callable[[Trace, Callable[[], Trace]], Callable[[], object]] = lambda part, so_far: lambda: None
    # For a log whose file is not ready at the start: it makes the file ready, once, and returns 0 or an errno.
    begin_log: Callable[[], int] | None = None
    end_signal: int | None = None  # a descriptor: an attach ends when it becomes readable


class Start(NamedTuple):
    monotonic_ns: int
    wall_ns: int

    @classmethod
    def now(cls) -> "Start":
        return cls(time.monotonic_ns(), time.time_ns())


def _choose(value: str | None, known: Sequence[str | None], what: str) -> None:
    if value is not None and value not in known:
        raise InputError(f"there is no {what} '{value}'", suggest(value, list(filter(None, known))))


def own_process() -> InputError:
    return InputError("vdsoscope cannot trace its own process", "Trace it from another one, or use vdsoscope.watch().")


def _check_seconds(what: str, seconds: float | None, least: float = 0) -> None:
    if seconds is not None and not (0 < seconds <= _MAX_DURATION and seconds >= least):
        remedy = f"Give at least {least:g} seconds." if least else "Give a positive number of seconds."
        raise InputError(f"{what} of {seconds:g} s is out of range", remedy)


def ignored_frame_options(by: Sequence[str], stacks: bool, skip: Sequence[str], native: bool) -> list[str]:
    """A warning for each that has nothing to act on."""
    warnings = []
    if skip and "caller" not in by:
        warnings.append("--skip is ignored: it is for --by caller and --format html. A stack keeps every frame.")
    if native and not stacks and "caller" not in by:
        warnings.append("--native is ignored: there are no callers or stacks.")
    return warnings


def one_or_several(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def groupings(by: str | Sequence[str] | None) -> tuple[str, ...]:
    """Each may be a list itself, split by commas."""
    lists = () if by is None else [by] if isinstance(by, str) else by
    return tuple(dict.fromkeys(word.strip() for text in lists for word in text.split(",")))


@dataclass(frozen=True)
class Request:
    command: tuple[str, ...] = ()
    pids: tuple[int, ...] = ()
    log: str | None = None  # the log's format, or None to count only
    only: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    duration: float | None = None
    stamps: str | None = None
    durations: bool = False
    no_vdso: bool = False
    force_hook: bool = False
    all: bool = False
    stacks: bool = False  # in the log, or without one, in the counts
    warnings: tuple[str, ...] = ()  # of options that are ignored, for the report's notes
    tree: bool = False
    cgroups: tuple[str, ...] = ()
    interval: float | None = None
    max_calls: int | None = None
    surroundings: Surroundings = field(default_factory=Surroundings)
    is_block: bool = False  # of a process that watches itself: its children are left alone
    spawner: int = 0  # the thread of that process from which we descend, and whose seccomp filters we have
    skip: tuple[str, ...] = ()  # globs for the user's own wrappers
    native: bool = False  # frames of machine code only
    keeps_history: bool = False  # of the rate, for a page

    def __post_init__(self) -> None:
        if bool(self.command) == self.attaches:
            raise InputError("trace needs either a command or a process", "Write 'trace -- COMMAND' or 'trace -p PID'.")
        for key in self.by:
            _choose(key, GROUPINGS, "grouping")
        _choose(self.log, LOG_FORMATS, "format")
        _choose(self.stamps, STAMPS, "kind of timestamp")
        _check_seconds("a duration", self.duration)
        _check_seconds("an interval", self.interval, _SHORTEST_INTERVAL)
        if self.max_calls is not None and self.max_calls < 0:
            raise InputError(f"a limit of {self.max_calls} calls is out of range", "Give 0 or more.")
        self._check_combination()
        self.wanted_functions()
        check_proc_is_our_childrens()
        if self.attaches:
            self._check_targets()
        else:
            self.surroundings.find(self.command[0])

    @property
    def attaches(self) -> bool:
        return bool(self.pids or self.cgroups)

    @property
    def has_one_root(self) -> bool:
        """Then the trace tells how that process ended."""
        return len(self.pids) <= 1 and not self.cgroups

    @property
    def unwinds(self) -> bool:
        return self.stacks or "caller" in self.by

    @property
    def counts_every_function(self) -> bool:
        """A plain count costs so little that the tracer filters it afterwards, and so knows what was left out."""
        return not self.log and not self.unwinds

    @functools.cached_property
    def asks_for_all(self) -> bool:
        return self.all or asks_beyond_the_vdso(self.only)

    @functools.cached_property
    def everything(self) -> bool:
        """Syscalls, vsyscalls and io_uring are watched too. A limit on a group holds however its calls are made."""
        return self.asks_for_all or (self.max_calls is not None and bool(groups_asked_for(self.only)))

    @functools.cached_property
    def selection(self) -> Selection:
        return Selection(self.only, self.asks_for_all)

    @functools.cached_property
    def cgroup_folders(self) -> tuple[str, ...]:
        return tuple(map(find_cgroup, self.cgroups))

    def wanted_functions(self) -> set[str]:
        """Those of the vDSO that pass the filter, with one clock at least."""
        kinds = ("vdso", "syscall") if self.no_vdso else ("vdso",)
        return {name for name in FUNCTIONS if any(self.selection.may_pass(kind, name) for kind in kinds)}

    def processes(self) -> list[int]:
        """Those that `pids` are, or are threads of, as far as they exist and are not we."""
        groups = (int(status_of(pid).get("Tgid", 0)) for pid in self.pids)
        return [group for group in dict.fromkeys(groups) if group not in (0, os.getpid())]

    def _check_combination(self) -> None:
        if self.no_vdso and self.attaches:
            raise InputError("a running process has already found its vDSO", "Use --no-vdso with a command.")
        if "caller" in self.by and self.log:
            raise InputError("callers are for counts", "For a log, use stacks (-k) alone.")
        if self.no_vdso and self.unwinds:
            raise InputError("stacks are taken in the vDSO, which --no-vdso hides", "Leave one of the two out.")
        if self.interval and self.log:
            raise InputError("intervals are for counts", "Leave out the log, or the interval.")
        if self.attaches and self.surroundings != Surroundings():
            raise InputError("a running process has its own environment, folder and streams", "Leave them out.")

    def _check_targets(self) -> None:
        if impossible := [pid for pid in self.pids if pid <= 0]:
            raise no_such_process(impossible[0])
        if not self.cgroup_folders and not self.processes():
            raise own_process() if status_of(self.pids[0]) else no_such_process(self.pids[0])
        if is_gvisor():
            raise UnavailableError(
                f"cannot trace {self.subject()}: under gVisor the set-up can make an interrupted syscall fail",
                "Start the program under trace instead.",
            )

    def subject(self) -> str:
        """What an attach is to, in words."""
        return f"process {self.pids[0]}" if self.has_one_root else "any of the processes"

    def occasion(self) -> Occasion:
        targets = [f"process {pid}" + " and its descendants" * self.tree for pid in self.pids]
        targets += [f"cgroup {path}" for path in self.cgroups]
        return Occasion(
            subject=shlex.join(self.command) or ", ".join(targets),
            has_one_root=self.has_one_root,
            is_of_several=self.tree or not self.has_one_root,
            is_filtered=bool(self.only),
            hides_vdso=self.no_vdso,
            adds_cpu_time=self.unwinds or self.everything or self.no_vdso,
        )
