"""The child that reads threads' filters. The kernel gives them only to the tracer of a stopped thread.

A stop wakes a thread that sleeps in a syscall, so before it is let go, it is set to go back to sleep.
"""

import contextlib
import ctypes
import dataclasses
import errno
import json
import os
import signal
import sys
import time
from typing import Any, NamedTuple

from vdsoscope.commands.audit.seccomp import bpf, sleeps
from vdsoscope.commands.audit.seccomp.filters import FAMILIES, Abi, is_denied
from vdsoscope.commands.audit.seccomp.sleeps import Look, Risk, Sleep, syscall_name

_PEEKTEXT, _DETACH, _SYSCALL, _GETREGSET, _SETREGSET = 1, 17, 24, 0x4204, 0x4205
_SEIZE, _INTERRUPT, _GET_FILTER = 0x4206, 0x4207, 0x420C
_TRACESYSGOOD, _SYSCALL_STOP, _WAIT_FOR_THREADS = 1, signal.SIGTRAP | 0x80, 0x40000000
_GENERAL_REGISTERS, _ARM_SYSCALL_NUMBER = 1, 0x404
_ERESTARTNOHAND, _ERESTART_RESTARTBLOCK = 514, 516
_SVC = 0xD4000001
_PATIENCE_SECONDS = 2
# Each regset's length, and places in it.
_ARM_REGISTERS, _ARM_NUMBER_AT, _ARM_PC_AT = 34, 8, 32
_X86_64_REGISTERS, _RAX_AT, _ORIG_RAX_AT = 27, 10, 15
_I386_REGISTERS, _EAX_AT, _ORIG_EAX_AT = 17, 6, 11

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.restype = ctypes.c_long
_libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


def _ptrace(request: int, tid: int, address: int = 0, data: Any = None) -> int:
    ctypes.set_errno(0)
    result: int = _libc.ptrace(request, tid, address, data)
    if result == -1 and ctypes.get_errno():
        raise OSError(ctypes.get_errno(), "ptrace")
    return result


def _transfer(request: int, tid: int, kind: int, values: Any) -> bool:
    """Whether the thread's registers fill `values` exactly."""
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    _ptrace(request, tid, kind, vector)
    return bool(vector[1] == ctypes.sizeof(values))


class Stop(NamedTuple):
    signal: int
    is_event: bool

    @property
    def is_ours(self) -> bool:
        return self.is_event and self.signal == signal.SIGTRAP

    @property
    def signal_to_pass(self) -> int:
        return 0 if self.is_event or self.signal == _SYSCALL_STOP else self.signal


def _wait_for_stop(tid: int) -> Stop:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        found, status = os.waitpid(tid, os.WNOHANG | _WAIT_FOR_THREADS)
        if found and os.WIFSTOPPED(status):
            return Stop(os.WSTOPSIG(status), status >> 16 != 0)
        if found:
            raise OSError(errno.ESRCH, "it has ended")
        if not signal.sigtimedwait([signal.SIGCHLD], max(deadline - time.monotonic(), 0)):
            raise OSError(errno.ETIMEDOUT, "it does not stop")


def _programs(tid: int) -> list[bytes]:
    """The oldest first."""
    programs: list[bytes] = []
    room = (ctypes.c_uint64 * bpf.MOST_INSTRUCTIONS)()
    with contextlib.suppress(FileNotFoundError):  # past the last
        while True:
            count = _ptrace(_GET_FILTER, tid, len(programs), room)
            programs.append(ctypes.string_at(room, count * ctypes.sizeof(ctypes.c_uint64)))
    return programs


def _may_restart(programs: list[bytes], abi: Abi) -> bool:
    with contextlib.suppress(bpf.BadProgram):
        stack = bpf.Stack([bpf.parse(program) for program in programs])
        return bool(programs) and not is_denied(stack.outcomes(abi, "restart_syscall"))
    return False


def _mend_x86(tid: int, programs: list[bytes]) -> None:
    """ERESTARTNOHAND makes the kernel repeat the very call, unless a signal's handler runs."""
    wide, narrow = FAMILIES["x86_64"]
    registers: Any = (ctypes.c_int64 * _X86_64_REGISTERS)()
    abi, result_at, number_at = wide, _RAX_AT, _ORIG_RAX_AT
    if not _transfer(_GETREGSET, tid, _GENERAL_REGISTERS, registers):
        registers = (ctypes.c_int32 * _I386_REGISTERS).from_buffer(registers)
        abi, result_at, number_at = narrow, _EAX_AT, _ORIG_EAX_AT
    syscall, error = syscall_name(abi, registers[number_at]), -registers[result_at]
    was_woken = error == errno.EINTR and syscall in (*sleeps.END_IN_EINTR, *sleeps.END_SHORT)
    if was_woken or (syscall and error == _ERESTART_RESTARTBLOCK and not _may_restart(programs, abi)):
        registers[result_at] = -_ERESTARTNOHAND
        _transfer(_SETREGSET, tid, _GENERAL_REGISTERS, registers)


