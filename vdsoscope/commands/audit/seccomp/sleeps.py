"""What a stop would do to a thread, judged from outside by the syscall that it sleeps in."""

import contextlib
import ctypes
import enum
import os
import socket
import time
from typing import NamedTuple

from vdsoscope.commands.audit.seccomp.filters import Abi
from vdsoscope.host.process import read_text, status_of

# Any stop ends these with EINTR, before they have done anything; those on sockets, only if the socket has a timeout.
_EPOLL_WAITS = ("epoll_wait", "epoll_pwait")
_TIMEOUT_POINTER_AT = {
    "epoll_pwait2": 3,
    "rt_sigtimedwait": 2,
    "rt_sigtimedwait_time64": 2,
    "semtimedop": 3,
    "semtimedop_time64": 3,
    "io_getevents": 4,
    "io_pgetevents": 4,
    "io_pgetevents_time64": 4,
}
_ON_SOCKETS = ("accept", "accept4", "connect", "read", "readv", "preadv2", "recvfrom", "recvmsg")
END_IN_EINTR = (*_EPOLL_WAITS, *_TIMEOUT_POINTER_AT, *_ON_SOCKETS, "semop", "ipc", "io_uring_enter")
# A stop can end these with a part of their work done, which nothing can mend.
END_SHORT = (
    *("write", "writev", "pwritev2", "sendto", "sendmsg", "sendmmsg", "recvmmsg", "recvmmsg_time64"),
    *("sendfile", "sendfile64", "splice", "socketcall"),
)
# These resume through restart_syscall, which the filter judges like any other.
NANOSLEEPS = ("nanosleep", "clock_nanosleep", "clock_nanosleep_time64")
FUTEXES = ("futex", "futex_time64")

_RECEIVE_FLAGS_AT = {"recvfrom": 3, "recvmsg": 2}
_TIMER_ABSTIME, _IORING_ENTER_EXT_ARG, _FUTEX_COMMAND_MASK, _FUTEX_WAIT = 1, 8, 0x7F, 0
_PIDFD_GETFD = 438  # on every architecture
_FRESH_SECONDS = 0.01  # the most that a timeout which starts again may have run
_LOOK_EVERY_SECONDS = 0.001
_GRACE_SECONDS = 0.5  # before a small risk is taken
_MOST_WATCHED = 32  # or one round of looks would outlast _FRESH_SECONDS


class Risk(enum.Enum):
    NONE = enum.auto()
    RUNNING = enum.auto()  # it may be in any syscall
    RESTART = enum.auto()  # its timeout starts again if its filter denies restart_syscall
    TIMEOUT = enum.auto()  # its timeout starts again
    TRANSFER = enum.auto()  # its call ends short


class Sleep(NamedTuple):
    """A thread's syscall, as /proc shows it."""

    syscall: str
    arguments: list[int]
    pc: int


class Look(NamedTuple):
    tid: int
    sleep: Sleep | None
    risk: Risk


def syscall_name(abi: Abi, number: int) -> str:
    return next((name for name, each in abi.numbers.items() if each == number), "")


def _sleep_of(tid: int, abi: Abi) -> Sleep | None:
    words = (read_text(f"/proc/{tid}/syscall") or "").split()
    if len(words) < 9:  # it runs, or sleeps outside a syscall
        return None
    number, *arguments, _, pc = (int(word, 0) for word in words)
    return Sleep(syscall_name(abi, number), arguments, pc)


def _network_cgroups(pid: int | str) -> list[str]:
    return [line for line in (read_text(f"/proc/{pid}/cgroup") or "").split("\n") if ":net_" in line]


def _socket_may_time_out(tid: int, descriptor: int, option: int) -> bool:
    """Only a copy of the descriptor shows a socket's options."""
    if _network_cgroups(tid) != _network_cgroups("self"):  # a copy would give the socket our class and priority
        return True
    libc = ctypes.CDLL(None)
    with contextlib.ExitStack() as opened:
        process = os.pidfd_open(int(status_of(tid).get("Tgid", tid)))
        opened.callback(os.close, process)
        copy = libc.syscall(_PIDFD_GETFD, process, descriptor, 0)
        if copy < 0:
            return True
        opened.callback(os.close, copy)
        timeout = (ctypes.c_long * 2)()
        size = ctypes.c_int(ctypes.sizeof(timeout))
        return libc.getsockopt(copy, socket.SOL_SOCKET, option, timeout, ctypes.byref(size)) != 0 or any(timeout)


