"""In the foreground, vdsoscope stands in for the command that it runs.

The parent, often a shell, must see no difference: signals reach the command, a pipe closes when the command closes it,
and vdsoscope ends as the command did.
"""

import contextlib
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn

_STDERR = 2
_TERMINAL_STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# The tracer stops and continues us when the command stops and continues.
_JOB_CONTROL = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT, *_TERMINAL_STOPS}
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS}
_FROM_OWN_WORK = {signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGXCPU}
_PASSED_ON = signal.valid_signals() - _JOB_CONTROL - _FAULTS - _FROM_OWN_WORK


def let_go_of_descriptors(keep: int | None) -> None:
    """Point the descriptors that we only passed on at /dev/null, so that a pipe ends when the command closes it."""
    with open(os.devnull, "r+b") as null:
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {_STDERR, keep}:
            with contextlib.suppress(OSError):
                if os.get_inheritable(descriptor):
                    os.dup2(null.fileno(), descriptor, inheritable=False)


@contextlib.contextmanager
def signals_passed_on(pass_on: Callable[[int], None]) -> Iterator[None]:
    """Pass on even a signal that we inherited blocked or ignored.

    The command may have unblocked it or set a handler since, and a signal must always be able to end an attach.
    """
    handlers = {number: signal.signal(number, lambda caught, _: pass_on(caught)) for number in _PASSED_ON}
    handlers |= {number: signal.signal(number, signal.SIG_IGN) for number in _TERMINAL_STOPS}
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def end_as_command(exit_status: int, killed_by: int | None = None) -> NoReturn:
    """End this process with the command's status, or by the signal that killed the command."""
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.flush()
    if killed_by:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core file would replace the command's
        with contextlib.suppress(OSError, ValueError):
            signal.signal(killed_by, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {killed_by})
        os.kill(os.getpid(), killed_by)
    os._exit(exit_status)
