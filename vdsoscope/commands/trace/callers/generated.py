"""Code that a runtime has generated."""

from vdsoscope.commands.trace.callers.objects import Objects
from vdsoscope.commands.trace.callers.place import Place
from vdsoscope.commands.trace.callers.sites import Finding
from vdsoscope.host.process import Process


class GeneratedCode:
    def __init__(self, objects: Objects, is_native: bool) -> None:
        self._objects, self._is_native = objects, is_native

    def prepare(self, process: Process) -> None:
        """Before an attach."""

    def adjust(self, place: Place, finding: Finding) -> Finding:
        """`finding` is what the file alone says of the place."""
        return finding

    def refresh(self) -> None:
        """Before the frames of a report are named."""

    def notes(self) -> list[str]:
        """For the end of the report."""
        return []
