"""Whether a core's process crashed in the vDSO, in its last signal or in the one that a handler passed on."""

import itertools
from dataclasses import replace
from typing import NamedTuple

from vdsoscope.arch.base import Insn
from vdsoscope.commands.where.causes import cause_at_vsyscall, cause_in_vdso, is_seccomp
from vdsoscope.commands.where.origins import Origins
from vdsoscope.commands.where.results import Crash
from vdsoscope.commands.where.vsyscalls import VSYSCALL_RANGE
from vdsoscope.errors import InputError
from vdsoscope.image.core_state import (
    CRASH_ABIS,
    DUMPING_SIGNALS,
    SIGBUS,
    SIGFPE,
    SIGILL,
    SIGSEGV,
    SIGSYS,
    CoreState,
    Thread,
)
from vdsoscope.image.flow import Code
from vdsoscope.image.signal_frames import fault_frames, fault_returned_to
from vdsoscope.image.unhooking import Unhooked
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import Address

_MOST_FRAMES = 64
_FAULTS = (SIGSEGV, SIGBUS, SIGILL, SIGFPE)
_UNEXPLAINED = ("elsewhere", "unknown", "sent")


class Finding(NamedTuple):
    crash: Crash
    offset: int | None = None  # of the instruction, if it is the vDSO's


def _instruction(code: Code, address: int, thread: Thread) -> Insn | None:
    """A refused syscall leaves the pc after its instruction."""
    if is_seccomp(thread.signal):
        before = code.at(address - max(code.arch.alignment, 2))
        if before and before.entry:
            return before
    return code.at(address)


def _sent(crash: Crash, thread: Thread) -> Crash:
    sender = f" by process {thread.signal.sender}" if thread.signal.sender else ""
    cause = f"The signal was sent{sender}, for example with kill or abort. The vDSO did not fault."
    return replace(crash, kind="sent", cause=cause)


def _examine(core: CoreState, thread: Thread, vdso: Vdso | None) -> Finding:
    signal, pc = thread.signal, thread.registers["pc"]
    fault = None if signal.address is None or signal.number == SIGSYS else Address(signal.address)
    name = DUMPING_SIGNALS[signal.number]
    crash = Crash(signal.number, name, fault, thread.tid, Address(pc), core.file_at(pc), False, "elsewhere")
    if core.file.abi == "x86_64" and not signal.was_sent:
        if pc in VSYSCALL_RANGE:
            crash = replace(crash, location=f"[vsyscall]+{pc - VSYSCALL_RANGE.start:#x}", kind="unknown")
        if pc in VSYSCALL_RANGE or (signal.address or 0) in VSYSCALL_RANGE:
            return Finding(cause_at_vsyscall(crash, core, thread))
    if not vdso or not vdso.placement or not 0 <= (offset := pc - vdso.placement.address) < len(vdso.data):
        return Finding(crash)
    crash = replace(crash, location=f"[vdso]+{offset:#x}", in_vdso=True, kind="unknown")
    code = Code(vdso.arch, vdso.base, vdso.data[: vdso.loaded])
    if not (insn := _instruction(code, vdso.base + offset, thread)):
        return Finding(crash, offset)
    origins = Origins(vdso, code, core, thread.registers, insn.address)
    caller = origins.caller
    crash = replace(
        crash, calls=origins.exports, caller=None if caller is None else core.file_at(caller) or hex(caller)
    )
    crash = _sent(crash, thread) if signal.was_sent else cause_in_vdso(crash, core, thread, vdso, insn, origins)
    return Finding(crash, insn.address - vdso.base)


def find_crash(core: CoreState, vdso: Vdso | None, hooked: Unhooked | None = None) -> Finding | None:
    """None if the core was taken of a running process."""
    if core.file.abi not in CRASH_ABIS:
        raise InputError(
            f"this core is from {core.file.abi}, and crashes can only be explained for {', '.join(CRASH_ABIS)}",
            "Give the address that gdb shows, with this core as --file.",
        )
    thread = core.signalled_thread()
    if thread.signal.number not in DUMPING_SIGNALS:
        found = _in_any_handler(core, vdso)
    elif thread.signal.was_sent or (thread.signal.code is None and core.is_in_syscall(thread)):
        found = _behind_sent_signal(core, thread, vdso)
    elif not core.is_kernels and thread.signal.number in _FAULTS and core.is_in_syscall(thread):
        found = _dumped_by_handler(core, thread, vdso)
    else:
        found = _own_fault(core, thread, vdso)
    return _beside_hook(found, hooked) if found and hooked else found


def _uncertain(finding: Finding, remark: str) -> Finding:
    return finding._replace(crash=replace(finding.crash, kind="unknown", cause=None, remedy=None, remark=remark))


def _beside_hook(found: Finding, hooked: Unhooked) -> Finding:
    """Our own code is no place in the vDSO, and no caller of it."""
    crash = found.crash
    if crash.pc in hooked.thunks or crash.pc in hooked.hook:
        remark = "The thread was in the code that vdsoscope adds to each vDSO call. Repeat the crash without vdsoscope."
        return _uncertain(Finding(replace(crash, calls=(), caller=None)), remark)
    if (crash.caller or "").startswith("0x") and int(crash.caller or "", 16) in hooked.hook:
        return found._replace(crash=replace(crash, caller=None))
    return found


