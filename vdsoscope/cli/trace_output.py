"""Where a trace's counts go, at each interval and at the end."""

import contextlib
import errno
import os
import time
from collections.abc import Callable
from dataclasses import replace

from vdsoscope.commands.trace.api import LogFailed, opened, write_all
from vdsoscope.commands.trace.request import Request
from vdsoscope.commands.trace.results import Trace
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap
from vdsoscope.render import progress
from vdsoscope.render.trace import ending, interval_text
from vdsoscope.saving import save

_STDOUT, _STDERR = 1, 2
_OUTPUT_CLOSED = Gap("the trace", "it ended early, as its output could not be written", "Read the output to its end.")


def _is_plain_file(path: str) -> bool:
    """Or will be one. /dev/stdout may lead to one, but means a stream."""
    return (
        bool(path)
        and not path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
        and (os.path.isfile(path) or not os.path.exists(path))
    )


def _is_shared_with_stdout(descriptor: int) -> bool:
    try:
        return os.path.sameopenfile(_STDOUT, descriptor)
    except OSError:  # one is closed
        return False


def name_for_page() -> str:
    """A page is of no use on stderr, among the command's own output."""
    return f"vdsoscope-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.html"


class Output(contextlib.ExitStack):
    """A file of metrics is replaced whole each time, so that its reader never sees a part.

    One that `is_new`, as the user did not name it, appears only once there is something to put in it.
    """

    def __init__(self, path: str | None, format: str, request: Request, is_new: bool = False) -> None:
        super().__init__()
        self._format, self._request = format, request
        is_metrics_file = path is not None and format == "prometheus" and _is_plain_file(path)
        self._replaced = path if is_new or is_metrics_file else None
        self.descriptor = _STDERR
        if self._replaced:
            if not os.access(os.path.dirname(os.path.realpath(self._replaced)), os.W_OK | os.X_OK):
                raise InputError(f"cannot write {path}", "Give -o a file in a folder that you can write.")
        elif path is not None:
            self.descriptor = self.enter_context(opened(path))
        # Asked now, since stdout is handed over to the command.
        self._follows_command = bool(request.command) and _is_shared_with_stdout(self.descriptor)

    def _write(self, text: str, report: Trace) -> None:
        progress.clear()
        data = text.encode(errors="backslashreplace")
        if self._replaced:
            save(self._replaced, data, replace=True)
        elif error := write_all(self.descriptor, data):
            raise LogFailed(error, report)

    def on_interval(self, part: Trace, so_far: Callable[[], Trace]) -> Callable[[], None]:
        if self._format == "prometheus":
            text = ending(so_far(), self._request, self._format, self.descriptor)
        else:
            text = interval_text(part, self._request, self._format, self.descriptor)

        def write() -> None:
            try:
                self._write(text, replace(part, gaps=(*part.gaps, _OUTPUT_CLOSED), max_calls=self._request.max_calls))
            except InputError:
                # A command must be seen to its end, and the last write fails too. An attach is only for its output.
                if self._request.attaches:
                    raise

        return write

    def finish(self, run: Callable[[], Trace]) -> Trace:
        """A reader that has gone is no failure, but may have cut an attach short."""
        try:
            report = run()
            self._write(ending(report, self._request, self._format, self.descriptor, self._follows_command), report)
        except LogFailed as failure:
            if failure.errno != errno.EPIPE or not failure.report:
                raise
            return failure.report
        return report
