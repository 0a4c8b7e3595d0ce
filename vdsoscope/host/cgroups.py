"""Find a cgroup, and the processes in it."""

import contextlib
import os
import re
from collections.abc import Sequence

from vdsoscope.errors import InputError
from vdsoscope.host.process import read_text, status_of

_AS_IN_PROC = re.compile(r"\d+:(?P<controllers>[^:]*):(?P<path>/.*)")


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


class Cgroups:
    """Some cgroups, with all below them."""

    def __init__(self, folders: Sequence[str]) -> None:
        from inotify_simple import INotify, flags

        self._folders = folders
        self._written = flags.MODIFY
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
        for name in ("cgroup.procs", "cgroup.threads", "tasks"):
            try:
                self._writes.add_watch(os.path.join(folder, name), self._written)
            except FileNotFoundError:
                pass
            except OSError:
                self.sees_moves = False

    def has_had_a_move(self) -> bool:
        """Whether a task has been written into one since the last time, even if it has ended by now."""
        return bool(self._writes and any(event.mask & self._written for event in self._writes.read(timeout=0)))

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
