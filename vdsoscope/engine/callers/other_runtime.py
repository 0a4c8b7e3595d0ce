"""Code from any other generator. A perf map may name it, but nothing says that it keeps frame pointers."""

from vdsoscope.engine.callers.code_history import CodeHistory
from vdsoscope.engine.callers.place import Place
from vdsoscope.engine.callers.runtime import Runtime
from vdsoscope.engine.callers.sites import Finding
from vdsoscope.engine.frames import Caller
from vdsoscope.host.process import Process
from vdsoscope.values import Address, decode_name


class OtherRuntime(Runtime[int]):
    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._history = CodeHistory(self.map)

    def owns(self, place: Place) -> bool:
        return not place.holder and not place.line.inode

    def finding(self, place: Place, plain: Finding) -> Finding:
        return plain._replace(site=self.site(place.pc - 1))

    def read_map(self) -> bool:
        before = len(self._history.entries)
        self._history.update()
        return len(self._history.entries) != before

    def _forget_map(self) -> None:
        self._history.forget()

    def _look_up(self, code: int) -> Caller:
        """When it writes a line is not known, so all the lines for an address must agree."""
        labels = self._history.labels_since(0, code)
        return Caller(decode_name(labels.pop()) if len(labels) == 1 else None, None, Address(code))

    def notes(self) -> list[str]:
        return self.refusal()
