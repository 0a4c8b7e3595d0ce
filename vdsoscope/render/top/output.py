"""Where top's reports go, at each interval and at the end."""

import contextlib
import io

from vdsoscope.commands.top.choice import Choice
from vdsoscope.commands.top.results import Top
from vdsoscope.host.overwriting import check_is_not_needed, files_named_by_processes
from vdsoscope.render.json import to_json
from vdsoscope.render.metrics import exposition
from vdsoscope.render.screen import Screen
from vdsoscope.render.top.metrics import top_metrics
from vdsoscope.render.top.text import show_table, show_top
from vdsoscope.saving import PRIVATE, PUBLIC, OutputFile, check_writable, is_stream, save
from vdsoscope.shortages import cannot_write

FORMATS = ("text", "json", "prometheus")


def report_text(report: Top, format: str, has_intervals: bool, descriptor: int | None) -> str:
    """`descriptor` is where it will be written, which may be a terminal."""
    if format == "json":
        return to_json(report, indent=None if has_intervals else 2)
    if format == "prometheus":
        return exposition(top_metrics(report))
    text = io.StringIO()
    screen = Screen(text, like=descriptor)
    if report.interval is None:
        show_top(screen, report)
    else:
        show_table(screen, report)
        screen.line()
    return text.getvalue()


def can_hold_intervals(path: str | None, format: str) -> bool:
    """Metrics cannot follow one another, since a series may appear only once. They need a file to replace."""
    return format != "prometheus" or (path is not None and not is_stream(path))


class ReportFile(contextlib.ExitStack):
    """It keeps its earlier content until the first report. Metrics replace it whole, so no reader sees a part."""

    def __init__(self, path: str, format: str, has_intervals: bool, choice: Choice) -> None:
        super().__init__()
        self._path, self._format, self._has_intervals = path, format, has_intervals
        self._file: OutputFile | None = None
        check_is_not_needed(path, files_named_by_processes(choice.pids))
        if format == "prometheus" and not is_stream(path):
            check_writable(path)
        else:
            self._file = self.enter_context(OutputFile.open(path, PRIVATE))  # titles may hold secrets

    def write(self, report: Top) -> None:
        text = report_text(report, self._format, self._has_intervals, self._file.descriptor if self._file else None)
        data = text.encode(errors="backslashreplace")
        if self._file is None:
            # Metrics hold no title, and their collector is often another user.
            save(self._path, data, replace=True, mode=PUBLIC)
            return
        try:
            self._file.write(data)
        except OSError as error:
            raise cannot_write(self._path, error) from None
