"""The children that make the calls: one for each mechanism and ABI, all on one CPU."""

import contextlib
import ctypes
import functools
import os
import struct
import time
from typing import NamedTuple

from vdsoscope.arch.base import syscall_numbers
from vdsoscope.calls import FUNCTIONS, VSYSCALLS
from vdsoscope.errors import UnavailableError
from vdsoscope.host.caller import Caller, ChildDied, Pointer, Reply
from vdsoscope.host.getrandom import random_query, random_state
from vdsoscope.host.helpers import LIVE_ABIS, NATIVE_ABI
from vdsoscope.host.live import machine_vdso
from vdsoscope.host.machine import cpu_info
from vdsoscope.host.timing.cases import MECHANISMS, Case
from vdsoscope.host.timing.stopwatch import Stopwatch, choose_stopwatch
from vdsoscope.host.vsyscall import vsyscall_mode
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import spell_result

_RANDOM_BYTES = 16
_ARGUMENTS: dict[str, tuple[int, ...]] = {
    "gettimeofday": (Pointer(0), 0), "time": (0,), "getcpu": (Pointer(0), Pointer(4), 0),
    "getrandom": (Pointer(0), _RANDOM_BYTES, 0), "write": (2, Pointer(0), 1),
}  # fmt: skip


class CannotRun(Exception):
    """The text says why."""


def arguments_of(case: Case) -> tuple[int, ...]:
    """But for the state that the vDSO's getrandom takes."""
    return _ARGUMENTS.get(case.function, ()) if case.clock is None else (case.clock, Pointer(0))


def target_of(case: Case, caller: Caller) -> int:
    """What the probe's loop for this case takes as its target."""
    way = MECHANISMS[case.mechanism][0]
    if way == "vdso":
        if not caller.vdso or case.function not in caller.vdso.by_short_name:
            raise CannotRun(f"this vDSO does not export {case.function}")
        return caller.offset(case.function)
    if way in ("syscall", "sysenter", "kernel_vsyscall", "trap"):
        if case.function not in syscall_numbers(caller.arch.syscalls):
            raise CannotRun(f"{case.abi} has no such syscall")
        return caller.number(case.function)
    if way == "vsyscall":
        return 1024 * VSYSCALLS.index(case.function)
    return list(FUNCTIONS).index(case.function) if way == "libc" else case.batch


class Job(NamedTuple):
    case: Case
    caller: Caller
    way: str
    target: int
    arguments: tuple[int, ...]

    def request(self, count: int) -> bytes:
        return self.caller.loop(self.way, self.target, count, *self.arguments)


class Workshop(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        allowed = os.sched_getaffinity(0)
        current = ctypes.CDLL(None).sched_getcpu()  # the scheduler has just found this one free
        self.cpu: int = current if current in allowed else max(allowed)
        self._callers: dict[tuple[str, str], Caller] = {}
        self._images: dict[str, Vdso] = {}

    @functools.cached_property
    def stopwatch(self) -> Stopwatch:
        try:
            return choose_stopwatch(self._caller(Case("function-call", "empty")))
        except ChildDied as death:
            raise CannotRun(f"reading the clock ends in {death}") from None

    def _vdso(self, abi: str) -> Vdso:
        if abi not in self._images:
            self._images[abi] = machine_vdso(abi)
        return self._images[abi]

    def _caller(self, case: Case) -> Caller:
        key = case.mechanism, case.abi
        if key not in self._callers or self._callers[key].child.poll() is not None:
            # sysenter returns through the vDSO.
            vdso = self._vdso(case.abi) if case.mechanism in ("vdso", "sysenter", "kernel-vsyscall") else None
            caller = self.enter_context(Caller(case.abi, vdso, with_libc=case.mechanism == "libc"))
            try:
                os.sched_setaffinity(caller.child.pid, {self.cpu})
            except OSError as error:
                raise CannotRun(f"it cannot be pinned to a CPU: {error.strerror}") from None
            if (setting := MECHANISMS[case.mechanism][1]) and (refusal := caller.set_up(setting)):
                what = {"sud": "Syscall User Dispatch", "filter": "seccomp"}.get(setting, setting)
                raise CannotRun(f"{what} is not available here: {refusal}")
            self._callers[key] = caller
        return self._callers[key]

    def prepare(self, case: Case, may_fail: bool = False) -> Job:
        """A job whose call has been made once, and has given a right result, or with `may_fail`, any."""
        if case.abi not in LIVE_ABIS:
            raise CannotRun(f"it exists only on x86, and this machine is {NATIVE_ABI}")
        if case.mechanism == "vsyscall" and vsyscall_mode() == "none":
            raise CannotRun("the vsyscall page is not mapped (vsyscall=none)")
        way = MECHANISMS[case.mechanism][0]
        try:
            caller = self._caller(case)
            target = target_of(case, caller)
            arguments = arguments_of(case)
            if (way, case.function) == ("vdso", "getrandom"):
                arguments += random_state(caller, random_query(caller))
        except UnavailableError as error:
            raise CannotRun(error.message) from None
        except ChildDied as death:
            raise CannotRun(f"setting it up ended in {death}") from None
        job = Job(case, caller, way, target, arguments)
        self.run(job, 1, checked=not may_fail)
        return job

    def run(self, job: Job, *counts: int, checked: bool = True) -> Reply:
        """The last of some loops, with its result checked."""
        try:
            reply = job.caller.run(*map(job.request, counts))[-1]
        except ChildDied as death:
            on_amd = job.way == "sysenter" and cpu_info().get("vendor_id") == "AuthenticAMD"
            raise CannotRun(
                f"the call dies with {death}{', because AMD CPUs have no sysenter under a 64-bit kernel' * on_amd}"
            ) from None
        if checked and (fault := self._fault(job, reply)):
            raise CannotRun(fault)
        return reply

    def _fault(self, job: Job, reply: Reply) -> str | None:
        name, result = job.case.function, ctypes.c_int(reply.result).value
        if result < 0 and name != "time":
            return f"the call fails here{'' if job.way == 'libc' and result == -1 else f' with {spell_result(result)}'}"
        narrow = job.case.abi == "i386" and not name.endswith("64")
        seconds, fraction = struct.unpack_from("=Ii" if narrow else "=qq", reply.memory)
        right = {
            "gettimeofday": abs(seconds - time.time()) < 60,
            "time": abs(reply.result - time.time()) < 60,
            "getcpu": struct.unpack_from("=I", reply.memory)[0] == self.cpu,
            "getrandom": result == _RANDOM_BYTES,
            "getpid": result > 0,
            "write": result == 1,
        }.get(name, result == 0 and (job.case.clock is None or 0 <= fraction < 10**9))
        return None if right else "the call gave a wrong result"
