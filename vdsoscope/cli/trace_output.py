"""Where a trace's counts go, at each interval and at the end."""

import contextlib
import errno
import os
import time
from collections.abc import Callable
from dataclasses import replace

from vdsoscope.commands.trace.api import LogFailed, open_output, try_to_write
from vdsoscope.commands.trace.overwriting import check_may_overwrite
from vdsoscope.commands.trace.request import Request
from vdsoscope.commands.trace.results import Trace
from vdsoscope.errors import InputError
from vdsoscope.gates import Gap
from vdsoscope.render import progress
from vdsoscope.render.trace.endings import ending, interval_text
from vdsoscope.render.trace.metrics import Series
from vdsoscope.saving import PRIVATE, PUBLIC, OutputFile, check_writable, is_stream, save

_STDOUT, _STDERR = 1, 2
_OUTPUT_CLOSED = Gap(
    "the trace", "it ended early, because its output could not be written", "Read the output to its end."
)


def _is_shared_with_stdout(descriptor: int) -> bool:
    try:
        return os.path.sameopenfile(_STDOUT, descriptor)
    except OSError:  # one is closed
        return False


def name_for_page() -> str:
    """A page is of no use on stderr, among the command's own output."""
    return f"vdsoscope-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.html"


class Destination(contextlib.ExitStack):
    """A file of metrics is replaced whole each time, so that its reader never sees a part.

    A file that `is_new` was not named by the user, and is made only when there is something to put in it.
    """

    def __init__(self, path: str | None, request: Request, is_new: bool = False) -> None:
        super().__init__()
        self._request, self._format = request, request.output.format
        is_metrics_file = path is not None and self._format == "prometheus" and not is_stream(path)
        self._replaced = path if is_new or is_metrics_file else None
        self._series = Series()
        self.file: OutputFile | None = None
        if self._replaced is not None:
            check_may_overwrite(self._replaced, request.target)
            check_writable(self._replaced)
        else:
            self.file = OutputFile(_STDERR) if path is None else self.enter_context(open_output(path, request.target))
        self._descriptor = self.file.descriptor if self.file else _STDERR
        # This must be checked now, because stdout is later handed over to the command.
        self._follows_command = bool(request.target.command) and _is_shared_with_stdout(self._descriptor)

    def _write(self, text: str, report: Trace) -> None:
        progress.clear()
        data = text.encode(errors="backslashreplace")
        if self._replaced is not None:
            # Metrics hold no command line, and their collector is often another user.
            save(self._replaced, data, replace=True, mode=PUBLIC if self._format == "prometheus" else PRIVATE)
        elif self.file and (error := try_to_write(self.file, data)):
            raise LogFailed(error, report)

    def on_interval(self, part: Trace, so_far: Callable[[], Trace]) -> Callable[[], None]:
        if self._format == "prometheus":
            self._series.add(part)
            text = ending(self._series.applied_to(so_far()), self._request, self._descriptor)
        else:
            text = interval_text(part, self._request, self._descriptor)

        def write() -> None:
            try:
                self._write(
                    text,
                    replace(part, gaps=(*part.gaps, _OUTPUT_CLOSED), max_calls=self._request.observation.max_calls),
                )
            except InputError:
                # An attach is pointless without its output. A command must run on, and the last write will fail again.
                if self._request.target.attaches:
                    raise

        return write

    def finish(self, run: Callable[[], Trace]) -> Trace:
        """Run the trace and write its ending. A closed pipe is no error, though it may have cut an attach short."""
        try:
            report = run()
            text = ending(self._series.applied_to(report), self._request, self._descriptor, self._follows_command)
            self._write(text, report)
        except LogFailed as failure:
            if failure.errno != errno.EPIPE or not failure.report:
                raise
            return failure.report
        return report