def _may_time_out(tid: int, sleep: Sleep) -> bool:
    syscall, arguments = sleep.syscall, sleep.arguments
    if syscall in _EPOLL_WAITS:
        return ctypes.c_int(arguments[3]).value >= 0
    if syscall in _TIMEOUT_POINTER_AT:
        return arguments[_TIMEOUT_POINTER_AT[syscall]] != 0
    if syscall == "io_uring_enter":
        return bool(arguments[3] & _IORING_ENTER_EXT_ARG)
    if syscall in _ON_SOCKETS:
        option = socket.SO_SNDTIMEO if syscall == "connect" else socket.SO_RCVTIMEO
        try:
            is_socket = os.readlink(f"/proc/{tid}/fd/{arguments[0]}").startswith("socket:")
            return is_socket and _socket_may_time_out(tid, arguments[0], option)
        except OSError:
            return True
    return syscall == "ipc"


def _would_end_short(sleep: Sleep) -> bool:
    if sleep.syscall in _RECEIVE_FLAGS_AT:
        return bool(sleep.arguments[_RECEIVE_FLAGS_AT[sleep.syscall]] & socket.MSG_WAITALL)
    if sleep.syscall == "io_uring_enter":
        return sleep.arguments[1] > 0  # it would return the count that it has submitted
    return sleep.syscall in END_SHORT


def _needs_restart_to_keep_time(sleep: Sleep) -> bool:
    """An absolute deadline, or none, survives a plain repeat of the call."""
    syscall, arguments = sleep.syscall, sleep.arguments
    if syscall == "poll":
        return ctypes.c_int(arguments[2]).value >= 0
    if syscall in FUTEXES:
        return arguments[1] & _FUTEX_COMMAND_MASK == _FUTEX_WAIT and arguments[3] != 0
    return syscall == "nanosleep" or (syscall in NANOSLEEPS and not arguments[1] & _TIMER_ABSTIME)


def look_at(tid: int, abi: Abi) -> Look:
    is_stopped = status_of(tid).get("State", "").startswith(("T", "t"))
    sleep = _sleep_of(tid, abi)
    if is_stopped:
        return Look(tid, sleep, Risk.NONE)
    if sleep is None:
        return Look(tid, sleep, Risk.RUNNING)
    if _would_end_short(sleep):
        return Look(tid, sleep, Risk.TRANSFER)
    if _may_time_out(tid, sleep):
        return Look(tid, sleep, Risk.TIMEOUT)
    if _needs_restart_to_keep_time(sleep):
        return Look(tid, sleep, Risk.RESTART)
    return Look(tid, sleep, Risk.NONE)


def wait_for_moment(tids: list[int], abi: Abi, seconds: float) -> Look:
    """A thread that can be stopped right now, or else the last that was looked at.

    A sleep that has only just begun loses nothing by beginning again, so its risk is given as none.
    """
    began = time.monotonic()
    earlier: dict[int, tuple[float, str | None]] = {}  # when, and how often the thread had gone to sleep by then
    while True:
        waited = time.monotonic() - began
        for tid in tids[:_MOST_WATCHED]:
            now = time.monotonic()
            sleep_count = status_of(tid).get("voluntary_ctxt_switches")
            look = look_at(tid, abi)
            if sleep_count is None:  # it has ended
                continue
            then, earlier_count = earlier.get(tid, (now, sleep_count))
            earlier[tid] = now, sleep_count
            is_fresh = sleep_count != earlier_count and time.monotonic() - then < _FRESH_SECONDS
            if look.risk == Risk.NONE or (is_fresh and look.risk in (Risk.RESTART, Risk.TIMEOUT)):
                return look._replace(risk=Risk.NONE)
            if look.risk in (Risk.RUNNING, Risk.RESTART) and waited >= min(_GRACE_SECONDS, seconds):
                return look
        if waited >= seconds:
            return look
        time.sleep(_LOOK_EVERY_SECONDS)
