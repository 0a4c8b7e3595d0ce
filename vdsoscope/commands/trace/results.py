"""The result types of a trace. This module is quick to import, so any other may use it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vdsoscope.engine.frames import Caller
from vdsoscope.gates import Gap, Verdict, gap_sentences, judge
from vdsoscope.values import NULL_UNLESS

# The names of what lies beyond the vDSO.
SYSCALLS = "syscalls"
IO_URING = "io_uring"
VSYSCALL_PAGE = "vsyscall page"
COUNTER = "counter instructions"
RSEQ = "rseq"

FILTERED = "left out by the filter"
STARTED_BEFORE_ATTACH = "started before the attach, and only new children are followed"
SYSCALLS_NOT_WATCHED = "Syscalls were not watched. Run again with --all to see clock reads that bypass the vDSO."

UNATTRIBUTED = "[unattributed]"  # stands for the caller, or the whole stack, of calls that were charged to none

NODES_OWN = "node:"  # starts the name of a module that is built into Node
_NAMED_BY_FOLDER = ("__init__.py", "__main__.py", "index.js", "index.mjs", "index.cjs", "mod.rs")


def nothing_matched(options: str) -> str:
    return f"No call matched the filter {options}."


def short_path(path: str) -> str:
    """Return the file's name, with its folder if many files have that name. Node's own modules stay whole."""
    if path.startswith(NODES_OWN):
        return path
    parts = path.split("/")
    return "/".join(parts[-2:]) if parts[-1] in _NAMED_BY_FOLDER else parts[-1]


@dataclass(frozen=True)
class CallCount:
    """How often one function was called with one clock, and how many of those calls fell back to a real syscall."""

    kind: str
    function: str
    clock: str | None
    count: int
    fell_back: int | None  # None: not all of this function's fallbacks could be watched
    pid: int | None = None  # only where grouped by it, and where it could be told
    tid: int | None = None
    program: str | None = None  # the process's last name; in a count by program, the executable's
    caller: Caller | None = None
    stack: tuple[str, ...] | None = None  # outermost first
    vdso_would_serve: bool = False  # syscalls for a clock that this machine's vDSO reads without one
    thread: str | None = None  # its last name, where grouped by thread
    # Estimates of the CPU time that all of these calls take, from costs measured on this machine. None: not known.
    cost_ns: int | None = None  # untraced
    slow_cost_ns: int | None = None  # if a slow clocksource made the fine clocks syscalls; its device would add more
    # One for each of `stack`, where the count is by caller too.
    frames: tuple[Caller, ...] | None = field(default=None, repr=False)
    executable: str | None = None  # its path, in a count by program or for a page


def is_unattributed(row: CallCount) -> bool:
    """Whether the caller of these calls was looked for, but not found."""
    if row.caller is None:
        return row.stack == (UNATTRIBUTED,)
    return row.caller.symbol is None and row.caller.object is None and row.caller.address is None


def caller_name(row: CallCount) -> str | None:
    if row.caller is None:
        return None
    return UNATTRIBUTED if is_unattributed(row) else str(row.caller)


@dataclass(frozen=True)
class NotWatched:
    """A function, a mechanism or a process whose calls a trace does not count, and why."""

    name: str
    pid: int | None  # None: in every process
    reason: str


class Occasion(NamedTuple):
    """What a count's wording and its page need to know beyond the figures."""

    subject: str = "a trace"  # the command, or what was attached to
    wall_ns: int | None = None  # when it began
    by: tuple[str, ...] = ()  # the keys that were asked for
    has_one_root: bool = True  # whose end the trace tells
    is_of_several: bool = False  # processes, by the user's choice
    filter: str = ""  # the -e options, as they would be typed
    hides_vdso: bool = False
    readings: tuple[tuple[int, int], ...] = ()  # nanoseconds since the start, and the calls until then


@dataclass(frozen=True)
class Trace:
    """What `trace` saw: the counts, most frequent first, what was and was not watched, and how the command ended."""

    calls: tuple[CallCount, ...]
    lost: int  # events that were counted, but are missing from the log
    watched: tuple[str, ...]
    not_watched: tuple[NotWatched, ...]
    exit_status: int = field(metadata={NULL_UNLESS: "is_whole"})  # 128 plus the signal, if one killed the command
    signal: int | None  # that killed the command
    detached: bool
    total: int
    strace_would_see: int = field(metadata={NULL_UNLESS: "fallbacks_known"})  # at least, unless `fallbacks_known`
    notes: tuple[str, ...]
    complete: bool = field(init=False)  # there are no `gaps`
    why_incomplete: tuple[str, ...] = field(init=False)  # the `gaps` as text, with a line for each reason
    fallbacks_known: bool = True  # no row's `fell_back` is None
    elapsed_ns: int | None = None
    cpu_ns: int | None = None  # of the watched processes meanwhile, with what the tracing adds inside them
    interval: int | None = None  # 1, 2, ...; None for the whole
    max_calls: int | None = None
    intervals: tuple["Trace", ...] = field(default=(), repr=False)  # of the whole, unless `on_interval` has had them
    within_limit: bool = field(init=False)  # False if there was a `max_calls`, and more calls or an incomplete count
    gaps: tuple[Gap, ...] = ()  # whatever was asked for, but was not watched throughout or is missing from the log
    unattributed: int = field(init=False)  # of `total`, charged to no caller; 0 if no callers were asked for
    tracing_cpu_ns: int | None = 0  # an estimate of the part of `cpu_ns` that the tracing has added; None: not known
    occasion: Any = field(default=Occasion(), repr=False, compare=False)  # internal

    def __post_init__(self) -> None:
        is_within = self.max_calls is None or judge(self.total > self.max_calls, self.gaps) is Verdict.PASSED
        object.__setattr__(self, "complete", not self.gaps)
        object.__setattr__(self, "why_incomplete", gap_sentences(self.gaps))
        object.__setattr__(self, "within_limit", is_within)
        # Some kinds of call, such as io_uring's, never have a caller.
        lacking = (
            row for row in self.calls if is_unattributed(row) or ("caller" in self.occasion.by and not row.caller)
        )
        object.__setattr__(self, "unattributed", sum(row.count for row in lacking))

    @property
    def is_whole(self) -> bool:
        return self.interval is None
