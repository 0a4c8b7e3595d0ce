"""`trace()`, and the parts of a log that Python writes: its first line and its last."""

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
from vdsoscope.commands.trace.request import LOG_FORMATS, Listener, Output, Request, make_request
from vdsoscope.commands.trace.results import Trace
from vdsoscope.engine.actions import Log
from vdsoscope.engine.surroundings import Stream, Surroundings
from vdsoscope.engine.target import Target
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
            f"cannot write the trace: {cause}{lost}", "Free some space, choose another -o FILE, or count with -c."
        )
        self.errno, self.report = error, report


def open_output(path: StrPath, target: Target) -> OutputFile:
    """A new file is private, because a report may hold the command line and the secrets in it."""
    check_may_overwrite(os.fspath(path), target)
    return OutputFile.open(os.fspath(path), PRIVATE)


def try_to_write(output: OutputFile, data: bytes) -> int:
    """Return 0, or the errno of the failed write."""
    try:
        output.write(data)
    except OSError as error:
        return error.errno or errno.EIO
    return 0


def _json_line(data: dict[str, Any]) -> bytes:
    return json.dumps(data).encode() + b"\n"


def _header(request: Request, wall_ns: int) -> bytes:
    if request.output.format != "json":
        return b""
    target = request.target
    return _json_line(
        {
            "schema": SCHEMA,
            "wall_time_ns": wall_ns,
            "command": target.command or None,
            "pids": target.pids,
            "cgroups": target.cgroup_folders,
        }
    )


def run_with_log(request: Request, file: OutputFile | None, listener: Listener, is_foreground: bool = False) -> Trace:
    """Run the trace. If the request is for a log, write that to `file`."""
    helper("tracer")  # the modules below import the protocol, which is built with the tracer
    from vdsoscope.commands.trace.facts import Facts
    from vdsoscope.commands.trace.handler import run
    from vdsoscope.engine.session import Session

    output = request.output
    actions = request.actions()._replace(reports_progress=listener.on_progress is not None)
    await_calibrated_clock()
    if file is None or not output.is_log:
        return run(Facts(request, Session(request.target, actions, is_foreground)), listener).report

    # If the run is refused, an earlier file must keep its content. So such a file is not written until the run starts.
    log = Log(file.descriptor, output.format, output.stamps, output.times_calls, must_wait=file.is_untouched)
    session = Session(request.target, actions._replace(log=log), is_foreground)
    write_header = functools.cache(lambda: try_to_write(file, _header(request, session.start.wall_ns)))
    if not log.must_wait and (error := write_header()):
        raise LogFailed(error)
    report, error = run(Facts(request, session), listener, write_header)
    error = write_header() or error
    if output.format == "json" and not error:
        summary = {key: value for key, value in plain(report).items() if key not in ("calls", "unattributed")}
        error = try_to_write(file, _json_line(summary))
    if error:
        raise LogFailed(error, report)
    return report


def _check_log(format: str | None, timestamps: str | None, call_durations: bool) -> None:
    """`format` is None where there is no log."""
    if format == "prometheus":
        raise InputError(
            "Prometheus metrics cannot be written as a log",
            "Leave out the log, and give the result to to_prometheus().",
        )
    if format == "html":
        raise InputError(
            "an HTML report cannot be written as a log",
            'Trace with by="caller" and stacks=True, and give the result to to_html().',
        )
    if format is not None and format not in FORMATS:
        raise InputError(f"there is no format '{format}'", suggest(format, FORMATS))
    if timestamps is not None and format != "text":
        raise InputError("timestamps need a text log", 'Give a log and format="text", or leave them out.')
    if call_durations and format not in LOG_FORMATS:
        raise InputError("call_durations needs a log of single calls", "Give a text, json or perfetto log.")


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
    functions, files or objects. With `native`, callers and stacks have only frames of machine code.

    Look at the result's `complete` before trusting its numbers. An attach that can hook nothing raises
    `UnavailableError`.
    """
    _check_log(None if log is None else format, timestamps, call_durations)
    if on_interval and interval is None:
        raise InputError("on_interval needs an interval", "Give interval=SECONDS.")
    warnings = []
    if log is None and format != "json":
        warnings.append(f'format="{format}" is ignored: there is no log.')
        format = "json"
    request = make_request(
        Output(format, log is not None and format in LOG_FORMATS, timestamps, call_durations, interval),
        command=command,
        surroundings=Surroundings(env, cwd, stdin, stdout, stderr),
        pids=() if pid is None else (pid,) if isinstance(pid, int) else tuple(pid),
        tree=tree,
        cgroups=cgroup,
        duration=duration,
        force_hook=force_hook,
        only=only,
        all=all,
        no_vdso=no_vdso,
        by=by,
        stacks=stacks,
        skip=skip,
        native=native,
        max_calls=max_calls,
        warnings=warnings,
    )
    parts: list[Trace] = []

    def take(part: Trace, _: object) -> Callable[[], object]:
        return lambda: (on_interval or parts.append)(part)

    with contextlib.nullcontext(None) if log is None else open_output(log, request.target) as file:
        report = run_with_log(request, file, Listener(on_interval=take))
        if format == "folded" and file is not None:
            error = try_to_write(file, to_folded(report).encode(errors="backslashreplace"))
            if error:
                raise LogFailed(error, report)
    return replace(report, intervals=tuple(parts))