def _dumped_by_handler(core: CoreState, thread: Thread, vdso: Vdso | None) -> Finding:
    """The core has the fault's signal, but the registers of a handler that waits for the dump to be written."""
    for frame in itertools.islice(fault_frames(core, thread), _MOST_FRAMES):
        if frame.thread.signal == thread.signal:
            return _examine(core, frame.thread, vdso)
    remark = "A crash handler wrote this dump. It has the handler's registers, but not those at the time of the fault."
    return _uncertain(Finding(_examine(core, thread, None).crash), remark)


def _in_any_handler(core: CoreState, vdso: Vdso | None) -> Finding | None:
    """For a core with no fatal signal, which gcore may have taken while a crash handler waited."""
    frames = (frame for thread in core.threads() for frame in fault_frames(core, thread) if frame.signal_is_known)
    doubtful = None
    for frame in itertools.islice(frames, _MOST_FRAMES):
        first = _examine(core, frame.thread, vdso)
        if first.crash.kind in _UNEXPLAINED:  # runtimes take such faults in their stride
            continue
        if frame.live:
            return first._replace(crash=replace(first.crash, remark="The core was taken while a handler ran."))
        doubtful = doubtful or first
    remark = "The process was still running. Its stack holds traces of this signal, which it may have survived."
    return _uncertain(doubtful, remark) if doubtful else None


def _passed_on(first: Finding, last: Finding) -> Finding:
    return first._replace(crash=replace(first.crash, reraised_as=last.crash.signal_name))


def _traces_of(first: Finding) -> str:
    return f"The stack holds traces of a signal at {first.crash.location}, which the process may have survived."


def _own_fault(core: CoreState, thread: Thread, vdso: Vdso | None) -> Finding:
    """The last signal was a fault, but the code that faulted may be the handler of an earlier one."""
    last = _examine(core, thread, vdso)
    if last.crash.kind == "elsewhere":
        for frame in itertools.islice(fault_frames(core, thread), _MOST_FRAMES):
            if (first := _examine(core, frame.thread, vdso)).crash.kind != "elsewhere":
                return last._replace(crash=replace(last.crash, remark=_traces_of(first)))
    return last


def _behind_sent_signal(core: CoreState, thread: Thread, vdso: Vdso | None) -> Finding:
    """A signal that a handler raises while it is blocked arrives only once the thread is back where it faulted."""
    last, signal = _examine(core, thread, vdso), thread.signal
    by_itself = any(other.tid == signal.sender for other in core.threads())
    if by_itself and (fault := fault_returned_to(core, thread)):
        return _passed_on(_examine(core, fault, vdso), last)
    found = _before_handler(core, thread, vdso, last)
    if by_itself and found.crash.kind == "sent" and signal.number in _FAULTS and not core.is_in_syscall(thread):
        return _uncertain(found, "The process sent itself this signal, as a handler does to pass on a fault.")
    return found


def _before_handler(core: CoreState, thread: Thread, vdso: Vdso | None, last: Finding) -> Finding:
    """The fault that a handler passed on, if that is certain. Else `last`."""
    frames = itertools.islice(fault_frames(core, thread), _MOST_FRAMES)
    found = [(frame, _examine(core, frame.thread, vdso)) for frame in frames]
    for frame, first in found:
        # A runtime that takes faults in its stride leaves old frames about, so among several only a cause decides.
        only_one = len(found) == 1 and (frame.signal_is_known or first.crash.signal == last.crash.signal)
        if frame.live and (only_one or first.crash.kind not in _UNEXPLAINED):
            return _passed_on(first, last)
    # Go's handler waits while the other threads print their stacks, and the last of those aborts.
    waiting = (frame for other in core.threads() if other.tid != thread.tid for frame in fault_frames(core, other))
    for frame in itertools.islice((each for each in waiting if each.live and each.signal_is_known), _MOST_FRAMES):
        first = _examine(core, frame.thread, vdso)
        if first.crash.kind not in _UNEXPLAINED:
            return _passed_on(first, last)
    for frame, first in found:
        # Go turns a fault into a panic and leaves the handler. Later frames remember the address, but not the pc.
        if frame.live and not frame.signal_is_known and first.crash.fault_address is not None:
            remark = (
                f"This thread had faulted earlier, accessing address {first.crash.fault_address:#x}, and the "
                "core does not say where. Give the program's crash log too: vdsoscope where CORE LOG."
            )
            return _uncertain(last, remark)
    for _, first in found:
        if first.crash.kind != "elsewhere":
            remark = _traces_of(first)
            if not core.is_kernels:  # it lacks the blocked signals, which would show a handler that still runs
                return _uncertain(last, remark)
            return last._replace(crash=replace(last.crash, remark=remark))
    return last
