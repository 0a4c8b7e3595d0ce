"""What to trace, what to observe and what to write. `make_request` checks it all before anything is started."""

import functools
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vdsoscope.calls import FUNCTIONS
from vdsoscope.commands.trace.results import Occasion, Trace
from vdsoscope.commands.trace.selection import Selection, asks_beyond_the_vdso, groups_asked_for
from vdsoscope.engine.actions import Actions
from vdsoscope.engine.surroundings import Surroundings
from vdsoscope.engine.target import Target
from vdsoscope.errors import InputError
from vdsoscope.values import StrPath, suggest

GROUPINGS = ("thread", "process", "program", "caller")
LOG_FORMATS = ("text", "json", "perfetto")
_STAMPS = ("seconds", "microseconds", "relative")
_LONGEST_DURATION = 1e9
_SHORTEST_INTERVAL = 0.01


@dataclass(frozen=True)
class Observation:
    """Which calls to see, and what to learn about each."""

    only: tuple[str, ...] = ()  # the values of -e
    all: bool = False
    no_vdso: bool = False
    by: tuple[str, ...] = ()
    stacks: bool = False  # they go into the log if there is one, or else into the counts
    skip: tuple[str, ...] = ()  # globs for the user's own wrappers
    native: bool = False  # frames of machine code only
    max_calls: int | None = None
    thread: int | None = None  # only this one's calls count

    @property
    def unwinds(self) -> bool:
        return self.stacks or "caller" in self.by

    @functools.cached_property
    def asks_for_all(self) -> bool:
        return self.all or asks_beyond_the_vdso(self.only)

    @functools.cached_property
    def everything(self) -> bool:
        """Whether syscalls, vsyscalls and io_uring are watched. A limit on a group must see its raw syscalls too."""
        return self.asks_for_all or (self.max_calls is not None and bool(groups_asked_for(self.only)))

    @functools.cached_property
    def selection(self) -> Selection:
        return Selection(self.only, self.asks_for_all)

    def wanted_functions(self) -> set[str]:
        """The vDSO's functions that pass the filter with at least one clock."""
        kinds = ("vdso", "syscall") if self.no_vdso else ("vdso",)
        return {name for name in FUNCTIONS if any(self.selection.may_pass(kind, name) for kind in kinds)}


class Output(NamedTuple):
    """What a trace writes: either a log of single calls, or counts."""

    format: str = "text"
    is_log: bool = False
    stamps: str | None = None  # the time at the start of each line of a text log
    durations: bool = False  # a log has the time spent in each call
    interval: float | None = None  # seconds between counts

    @property
    def times_calls(self) -> bool:
        return self.is_log and (self.durations or self.format == "perfetto")


class Request(NamedTuple):
    target: Target
    observation: Observation
    output: Output
    warnings: tuple[str, ...]  # about options that are ignored; they become notes of the report

    @property
    def counts_every_function(self) -> bool:
        """A plain count is so cheap that the tracer filters it afterwards, and so can say what the filter left out."""
        return not self.output.is_log and not self.observation.unwinds

    def actions(self) -> Actions:
        """What the engine is to do at each call. The log is added once its file is open."""
        observation = self.observation
        finds_callers = "caller" in observation.by
        # A page shows each program and the rate over time. to_html() makes a whole page from callers with their stacks.
        is_for_page = self.output.format == "html" or (finds_callers and observation.stacks)
        return Actions(
            functions=frozenset(FUNCTIONS if self.counts_every_function else observation.wanted_functions()),
            filter=observation.selection,
            watches_syscalls=observation.everything,
            # An operation that could not be read may be one that the filter names, so it counts against a limit.
            keeps_unknown_operations=observation.max_calls is not None,
            hides_vdso=observation.no_vdso,
            by_thread="thread" in observation.by or observation.thread is not None,
            by_process="process" in observation.by,
            by_program="program" in observation.by or is_for_page,
            finds_callers=finds_callers,
            takes_stacks=observation.stacks,
            skip=observation.skip,
            native=observation.native,
            interval=self.output.interval,
            reports_history=is_for_page and observation.thread is None,  # the history is of all threads
        )

    def occasion(self) -> Occasion:
        target, observation = self.target, self.observation
        subjects = [f"process {pid}" + " and its descendants" * target.tree for pid in target.pids]
        subjects += [f"cgroup {path}" for path in target.cgroups]
        return Occasion(
            subject=shlex.join(target.command) or ", ".join(subjects),
            by=observation.by,
            has_one_root=target.has_one_root,
            is_of_several=target.tree or not target.has_one_root,
            filter=shlex.join(word for text in observation.only for word in ("-e", text)),
            hides_vdso=observation.no_vdso,
        )


class Listener(NamedTuple):
    """The callbacks of a caller that wants more than the report at the end."""

    say: Callable[[str], None] = lambda text: None  # takes a line for the user
    on_start: Callable[[], None] = lambda: None  # everything is being watched now
    on_progress: Callable[[int], None] | None = None  # takes the number of calls so far
    # This takes an interval's report, and a function that makes the report of the whole run so far.
    # It returns a function, which is called in another thread and may block.
    on_interval: Callable[[Trace, Callable[[], Trace]], Callable[[], object]] = lambda part, so_far: lambda: None
    stop_descriptor: int | None = None  # an attach ends when this becomes readable


