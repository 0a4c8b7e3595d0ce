"""To its parent, the vdsoscope command stands in for the command that it traces."""

import contextlib
import os
import signal
from collections.abc import Iterator

from vdsoscope._native.protocol import Order, OrderKind
from vdsoscope.engine.link import Orders

_TERMINAL_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_JOB_CONTROL = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT, *_TERMINAL_STOPS}  # the tracer mirrors the command's
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS}
_FROM_OWN_WORK = {signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGXCPU}
_PASSED_ON = signal.valid_signals() - _JOB_CONTROL - _FAULTS - _FROM_OWN_WORK


def let_go_of_descriptors(keep: int | None) -> None:
    """Those that we only passed on. A pipe must reach its end when the command closes it."""
    with open(os.devnull, "r+b") as null:
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {2, keep}:
            with contextlib.suppress(OSError):
                if os.get_inheritable(descriptor):
                    os.dup2(null.fileno(), descriptor, inheritable=False)


@contextlib.contextmanager
def signals_passed_on(orders: Orders) -> Iterator[None]:
    """Even if inherited blocked or ignored: the command may have changed that, and an attach must end."""

    def pass_on(number: int, _: object) -> None:
        orders.give(Order(kind=OrderKind.PASS_SIGNAL, signal=number))

    handlers = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    handlers |= {number: signal.signal(number, signal.SIG_IGN) for number in _TERMINAL_STOPS}
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
