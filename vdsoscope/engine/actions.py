"""What the hook and the tracer are to do at each call."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from vdsoscope.calls import FUNCTIONS


class Family(enum.Enum):
    """The clocks that have no fixed id. Such an id is negative, and holds a pid or a descriptor."""

    CPU_TIME = enum.auto()  # of one thread or process
    DEVICE = enum.auto()  # such as a network card's PTP clock


Clock = int | Family | None


class CallFilter:
    """Chooses the calls to count and log. This one passes every call, and a subclass overrides `passes`."""

    clocks: Sequence[int] = ()  # the ids that `passes` treats differently from the others

    def passes(self, kind: str, name: str | None, clock: Clock = None) -> bool:
        """`kind` is vdso, syscall, vsyscall or io_uring. None stands for any name or clock that is not mentioned."""
        return True

    def may_pass(self, kind: str, name: str) -> bool:
        """Whether the call passes with at least one clock."""
        return any(self.passes(kind, name, clock) for clock in (None, *Family, *self.clocks))


class Log(NamedTuple):
    """The tracer writes each call to this log by itself."""

    descriptor: int
    format: str = "text"  # or json or perfetto
    stamps: str | None = None  # seconds, microseconds or relative
    has_durations: bool = False
    must_wait: bool = False  # nothing is written until the handler's `open_log` allows it


class Actions(NamedTuple):
    """By default the hook counts every vDSO call, by function and clock, and does nothing else."""

    # Which calls are seen.
    functions: frozenset[str] = frozenset(FUNCTIONS)  # those of the vDSO
    filter: CallFilter = CallFilter()
    watches_syscalls: bool = False  # and vsyscalls and io_uring
    keeps_unknown_operations: bool = False  # an unreadable io_uring operation passes if any operation could
    hides_vdso: bool = False  # nothing is hooked, and the syscalls that the program makes instead are seen

    # What is recorded about each call.
    by_thread: bool = False
    by_process: bool = False
    by_program: bool = False
    finds_callers: bool = False
    takes_stacks: bool = False
    skip: tuple[str, ...] = ()  # globs for the functions and files that are wrappers, and so no callers
    native: bool = False  # leave out the frames of Python, JavaScript and Java
    log: Log | None = None

    # What the handler is told before the end.
    interval: float | None = None  # seconds between the calls of `on_interval`
    reports_progress: bool = False  # call `on_progress`
    reports_history: bool = False  # call `on_progress`, and more often early in the run

    @property
    def unwinds(self) -> bool:
        return self.finds_callers or self.takes_stacks
