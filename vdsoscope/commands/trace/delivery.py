"""Hand intervals to whoever wants them, without keeping the tracer's questions waiting."""

import threading
from collections.abc import Callable


class Delivery:
    """One at a time, each in a thread: a full pipe may hold it up for ever, and a traced thread spins for an answer."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    def start(self, deliver: Callable[[], object]) -> None:
        def run() -> None:
            try:
                deliver()
            except BaseException as error:
                self._error = error

        self._thread = threading.Thread(target=run, name="vdsoscope interval", daemon=True)
        self._thread.start()

    def is_under_way(self) -> bool:
        """Raises what the last one has raised."""
        is_alive = self._thread is not None and self._thread.is_alive()
        if self._error and not is_alive:
            raise self._error
        return is_alive

    def wait(self) -> None:
        if self._thread:
            self._thread.join()
        self.is_under_way()