def _repeat_in_place_of_restart(tid: int, abi: Abi, number: int) -> Stop:
    """On aarch64 the number becomes restart_syscall's only after our stop, so it is put back at the entry.

    A detach would wake that call too. So we wake it ourselves, and at its exit ask for a plain repeat.
    """
    registers = (ctypes.c_int64 * _ARM_REGISTERS)()
    _ptrace(_SYSCALL, tid)
    stop = _wait_for_stop(tid)
    if stop.signal != _SYSCALL_STOP:
        return stop
    _transfer(_GETREGSET, tid, _GENERAL_REGISTERS, registers)
    if registers[_ARM_NUMBER_AT] == abi.numbers["restart_syscall"]:
        registers[_ARM_NUMBER_AT] = number
        _transfer(_SETREGSET, tid, _GENERAL_REGISTERS, registers)
        _transfer(_SETREGSET, tid, _ARM_SYSCALL_NUMBER, ctypes.c_int(number))
    _ptrace(_SYSCALL, tid)
    _ptrace(_INTERRUPT, tid)
    stop = _wait_for_stop(tid)
    _transfer(_GETREGSET, tid, _GENERAL_REGISTERS, registers)
    if stop.signal == _SYSCALL_STOP and registers[0] == -_ERESTART_RESTARTBLOCK:
        registers[0] = -_ERESTARTNOHAND
        _transfer(_SETREGSET, tid, _GENERAL_REGISTERS, registers)
    return stop


def _mend_aarch64(tid: int, programs: list[bytes], sleep: Sleep | None, stop: Stop) -> Stop:
    """Here the kernel has prepared any restart before the stop. Returns the stop that the thread is left in."""
    abi = FAMILIES["aarch64"][0]
    registers = (ctypes.c_int64 * _ARM_REGISTERS)()
    if not _transfer(_GETREGSET, tid, _GENERAL_REGISTERS, registers):
        return stop
    number, pc = registers[_ARM_NUMBER_AT], registers[_ARM_PC_AT]
    syscall = syscall_name(abi, number)
    if sleep and (sleep.syscall, sleep.pc, -errno.EINTR) == (syscall, pc, registers[0]):
        if syscall in sleeps.END_IN_EINTR:
            registers[0], registers[_ARM_PC_AT] = sleep.arguments[0], pc - 4
            _transfer(_SETREGSET, tid, _GENERAL_REGISTERS, registers)
        return stop
    if syscall not in (*sleeps.NANOSLEEPS, *sleeps.FUTEXES) or _may_restart(programs, abi):
        return stop
    if _ptrace(_PEEKTEXT, tid, pc) & 0xFFFFFFFF != _SVC:
        return stop
    return _repeat_in_place_of_restart(tid, abi, number)


def _read(look: Look, abi: Abi) -> list[bytes]:
    tid = look.tid
    _ptrace(_SEIZE, tid, 0, _TRACESYSGOOD)
    _ptrace(_INTERRUPT, tid)
    stop = _wait_for_stop(tid)
    programs: list[bytes] = []
    try:
        programs = _programs(tid)
    finally:
        # A stop for job control would have woken the thread without us.
        if abi in FAMILIES["x86_64"] and (stop.is_ours or not stop.is_event):
            _mend_x86(tid, programs)
        elif stop.is_ours:
            stop = _mend_aarch64(tid, programs, look.sleep, stop)
        _ptrace(_DETACH, tid, 0, stop.signal_to_pass)
    return programs


@dataclasses.dataclass
class Answer:
    """The child's output, as JSON."""

    programs: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # in hex, for each thread that was read
    tid: int = 0  # the thread that the other fields are about
    syscall: str = ""  # in which it slept
    error: int = 0
    refused_for: str = ""  # the name of a Risk
    began_again: bool = False  # its timeout did


def _read_threads(tids: list[int], abi: Abi, seconds: float, answer: Answer) -> None:
    """All that cannot notice a stop; if there are none, one at a good moment."""
    found: list[list[bytes]] = []

    def read(look: Look) -> None:
        answer.tid = look.tid
        with contextlib.suppress(ProcessLookupError):
            found.append(_read(look, abi))
            answer.programs[str(look.tid)] = [program.hex() for program in found[-1]]

    for tid in tids:
        if (look := sleeps.look_at(tid, abi)).risk == Risk.NONE:
            read(look)
    if not found:
        look = sleeps.wait_for_moment(tids, abi, seconds)
        answer.syscall = look.sleep.syscall if look.sleep else ""
        if look.risk in (Risk.TIMEOUT, Risk.TRANSFER):
            answer.refused_for = look.risk.name
            return
        read(look)
        answer.began_again = look.risk == Risk.RESTART and bool(found) and not _may_restart(found[0], abi)
    if found and all(_may_restart(list(programs), abi) for programs in set(map(tuple, found))):
        for tid in tids:
            if str(tid) not in answer.programs and (look := sleeps.look_at(tid, abi)).risk == Risk.RESTART:
                read(look)


def main(abi_name: str, seconds: str, *tids: str) -> None:
    # Nothing may end us between a stop and its mending.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it was ignored, a stop would send none
    abi = next(abi for family in FAMILIES.values() for abi in family if abi.name == abi_name)
    answer = Answer()
    try:
        _read_threads(list(map(int, tids)), abi, float(seconds), answer)
    except OSError as error:  # our exit lets go of a thread that has not stopped yet
        answer.error = error.errno or errno.EIO
    json.dump(dataclasses.asdict(answer), sys.stdout)
