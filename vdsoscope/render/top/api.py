"""`vdsoscope.top()`. It is here, above the command, because it can write its reports to a file."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from vdsoscope.commands.top.choice import Choice
from vdsoscope.commands.top.report import USUAL_DURATION, Session, check_times
from vdsoscope.commands.top.results import Top
from vdsoscope.errors import InputError
from vdsoscope.render.top.output import FORMATS, ReportFile, can_hold_intervals
from vdsoscope.values import StrPath, suggest


def _sleep(seconds: float) -> bool:
    time.sleep(seconds)
    return False


def _choice_of(pid: int | Iterable[int] | None, tree: bool, cgroup: StrPath | Sequence[StrPath] | None) -> Choice:
    pids = [] if pid is None else [pid] if isinstance(pid, int) else list(pid)
    cgroups = [] if cgroup is None else [cgroup] if isinstance(cgroup, str | os.PathLike) else list(cgroup)
    if not (pids or cgroups) and (pid is not None or cgroup is not None):
        empty = "cgroups" if pid is None else "pids"
        raise InputError(f"the list of {empty} is empty", "Name one, or pass None for all processes.")
    return Choice.checked(pids, tree, [os.fspath(each) for each in cgroups])


def top(
    pid: int | Iterable[int] | None = None,
    *,
    duration: float = USUAL_DURATION,
    interval: float | None = None,
    on_interval: Callable[[Top], object] | None = None,
    tree: bool = False,
    cgroup: StrPath | Sequence[StrPath] | None = None,
    output: StrPath | None = None,
    format: str = "text",
) -> Top:
    """Sample for `duration` seconds which processes spend CPU in the vDSO and in its fallbacks.

    With `pid`, only those processes and the ones that they start meanwhile, and no longer than they run. `tree` adds
    their existing descendants, and `cgroup` the members of one or more cgroups. With neither `pid` nor `cgroup`, the
    machine, or as much of it as this user may see. With `interval`, the report of every so many seconds goes to
    `on_interval`, or else into the result's `intervals`. The file `output` gets each report too, in `format`.
    """
    check_times(duration, interval)
    path = None if output is None else os.fspath(output)
    if on_interval and interval is None:
        raise InputError("on_interval needs an interval", "Give interval=SECONDS.")
    if format not in FORMATS:
        raise InputError(f"there is no format '{format}'", suggest(format, list(FORMATS)))
    choice = _choice_of(pid, tree, cgroup)
    parts: list[Top] = []
    with contextlib.ExitStack() as stack:
        file = None if path is None else stack.enter_context(ReportFile(path, format, bool(interval), choice))
        session = stack.enter_context(Session(choice, duration))
        if interval:
            for part in session.intervals(interval, _sleep, is_brief=False):
                if file and can_hold_intervals(path, format):
                    file.write(part)
                (on_interval or parts.append)(part)
        else:
            session.run(_sleep)
        whole = session.whole()
        if file:
            file.write(whole)
    return replace(whole, intervals=tuple(parts))
