"""Sleep until the user has had enough. Signals only wake the sleep, so they never cut a step in half."""

import contextlib
import os
import select
import signal
import termios
import time
import tty
from collections.abc import Iterator
from typing import Protocol

_STDIN, _STDOUT = 0, 1
_ENDING = (signal.SIGINT, signal.SIGTERM)
_LEAVING_KEYS = frozenset(b"qQ\x04")


class Display(Protocol):
    def open(self) -> None: ...
    def close(self) -> None: ...
    def draw(self) -> None: ...


def _is_in_the_background(terminal: int) -> bool:
    try:
        return os.tcgetpgrp(terminal) != os.getpgrp()
    except OSError:  # it is not our controlling terminal, so there is no job control
        return False


def can_be_live() -> bool:
    return (
        os.isatty(_STDOUT) and os.environ.get("TERM") not in ("dumb", "unknown") and not _is_in_the_background(_STDOUT)
    )


class Waiter:
    """Ends at Ctrl-C or SIGTERM. While it has a display, at q too."""

    def __init__(self) -> None:
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self._catch(*_ENDING)
        self._display: Display | None = None
        self._terminal = contextlib.ExitStack()
        self._keyboard: list[int] = []

    @staticmethod
    def _catch(*numbers: int) -> None:
        for number in numbers:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    @contextlib.contextmanager
    def showing(self, display: Display) -> Iterator[None]:
        self._display = display
        self._catch(signal.SIGWINCH, signal.SIGTSTP, signal.SIGQUIT)
        try:
            self._take_terminal(display)
            yield
        finally:
            self._display = None
            with contextlib.suppress(termios.error):  # it has hung up
                self._terminal.close()

    def _take_terminal(self, display: Display) -> None:
        if os.isatty(_STDIN):
            usual = termios.tcgetattr(_STDIN)
            tty.setcbreak(_STDIN, termios.TCSANOW)
            self._terminal.callback(termios.tcsetattr, _STDIN, termios.TCSAFLUSH, usual)
            self._keyboard = [_STDIN]
        self._terminal.callback(display.close)
        display.open()

    def _suspend(self, display: Display) -> None:
        self._terminal.close()
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        self._catch(signal.SIGTSTP)
        self._take_terminal(display)

    def _signals_end_it(self) -> bool:
        numbers = set(os.read(self._signals, select.PIPE_BUF))
        if numbers & {*_ENDING, signal.SIGQUIT}:
            return True
        if self._display and signal.SIGTSTP in numbers:
            self._suspend(self._display)
        elif self._display:
            self._display.draw()
        return False

    @staticmethod
    def _keys_end_it() -> bool:
        try:
            keys = os.read(_STDIN, select.PIPE_BUF)
        except OSError:  # the terminal is gone
            return True
        return not keys or not _LEAVING_KEYS.isdisjoint(keys)

    def wait(self, seconds: float) -> bool:
        """Says whether the run is to end."""
        deadline = time.monotonic() + seconds
        while ready := select.select([self._signals, *self._keyboard], [], [], max(deadline - time.monotonic(), 0))[0]:
            if self._signals_end_it() if self._signals in ready else self._keys_end_it():
                return True
        return False
