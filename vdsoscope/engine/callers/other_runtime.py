"""Code from any other generator. A perf map may name it, and the code itself says how to get to its caller."""

from vdsoscope._native.protocol import StepFlag
from vdsoscope.engine.callers.code_history import CodeHistory
from vdsoscope.engine.callers.place import Place
from vdsoscope.engine.callers.runtime import WALKED_ABIS, Runtime
from vdsoscope.engine.callers.sites import Finding
from vdsoscope.engine.frames import Caller
from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import LIVE_ABIS
from vdsoscope.host.process import Process
from vdsoscope.programs.unwinding import Step, step_in_code
from vdsoscope.values import Address, decode_name

UNNAMED = Caller("[generated code]", None, None, language="generated")
_FARTHEST = 32 << 10  # bytes of code on each side of a return address that are read
_AT_PHENT, _PROGRAM_HEADER_64 = 4, 56  # the size of a program header tells a 64-bit process


def is_generated(place: Place) -> bool:
    """So that no page is both writable and executable, a generator may map shared memory twice."""
    return not place.holder and (not place.line.inode or "s" in place.line.perms)


class OtherRuntime(Runtime[int]):
    """A subclass knows one generator: how it spells its names, and how it is told to write its map."""

    knows_own_files = False
    how_to_name = ""
    # How the names start of code that is nobody's caller. Under -X perf, CPython puts a stub before each of its frames.
    stubs: tuple[str, ...] = ("py::",)

    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._history = CodeHistory(self.map)
        self._lines_named_by = 0
        self._can_unwind = LIVE_ABIS[0] in WALKED_ABIS and dict(process.auxv()).get(_AT_PHENT) == _PROGRAM_HEADER_64

    def is_own_file(self, path: str) -> bool:
        """Which files are the generator's is not known, so any of them may work for its code."""
        return self.map.exists()

    def owns(self, place: Place) -> bool:
        return is_generated(place)

    def finding(self, place: Place, plain: Finding) -> Finding:
        self._history.update()
        return Finding(self.site(place.pc - 1), self._step(place), StepFlag.IS_GENERATED)

    def _bounds(self, place: Place) -> range | None:
        """Of the code that may be read. Past a call that never returns lies another function, with another frame."""
        line = self._history.current(place.pc - 1)
        return None if line is None else range(self._history.entries[line].start, self._history.entries[line].end)

    def _step(self, place: Place) -> Step | None:
        bounds = self._bounds(place)
        if not bounds or not self._can_unwind:
            return None
        start = max(bounds.start, place.line.start, place.pc - _FARTHEST)
        end = min(bounds.stop, place.line.end, place.pc + _FARTHEST)
        try:
            code = place.process.read(start, end - start)
        except UnavailableError:  # Yama may allow it to the tracer alone
            return None
        return self._step_in(code, start, place.pc) if code else None

    def _step_in(self, code: bytes, start: int, pc: int) -> Step | None:
        """To follow the frame pointer out of a function that does not set it would leave out its caller."""
        return step_in_code(LIVE_ABIS[0], start, code, pc)

    def read_map(self) -> bool:
        self._history.update()
        before, self._lines_named_by = self._lines_named_by, len(self._history.entries)
        return before != self._lines_named_by

    def _forget_map(self) -> None:
        self._history.forget()

    def _frame_for(self, label: str, address: int) -> Caller:
        if label.startswith(self.stubs):
            return Caller(label, None, Address(address))
        return Caller(label, None, None, language="generated")

    def _look_up(self, code: int) -> Caller:
        """When it writes a line is not known, so all the lines for an address must agree."""
        if not self.map.lines:
            return Caller(None, None, Address(code))
        frames = {self._frame_for(decode_name(label), code) for label in self._history.labels_since(0, code)}
        return frames.pop() if len(frames) == 1 else UNNAMED

    def notes(self) -> list[str]:
        if not self.has_sites:
            return []
        if self.map.lines or self.map.refusal:
            return self.refusal()
        return [self.how_to_name] if self.how_to_name else []
