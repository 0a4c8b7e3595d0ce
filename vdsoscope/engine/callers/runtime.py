"""What the runtimes that generate code have in common."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from vdsoscope._native.protocol import StepFlag
from vdsoscope.engine.callers.perf_map import PerfMap
from vdsoscope.engine.callers.place import Place
from vdsoscope.engine.callers.sites import Finding
from vdsoscope.engine.frames import Caller
from vdsoscope.host.process import Process
from vdsoscope.programs.unwinding import FROM_FRAME, Step

WALKED_ABIS = ("x86_64", "aarch64")
# On both, the frame pointer leads to a record of the caller's, and then the return address.
BY_FRAME_POINTER = Step(cfa=(FROM_FRAME, 16), returns_to=(FROM_FRAME, 8), frame=(FROM_FRAME, 0))

# Of generated code that will never have a name. A run of such frames says no more than one of them.
NAMELESS = StepFlag.IS_GENERATED | StepFlag.IS_PLUMBING

Code = TypeVar("Code", bound=Hashable)


class Runtime(Generic[Code]):
    """One of one process. `Code` is what it notes of a piece of code when that is seen, to name it by later."""

    knows_own_files = True  # if not, `is_own_file` may be true of a library that is later unloaded

    def __init__(self, process: Process) -> None:
        self.map = PerfMap(process)
        self.is_retired = False
        self._names: dict[Code, Caller | None] = {}  # None: to be looked up
        self._is_due = False

    def prepare(self, process: Process) -> None:
        """Read now what would make the first answers slow."""
        self.refresh()

    def owns(self, place: Place) -> bool:
        """Whether it has generated the code there."""
        raise NotImplementedError

    def finding(self, place: Place, plain: Finding) -> Finding:
        """For a place that it owns. `plain` is what a file alone says of it."""
        raise NotImplementedError

    def is_own_file(self, path: str) -> bool:
        """Whether that machine code is the runtime's, and so works for the program's own language."""
        return False

    def is_library(self, frame: Caller) -> bool:
        """Whether that function comes with the runtime."""
        return False

    def read_map(self) -> bool:
        """True if it had anything new."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        return []

    def _look_up(self, code: Code) -> Caller:
        raise NotImplementedError

    def _forget_map(self) -> None:
        raise NotImplementedError

    def site(self, code: Code) -> "LateSite[Code]":
        self._names.setdefault(code)
        self._is_due = True
        return LateSite(self, code)

    @property
    def has_sites(self) -> bool:
        return bool(self._names)

    def refresh(self) -> None:
        self._is_due = False
        if not self.is_retired and self.read_map():
            self._names = dict.fromkeys(self._names)

    def name_of(self, code: Code) -> Caller:
        if self._is_due:
            self.refresh()
        name = self._names[code] = self._names[code] or self._look_up(code)
        return name

    def names(self) -> dict[Code, Caller]:
        return {code: self.name_of(code) for code in list(self._names)}

    def retire(self) -> None:
        """Its process has ended, and another may get the pid. A trace can meet thousands, so only the names stay."""
        self.refresh()
        self.names()
        self.is_retired = True
        self.map.close()
        self._forget_map()

    def refusal(self) -> list[str]:
        if not self.map.refusal:
            return []
        return [f"{self.map.path} of process {self.map.pid} was not read: {self.map.refusal}."]


@dataclass(frozen=True)
class LateSite(Generic[Code]):
    """Generated code, which a map may name only when the process ends."""

    runtime: Runtime[Code]
    code: Code

    def frames(self) -> tuple[Caller, ...]:
        return (self.runtime.name_of(self.code),)

    def is_wrapper(self, frame: Caller) -> bool:
        return self.runtime.is_library(frame)
