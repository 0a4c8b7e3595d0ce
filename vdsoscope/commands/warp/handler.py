"""Run a request on the engine."""

from collections.abc import Callable

from vdsoscope._native import protocol
from vdsoscope.calls import CLOCKS
from vdsoscope.commands.warp.problems import warning_for
from vdsoscope.commands.warp.request import Request
from vdsoscope.engine import tracer
from vdsoscope.engine.actions import Actions
from vdsoscope.engine.handler import End, Handler
from vdsoscope.engine.problems import ProcessProblem, TracerKilled
from vdsoscope.engine.session import Session
from vdsoscope.engine.target import Target
from vdsoscope.errors import UnavailableError

_WALL_CLOCKS = [number for number, name in CLOCKS.items() if "REALTIME" in name or "TAI" in name]
_ALL_CLOCKS = [number for number, name in CLOCKS.items() if "CPUTIME" not in name]


def fixed_point(rate: float) -> int:
    return round(rate * (1 << protocol.RATE_FRACTION_BITS))


class WarpHandler(Handler):
    def __init__(self, request: Request, warn: Callable[[str], None]) -> None:
        self._request, self._warn = request, warn
        self._warned_of: set[tuple[object, str]] = set()

    def configure(self, settings: protocol.Settings) -> None:
        clock = self._request.clock
        settings.mode |= protocol.Mode.WARP
        settings.warp = protocol.WarpSettings(
            wall_ns=clock.offset_ns if clock.date_ns is None else clock.date_ns,
            rate=fixed_point(clock.rate),
            clocks=sum(1 << number for number in (_WALL_CLOCKS if clock.rate == 1 else _ALL_CLOCKS)),
            is_date=clock.date_ns is not None,
            is_frozen=clock.is_frozen,
            warps_files=self._request.warps_files,
        )

    def on_problem(self, problem: ProcessProblem) -> None:
        warning = warning_for(problem)
        if warning and (problem.kind, problem.program) not in self._warned_of:
            self._warned_of.add((problem.kind, problem.program))
            self._warn(warning)


def run_warped(target: Target, handler: WarpHandler, is_foreground: bool) -> End:
    try:
        return tracer.run(Session(target, Actions(functions=frozenset()), is_foreground), handler)
    except TracerKilled as error:
        raise UnavailableError(f"{error.message}, and the warped command was killed with it", error.remedy) from None
