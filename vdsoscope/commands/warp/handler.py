"""Run a request on the engine, and pass changes of the clock to the tracer."""

import queue
import threading
from collections.abc import Callable
from datetime import timedelta

from vdsoscope._native import protocol
from vdsoscope.calls import CLOCKS
from vdsoscope.commands.warp.dates import EPOCH
from vdsoscope.commands.warp.problems import SOCKET_TIMEOUTS_STAY, check_outcome, warning_for
from vdsoscope.commands.warp.request import Change, Request
from vdsoscope.commands.warp.results import WarpClock
from vdsoscope.engine import tracer
from vdsoscope.engine.actions import Actions
from vdsoscope.engine.handler import Attached, End, Handler
from vdsoscope.engine.link import Orders, unpack
from vdsoscope.engine.problems import ProcessProblem, TracerKilled
from vdsoscope.engine.session import Session
from vdsoscope.engine.target import Target
from vdsoscope.errors import InputError, UnavailableError

_WALL_CLOCKS = [number for number, name in CLOCKS.items() if "REALTIME" in name or "TAI" in name]
_ALL_CLOCKS = [number for number, name in CLOCKS.items() if "CPUTIME" not in name]
_TRUE_RATE = 1 << protocol.RATE_FRACTION_BITS
_RATE_DIGITS = 9  # that the fixed point keeps


def _packed(change: Change) -> protocol.ClockChange:
    return protocol.ClockChange(
        step_ns=change.step_ns if change.date_ns is None else change.date_ns,
        advance_ns=change.advance_ns,
        rate=round((change.rate or 0) * _TRUE_RATE),
        is_date=change.date_ns is not None,
        freezes=change.is_frozen is True,
        thaws=change.is_frozen is False,
    )


def _clock_in(answer: protocol.ClockMessage) -> WarpClock:
    check_outcome(answer.outcome)
    return WarpClock(
        now=(EPOCH + timedelta(microseconds=answer.date_ns // 1000)).isoformat(timespec="microseconds"),
        offset_ns=answer.offset_ns,
        rate=round(answer.rate / _TRUE_RATE, _RATE_DIGITS),
        frozen=answer.is_frozen,
        notes=(SOCKET_TIMEOUTS_STAY,) if answer.has_socket_timeouts else (),
    )


class WarpRun(Handler):
    """One thread calls `run`. Any other may call `change` and `end`."""

    def __init__(self, target: Target, request: Request, warn: Callable[[str], None], is_foreground: bool) -> None:
        self.session = Session(target, Actions(functions=frozenset()), is_foreground)
        self.has_started_or_ended = threading.Event()
        self.has_ended = False
        self._request, self._warn = request, warn
        self._warned_of: set[tuple[object, str]] = set()
        self._orders: Orders | None = None
        self._changing = threading.Lock()
        self._answers: queue.SimpleQueue[protocol.ClockMessage | None] = queue.SimpleQueue()  # None after the end
        self._is_answer_due = False

    def run(self) -> End:
        try:
            return tracer.run(self.session, self)
        except TracerKilled as error:
            message = f"{error.message}, and the warped command was killed with it"
            raise UnavailableError(message, error.remedy) from None
        finally:
            self.has_ended = True
            self._answers.put(None)
            self.has_started_or_ended.set()

    def change(self, change: Change) -> WarpClock:
        """Returns once the change holds for every thread."""
        with self._changing:
            if self._is_answer_due:  # an earlier call was interrupted
                self._take_answer()
            self._give(protocol.Order(kind=protocol.OrderKind.CHANGE_CLOCK, change=_packed(change)))
            self._is_answer_due = True
            return _clock_in(self._take_answer())

    def end(self) -> None:
        """Have every process killed."""
        self._give(protocol.Order(kind=protocol.OrderKind.END_WARP))

    def _give(self, order: protocol.Order) -> None:
        self.has_started_or_ended.wait()
        if self._orders:
            self._orders.give(order)

    def _take_answer(self) -> protocol.ClockMessage:
        answer = self._answers.get()
        if answer is None:
            self._answers.put(None)
            raise InputError("the warp has ended", "Change or read its clock while its command runs.")
        self._is_answer_due = False
        return answer

    def configure(self, settings: protocol.Settings) -> None:
        request, clock = self._request, self._request.clock
        warps_spans = clock.rate != 1 or request.is_steered or request.skips_idle_time
        settings.mode |= protocol.Mode.WARP
        settings.warp = protocol.WarpSettings(
            wall_ns=clock.offset_ns if clock.date_ns is None else clock.date_ns,
            rate=round(clock.rate * _TRUE_RATE),
            seed=request.seed or 0,
            clocks=sum(1 << number for number in (_ALL_CLOCKS if warps_spans else _WALL_CLOCKS)),
            is_date=clock.date_ns is not None,
            is_frozen=clock.is_frozen,
            warps_files=request.warps_files,
            is_steered=request.is_steered,
            skips_idle_time=request.skips_idle_time,
            has_seed=request.seed is not None,
        )

    def on_start(self, orders: Orders, attached: Attached | None) -> None:
        self._orders = orders
        self.has_started_or_ended.set()

    def on_message(self, message: protocol.Message, body: bytes) -> bytes | None:
        if message is not protocol.Message.CLOCK:
            return super().on_message(message, body)
        self._answers.put(unpack(protocol.ClockMessage, body))
        return None

    def on_problem(self, problem: ProcessProblem) -> None:
        warning = warning_for(problem)
        if warning and (problem.kind, problem.program) not in self._warned_of:
            self._warned_of.add((problem.kind, problem.program))
            self._warn(warning)
