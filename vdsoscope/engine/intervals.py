"""Decide when to ask the tracer for its counts, and deliver each interval without keeping the tracer waiting."""

import math
import threading
import time
from collections.abc import Callable

_DELIVERY_POLL_SECONDS = 0.01


class Intervals:
    """Each delivery runs in a thread, because a full pipe can block it for ever while the tracer needs our answers.

    There is only one delivery at a time. If the output is slow, the intervals grow longer and nothing piles up.
    """

    def __init__(self) -> None:
        self._seconds = self._next_count = math.inf
        self._awaits_count = False
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    @property
    def have_begun(self) -> bool:
        return self._seconds < math.inf

    def begin(self, seconds: float) -> None:
        self._seconds, self._next_count = seconds, time.monotonic() + seconds

    def next_due(self) -> float:
        """The monotonic time at which to call `take_due_count` again."""
        due = math.inf if self._awaits_count else self._next_count
        return max(due, time.monotonic() + _DELIVERY_POLL_SECONDS) if self._is_delivering() else due

    def take_due_count(self) -> bool:
        """Whether to ask for the counts now. After True, the answer is False until they have been delivered."""
        now = time.monotonic()
        if self._awaits_count or self._is_delivering() or now < self._next_count:
            return False
        self._next_count += self._seconds * ((now - self._next_count) // self._seconds + 1)
        self._awaits_count = True
        return True

    def deliver(self, delivery: Callable[[], object]) -> None:
        def run() -> None:
            try:
                delivery()
            except BaseException as error:
                self._error = error

        self._awaits_count = False
        self._thread = threading.Thread(target=run, name="vdsoscope interval", daemon=True)
        self._thread.start()

    def wait_for_delivery(self) -> None:
        if self._thread:
            self._thread.join()
        self._is_delivering()

    def _is_delivering(self) -> bool:
        """If the last delivery failed, this raises its error."""
        is_alive = self._thread is not None and self._thread.is_alive()
        if self._error and not is_alive:
            raise self._error
        return is_alive
