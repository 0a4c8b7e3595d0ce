"""Which processes the user has asked for."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from vdsoscope.errors import InputError
from vdsoscope.host.cgroups import find_cgroup
from vdsoscope.host.process import check_proc_is_ours, descendants_of, no_such_process, status_of

_LARGEST_PID = 1 << 22


def _check_pid(pid: int) -> None:
    status = status_of(pid) if 0 < pid <= _LARGEST_PID else {}
    if not status:
        raise no_such_process(pid)
    if status.get("Tgid", str(pid)) != str(pid):
        raise InputError(f"{pid} is a thread of process {status['Tgid']}", f"Give -p {status['Tgid']}.")
    if "VmSize" not in status and status.get("Threads") == "1":
        raise InputError(
            f"process {pid} has no memory of its own: it is a kernel thread or a zombie",
            "Choose a running user process.",
        )


@dataclass(frozen=True)
class Choice:
    """With no pid and no cgroup, it is every process that this user may see."""

    pids: tuple[int, ...]
    tree: bool  # the existing descendants of `pids` too
    cgroup_folders: tuple[str, ...]

    @classmethod
    def checked(cls, pids: Iterable[int], tree: bool, cgroups: Iterable[str]) -> Self:
        check_proc_is_ours()
        distinct = tuple(dict.fromkeys(pids))
        for pid in distinct:
            _check_pid(pid)
        return cls(distinct, tree, tuple(map(find_cgroup, cgroups)))

    @property
    def is_everything(self) -> bool:
        return not (self.pids or self.cgroup_folders)

    @property
    def only_pid(self) -> int | None:
        return self.pids[0] if len(self.pids) == 1 and not (self.tree or self.cgroup_folders) else None

    def descendants(self) -> dict[int, str]:
        """Their names by pid. One of `pids` may be the shell that runs us."""
        return descendants_of(self.pids, but_for=os.getpid()) if self.pids else {}
