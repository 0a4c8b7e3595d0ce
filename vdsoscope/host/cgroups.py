"""Find a cgroup, and the processes in it."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from vdsoscope.errors import InputError
from vdsoscope.host.process import is_in_first_pid_namespace, read_text, status_of

_AS_IN_PROC = re.compile(r"\d+:(?P<controllers>[^:]*):(?P<path>/.*)")
_MOST_RECOUNTS = 20


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), field)


def _candidates(path: str, controllers: str | None) -> list[str]:
    """Where that cgroup would be in each mounted hierarchy, the unified one first."""
    found: dict[str, list[str]] = {"cgroup2": [], "cgroup": []}
    for line in (read_text("/proc/self/mountinfo") or "").split("\n"):
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ") if file_system else ("", "")
        if kind not in found:
            continue
        has_them = kind == "cgroup" and set((controllers or "").split(",")) <= set(options.split(","))
        if controllers is None or has_them or (kind == "cgroup2" and not controllers):
            root, point = map(_unescaped, mount.split(" ")[3:5])
            if os.path.commonpath([root, path]) == root:
                found[kind].append(os.path.normpath(os.path.join(point, os.path.relpath(path, root))))
    if not is_in_first_pid_namespace():  # of version 1, only the pids hierarchy can then tell that all are listed
        found["cgroup"].sort(key=lambda folder: not os.path.exists(os.path.join(folder, "pids.current")))
    return [*found["cgroup2"], *found["cgroup"]]


def _is_cgroup(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "cgroup.procs"))


def find_cgroup(text: str) -> str:
    """The folder of a cgroup that is given as one, or as a path or a whole line of /proc/PID/cgroup."""
    if text and _is_cgroup(text):
        folder: str | None = os.path.abspath(text)
    elif line := _AS_IN_PROC.fullmatch(text.strip()):
        folder = next(filter(_is_cgroup, _candidates(line["path"], line["controllers"])), None)
    else:
        folder = next(filter(_is_cgroup, _candidates("/" + text.strip("/"), None) if text else ()), None)
    if folder is None:
        raise InputError(
            f"there is no cgroup '{text}'",
            "Give its folder, or its path from /proc/PID/cgroup or 'systemctl show -P ControlGroup UNIT'.",
        )
    if not os.access(os.path.join(folder, "cgroup.procs"), os.R_OK):
        raise InputError(f"the processes of cgroup {folder} cannot be listed", "Run with sudo.")
    return folder


def _numbers_in(folder: str, name: str) -> set[int] | None:
    text = read_text(os.path.join(folder, name))
    return None if text is None else set(map(int, text.split()))


def _numbers_below(top: str, name: str) -> set[int]:
    return {number for folder, _, _ in os.walk(top) for number in _numbers_in(folder, name) or ()}


def _is_version_1(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "tasks"))


def _can_be_metered(folder: str) -> bool:
    """Only version 2 always has cpu.stat. The machine's root, which has no type, counts interrupts in it too."""
    return os.path.exists(os.path.join(folder, "cgroup.type"))


def has_us_in_it(folder: str) -> bool:
    """Whether this process's CPU time is part of what `cpu_stat_files` gives for that cgroup."""
    return _can_be_metered(folder) and os.getpid() in _numbers_below(folder, "cgroup.procs")


def cpu_stat_files(folders: Sequence[str]) -> list[str]:
    """The files with the CPU time of those cgroups. Each counts the cgroups below it, so those are left out."""
    paths = {Path(folder).resolve() for folder in folders}
    outermost = sorted(str(path) for path in paths if paths.isdisjoint(path.parents))
    return [os.path.join(each, "cpu.stat") for each in outermost if _can_be_metered(each)]


def has_unlisted_members(folder: str) -> bool | None:
    """Version 1 silently leaves tasks outside our pid namespace out of its lists. None if we cannot tell of any."""
    if not _is_version_1(folder) or is_in_first_pid_namespace():
        return False
    for _ in range(_MOST_RECOUNTS):  # tasks come and go meanwhile
        before = _numbers_below(folder, "tasks")
        charged = read_text(os.path.join(folder, "pids.current"))
        if charged is None:
            return None
        if int(charged) <= len(before & _numbers_below(folder, "tasks")):
            return False
    return True


def _inode_of(folder: str) -> int | None:
    try:
        return os.stat(folder).st_ino
    except OSError:
        return None


class Cgroups:
    """Some cgroups, with all below them."""

    def __init__(self, folders: Sequence[str]) -> None:
        from inotify_simple import INotify, flags

        self._folders = folders
        self._inodes = {folder: _inode_of(folder) for folder in folders}
        self._written, self._created = flags.MODIFY, flags.CREATE
        self.has_new_v1_cgroup = False  # a task may have been moved into it before we could watch it
        self._writes: INotify | None = None
        with contextlib.suppress(OSError):
            self._writes = INotify()
        self.sees_moves = self._writes is not None

    def close(self) -> None:
        if self._writes:
            self._writes.close()

    def _watch(self, folder: str) -> None:
        """A second watch on a file replaces the first."""
        if self._writes is None:
            return
        wanted = dict.fromkeys(("cgroup.procs", "cgroup.threads", "tasks"), self._written)
        if _is_version_1(folder):
            wanted[os.curdir] = self._created
        for name, events in wanted.items():
            try:
                self._writes.add_watch(os.path.join(folder, name), events)
            except FileNotFoundError:
                pass
            except OSError:
                self.sees_moves = False

    def has_had_a_move(self) -> bool:
        """Whether a task has been written into one since the last time, even if it has ended by now."""
        events = self._writes.read(timeout=0) if self._writes else []
        self.has_new_v1_cgroup |= any(event.mask & self._created for event in events)
        return any(event.mask & self._written for event in events)

    def was_remade(self) -> bool:
        """Whether another cgroup has taken the place of one that was asked for."""
        return any(_inode_of(folder) not in (inode, None) for folder, inode in self._inodes.items())

    def members(self) -> set[int]:
        """Their pids. 0 stands for those outside our pid namespace."""
        members: set[int] = set()
        for top in self._folders:
            for folder, _, _ in os.walk(top):
                self._watch(folder)
                pids = _numbers_in(folder, "cgroup.procs")
                if pids is None and folder == top:  # a threaded cgroup lists only threads
                    pids = {int(status_of(tid).get("Tgid", tid)) for tid in _numbers_in(top, "cgroup.threads") or ()}
                members |= pids or set()
        return members


def cgroups_of(pid: int) -> tuple[str, ...]:
    """The lines of its /proc/PID/cgroup."""
    return tuple((read_text(f"/proc/{pid}/cgroup") or "").split("\n"))


def is_frozen(cgroups: tuple[str, ...]) -> bool:
    """Whether a process in these runs no instruction, as in a paused container. False if they are out of sight."""
    for line in filter(None, map(_AS_IN_PROC.fullmatch, cgroups)):
        is_unified = not line["controllers"]
        if is_unified or "freezer" in line["controllers"].split(","):
            name, mark = ("cgroup.events", "frozen 1") if is_unified else ("freezer.state", "FROZEN")
            folders = _candidates(line["path"], line["controllers"])
            if any(mark in (read_text(os.path.join(folder, name)) or "") for folder in folders):
                return True
    return False
