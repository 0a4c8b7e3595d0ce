"""The child that reads the filters of threads that are stopped already, on kernels where eBPF cannot.

It never interrupts a thread: one that is stopped by job control reports to its new tracer by itself.
"""

import contextlib
import ctypes
import errno
import json
import os
import signal
import sys
from typing import Any

from vdsoscope.commands.audit.seccomp import bpf

_DETACH, _SEIZE, _GET_FILTER = 17, 0x4206, 0x420C
_WAIT_FOR_THREADS = 0x40000000  # __WALL
_PATIENCE_SECONDS = 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.restype = ctypes.c_long
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def _ptrace(request: int, tid: int, address: int = 0, data: Any = None) -> int:
    result: int = _libc.ptrace(request, tid, address, data)
    if result == -1:
        raise OSError(ctypes.get_errno(), "ptrace")
    return result


def _wait_for_stop(tid: int) -> int:
    """The signal that the thread was about to receive, or 0."""
    while True:
        found, status = os.waitpid(tid, os.WNOHANG | _WAIT_FOR_THREADS)
        if found and os.WIFSTOPPED(status):
            is_event = status >> 16 != 0
            return 0 if is_event else os.WSTOPSIG(status)
        if found:
            raise OSError(errno.ESRCH, "it has ended")
        if not signal.sigtimedwait([signal.SIGCHLD], _PATIENCE_SECONDS):
            raise OSError(errno.ETIMEDOUT, "it was continued")


def _programs_in_hex(tid: int) -> list[str]:
    """The oldest first."""
    programs: list[str] = []
    room = (ctypes.c_uint64 * bpf.MOST_INSTRUCTIONS)()
    _ptrace(_SEIZE, tid)
    pending_signal = _wait_for_stop(tid)
    try:
        with contextlib.suppress(FileNotFoundError):  # past the last
            while True:
                count = _ptrace(_GET_FILTER, tid, len(programs), room)
                programs.append(ctypes.string_at(room, count * ctypes.sizeof(ctypes.c_uint64)).hex())
    finally:
        _ptrace(_DETACH, tid, 0, pending_signal)
    return programs


def main(*tids: str) -> None:
    """Prints the programs by thread, and the errno that ended the work, or 0."""
    # Nothing may end us while we hold a signal of the thread's.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it was ignored, a stop would send none
    programs, failure = {}, 0
    try:
        for tid in tids:
            with contextlib.suppress(ProcessLookupError):
                programs[tid] = _programs_in_hex(int(tid))
    except OSError as error:  # our exit lets go of a thread that has not stopped
        failure = error.errno or errno.EIO
    json.dump([programs, failure], sys.stdout)
