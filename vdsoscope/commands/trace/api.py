"""A whole trace: its log from first line to last, and its report."""

import contextlib
import errno
import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from vdsoscope.commands.trace.folded import to_folded
from vdsoscope.commands.trace.overwriting import check_may_overwrite
from vdsoscope.commands.trace.request import (
    CALLER_IGNORED,
    FORCE_HOOK_IGNORED,
    LOG_FORMATS,
    TREE_IGNORED,
    Foreground,
    Listener,
    Request,
    Start,
    groupings,
    ignored_frame_options,
    one_or_several,
)
from vdsoscope.commands.trace.results import Trace
from vdsoscope.engine.surroundings import Stream, Surroundings
from vdsoscope.errors import InputError
from vdsoscope.host.helpers import helper
from vdsoscope.host.machine import await_calibrated_clock
from vdsoscope.saving import PRIVATE, OutputFile
from vdsoscope.values import SCHEMA, StrPath, plain, suggest

FORMATS = [*LOG_FORMATS, "folded"]


class LogFailed(InputError):
    """The trace ran to its end, but its log did not."""

    def __init__(self, error: int, report: Trace | None = None) -> None:
        cause = "nobody read it" if error == errno.EINTR else os.strerror(error)
        lost = f", so {report.lost:,} of {report.total:,} events are lost" if report and report.lost else ""
        super().__init__(
            f"cannot write the trace: {cause}{lost}", "Make room, choose another -o FILE, or count with -c."
        )
        self.errno, self.report = error, report


def open_output(path: StrPath, request: Request) -> OutputFile:
    """A new file is private, because a report may hold the command line and the secrets in it."""
    check_may_overwrite(os.fspath(path), request)
    return OutputFile.open(os.fspath(path), PRIVATE)


def try_to_write(output: OutputFile, data: bytes) -> int:
    """0, or an errno."""
    try:
        output.write(data)
    except OSError as error:
        return error.errno or errno.EIO
    return 0


def _json_line(data: dict[str, Any]) -> bytes:
    return json.dumps(data).encode() + b"\n"


def _header(request: Request, start: Start) -> bytes:
    if request.log != "json":
        return b""
    return _json_line(
        {
            "schema": SCHEMA,
            "wall_time_ns": start.wall_ns,
            "command": request.command or None,
            "pid": next(iter(request.pids), None),
            "pids": request.pids,
            "cgroups": request.cgroup_folders,
        }
    )


def run_with_log(
    request: Request, output: OutputFile | None, foreground: Foreground | None = None, listener: Listener | None = None
) -> Trace:
    helper("tracer")  # the session needs the protocol, which is built with it
    from vdsoscope.commands.trace.facts import Facts
    from vdsoscope.commands.trace.session import run

    await_calibrated_clock()
    start = Start.now()
    if output is None or request.log is None:
        return run(Facts(request), None, start, foreground, listener)[0]

    write_header = functools.cache(lambda: try_to_write(output, _header(request, start)))
    if output.is_untouched:  # its earlier content must outlast a refusal
        listener = (listener or Listener())._replace(begin_log=write_header)
    elif error := write_header():
        raise LogFailed(error)
    report, error = run(Facts(request), output.descriptor, start, foreground, listener)
    error = write_header() or error
    if request.log == "json" and not error:
        summary = {key: value for key, value in plain(report).items() if key != "calls"}
        error = try_to_write(output, _json_line(summary))
    if error:
        raise LogFailed(error, report)
    return report


def _check_log(format: str | None, timestamps: str | None, call_durations: bool) -> None:
    """`format` is None where there is no log."""
    if format == "prometheus":
        raise InputError("metrics are no log", "Leave out the log, and give the result to to_prometheus().")
    if format == "html":
        raise InputError(
            "a page is no log", 'Trace with by="caller" and stacks=True, and give the result to to_html().'
        )
    if format is not None and format not in FORMATS:
        raise InputError(f"there is no format '{format}'", suggest(format, FORMATS))
    if timestamps is not None and format != "text":
        raise InputError("timestamps are for a text log", 'Give a log and format="text", or leave them out.')
    if call_durations and format not in LOG_FORMATS:
        raise InputError("call_durations needs a log of single calls", "Give a text, json or perfetto log.")


