"""The command to run, or the processes to attach to. A target is checked before anything is started or written."""

import functools
import os
from dataclasses import dataclass, field

from vdsoscope.engine.surroundings import Surroundings
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.cgroups import find_cgroup
from vdsoscope.host.machine import is_gvisor
from vdsoscope.host.process import check_proc_is_our_childrens, no_such_process, status_of


def own_process() -> InputError:
    return InputError("vdsoscope cannot trace its own process", "Trace it from another one, or use vdsoscope.watch().")


@dataclass(frozen=True)
class Target:
    """Give either `command`, or `pids` and `cgroups`."""

    command: tuple[str, ...] = ()
    surroundings: Surroundings = field(default_factory=Surroundings)  # of the command
    pids: tuple[int, ...] = ()
    tree: bool = False  # attach to the existing descendants of `pids` too
    cgroups: tuple[str, ...] = ()
    duration: float | None = None  # detach after this many seconds
    force_hook: bool = False  # hook a process even if its seccomp filter is unknown
    leaves_children: bool = False  # do not follow the children of the one process in `pids`
    spawner: int = 0  # the thread of that process which started ours, so that we have its seccomp filters

    def __post_init__(self) -> None:
        if bool(self.command) == self.attaches:
            raise ValueError("a target is either a command or running processes")
        if self.attaches and self.surroundings != Surroundings():
            raise InputError(
                "the environment, directory and streams of a running process cannot be set", "Leave them out."
            )
        check_proc_is_our_childrens()
        if self.attaches:
            self._check_processes()
        else:
            self.surroundings.find(self.command[0])

    @property
    def attaches(self) -> bool:
        return bool(self.pids or self.cgroups)

    @property
    def has_one_root(self) -> bool:
        """Whether the target is one command or one process. Only then does the tracer report how it ended."""
        return len(self.pids) <= 1 and not self.cgroups

    @functools.cached_property
    def cgroup_folders(self) -> tuple[str, ...]:
        return tuple(map(find_cgroup, self.cgroups))

    def processes(self) -> list[int]:
        """The process of each id in `pids`, which may be a thread's. Missing processes and our own are left out."""
        groups = (int(status_of(pid).get("Tgid", 0)) for pid in self.pids)
        return [group for group in dict.fromkeys(groups) if group not in (0, os.getpid())]

    def cannot_attach(self, cause: str, remedy: str) -> UnavailableError:
        subject = f"process {self.pids[0]}" if self.has_one_root else "any of the processes"
        return UnavailableError(f"cannot trace {subject}: {cause}", remedy)

    def _check_processes(self) -> None:
        if impossible := [pid for pid in self.pids if pid <= 0]:
            raise no_such_process(impossible[0])
        if not self.cgroup_folders and not self.processes():
            raise own_process() if status_of(self.pids[0]) else no_such_process(self.pids[0])
        if is_gvisor():
            raise self.cannot_attach(
                "under gVisor, installing the hook can make an interrupted syscall fail",
                "Start the program under trace instead.",
            )