def one_or_several(given: StrPath | Sequence[StrPath] | None) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        return (os.fspath(given),)
    return tuple(os.fspath(each) for each in given or ())


def _choose(value: str, known: Sequence[str], what: str) -> None:
    if value not in known:
        raise InputError(f"there is no {what} '{value}'", suggest(value, list(known)))


def _check_seconds(what: str, seconds: float | None, least: float = 0) -> None:
    if seconds is not None and not (0 < seconds <= _LONGEST_DURATION and seconds >= least):
        remedy = f"Give at least {least:g} seconds." if least else "Give a positive number of seconds."
        raise InputError(f"{what} of {seconds:g} s is out of range", remedy)


def check_limit(max_calls: object) -> None:
    if max_calls is not None and not (isinstance(max_calls, int | float) and max_calls >= 0):
        raise InputError(f"a limit of {max_calls!r} calls is out of range", "Give a number, 0 or more.")


def _check_options(observation: Observation, output: Output, attaches: bool) -> None:
    for key in observation.by:
        _choose(key, GROUPINGS, "grouping")
    if output.stamps is not None:
        _choose(output.stamps, _STAMPS, "kind of timestamp")
    _check_seconds("an interval", output.interval, _SHORTEST_INTERVAL)
    check_limit(observation.max_calls)
    if observation.no_vdso and attaches:
        raise InputError("--no-vdso cannot hide the vDSO from a running process", "Use --no-vdso with a command.")
    if "caller" in observation.by and output.is_log:
        raise InputError("a log cannot be grouped by caller", "To see callers in a log, use stacks (-k).")
    if observation.no_vdso and observation.unwinds:
        raise InputError(
            "callers and stacks are recorded in the vDSO, which --no-vdso hides", "Leave out --no-vdso to see them."
        )
    if output.interval and output.is_log:
        raise InputError("a log cannot be split into intervals", "Leave out the log, or the interval.")
    observation.wanted_functions()  # raises if -e names something that does not exist


def _groupings(by: str | Sequence[str] | None, format: str, no_vdso: bool, warnings: list[str]) -> tuple[str, ...]:
    """Each value of `by` may be a list with commas. A page adds the callers, and folded stacks already have them."""
    keys = [word.strip() for text in one_or_several(by) for word in text.split(",")]
    if format == "html" and not no_vdso:
        keys.append("caller")
    if format == "folded" and "caller" in keys:
        warnings.append("--by caller is ignored: folded stacks have every caller.")
        keys = [key for key in keys if key != "caller"]
    return tuple(dict.fromkeys(keys))


def has_flame_graph(format: str, no_vdso: bool) -> bool:
    return format == "folded" or (format == "html" and not no_vdso)


def make_request(
    output: Output,
    *,
    command: StrPath | Sequence[StrPath] = (),
    surroundings: Surroundings | None = None,
    pids: Sequence[int] = (),
    tree: bool = False,
    cgroups: StrPath | Sequence[StrPath] | None = None,
    duration: float | None = None,
    force_hook: bool = False,
    leaves_children: bool = False,
    spawner: int = 0,
    only: Sequence[str] | None = None,
    all: bool = False,
    no_vdso: bool = False,
    by: str | Sequence[str] | None = None,
    stacks: bool = False,
    skip: Sequence[str] | None = None,
    native: bool = False,
    max_calls: int | None = None,
    thread: int | None = None,
    warnings: Sequence[str] = (),
) -> Request:
    """Assemble and check a request, for the command line, `trace()` and `watch()` alike.

    The keywords are the fields of `Target` and `Observation`. `warnings` are about options that only the caller has.
    """
    words, cgroup_paths = one_or_several(command), one_or_several(cgroups)
    attaches = bool(pids or cgroup_paths)
    if bool(words) == attaches:
        raise InputError("trace needs either a command or a process", "Write 'trace -- COMMAND' or 'trace -p PID'.")

    warnings = list(warnings)
    observation = Observation(
        only=one_or_several(only),
        all=all,
        no_vdso=no_vdso,
        by=_groupings(by, output.format, no_vdso, warnings),
        stacks=stacks or has_flame_graph(output.format, no_vdso),
        skip=one_or_several(skip),
        native=native,
        max_calls=max_calls,
        thread=thread,
    )
    _check_seconds("a duration", duration)
    _check_options(observation, output, attaches)
    if tree and not pids:
        warnings.append(
            "--tree is ignored: it needs -p. A command's descendants and a cgroup's members are always watched."
        )
    if force_hook and no_vdso:
        warnings.append("--force-hook is ignored: --no-vdso hooks nothing.")
    if observation.skip and "caller" not in observation.by:
        warnings.append("--skip is ignored: it needs --by caller or --format html. Stacks always show every frame.")
    if native and not observation.unwinds:
        warnings.append("--native is ignored: no callers or stacks were asked for.")

    target = Target(
        command=words,
        surroundings=surroundings or Surroundings(),
        pids=tuple(dict.fromkeys(pids)),
        tree=tree and bool(pids),
        cgroups=cgroup_paths,
        duration=duration,
        force_hook=force_hook,
        leaves_children=leaves_children,
        spawner=spawner,
    )
    return Request(target, observation, output, tuple(warnings))