def _paths(given: StrPath | Sequence[StrPath]) -> tuple[str, ...]:
    return tuple(os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given))


def trace(
    command: Sequence[StrPath] = (),
    *,
    pid: int | Sequence[int] | None = None,
    duration: float | None = None,
    only: Sequence[str] = (),
    by: str | Sequence[str] | None = None,
    log: StrPath | None = None,
    format: str = "json",
    stacks: bool = False,
    all: bool = False,
    no_vdso: bool = False,
    force_hook: bool = False,
    timestamps: str | None = None,
    call_durations: bool = False,
    tree: bool = False,
    cgroup: StrPath | Sequence[StrPath] | None = None,
    interval: float | None = None,
    on_interval: Callable[[Trace], object] | None = None,
    max_calls: int | None = None,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    skip: Sequence[str] = (),
    native: bool = False,
) -> Trace:
    """Run `command`, or attach to `pid` or `cgroup`, and count the vDSO calls.

    Both may be several, and `tree` adds a pid's existing descendants. `env`, `cwd` and the streams are the command's,
    as for `subprocess.run`, but for `PIPE`. With `interval`, the count of every so many seconds goes to `on_interval`,
    in another thread, or else into the result's `intervals`. `max_calls` decides the result's `within_limit`.

    With `log`, each call is also written to that file, in the `format` "json", "text" or "perfetto"; "folded" writes
    the counts by stack instead. A new log is its owner's alone, and an earlier one is kept if the run is refused.
    `timestamps` begins each line of a text log with the time of day, in "seconds" or
    "microseconds", or with the time "relative" to the call before. `call_durations` adds the time spent in each call.

    `by="caller"` charges each call to the first frame that is no wrapper; `skip` has globs for your own wrappers'
    functions or files. With `native`, callers and stacks have no Python, JavaScript or Java frames.

    Look at the result's `complete` before trusting its numbers. An attach that can hook nothing raises
    `UnavailableError`.
    """
    _check_log(None if log is None else format, timestamps, call_durations)
    folded = log is not None and format == "folded"
    words = _paths(command)
    keys, patterns = groupings(by), one_or_several(skip)
    pids = () if pid is None else (pid,) if isinstance(pid, int) else tuple(dict.fromkeys(pid))
    if on_interval and interval is None:
        raise InputError("on_interval needs an interval", "Give interval=SECONDS.")
    warnings = [TREE_IGNORED] if tree and not pids else []
    if log is None and format != "json":
        warnings.append(f'format="{format}" is ignored: there is no log.')
    if force_hook and no_vdso:
        warnings.append(FORCE_HOOK_IGNORED)
    if folded and "caller" in keys:
        warnings.append(CALLER_IGNORED)
        keys = tuple(key for key in keys if key != "caller")
    warnings += ignored_frame_options(keys, stacks or folded, patterns, native)
    request = Request(
        words,
        pids,
        None if log is None or folded else format,
        one_or_several(only),
        keys,
        duration,
        stamps=timestamps,
        durations=call_durations,
        no_vdso=no_vdso,
        force_hook=force_hook,
        all=all,
        stacks=stacks or folded,
        warnings=tuple(warnings),
        tree=tree and bool(pids),
        cgroups=_paths(() if cgroup is None else cgroup),
        interval=interval,
        max_calls=max_calls,
        surroundings=Surroundings(env, cwd, stdin, stdout, stderr),
        skip=patterns,
        native=native,
        keeps_history=stacks and "caller" in keys,
    )
    parts: list[Trace] = []

    def take(part: Trace, _: object) -> Callable[[], object]:
        return lambda: (on_interval or parts.append)(part)

    with contextlib.nullcontext(None) if log is None else open_output(log, request) as output:
        report = run_with_log(request, output, listener=Listener(on_interval=take))
        if folded and output is not None:
            error = try_to_write(output, to_folded(report).encode(errors="backslashreplace"))
            if error:
                raise LogFailed(error, report)
    return replace(report, intervals=tuple(parts))
