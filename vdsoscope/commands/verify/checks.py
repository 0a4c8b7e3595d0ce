"""Call one function under a witness, and hold what it returns against the real syscall."""

import errno
import os
import struct
from typing import NamedTuple

from vdsoscope.calls import AUXILIARY_CLOCKS, FINE_CLOCKS, Function
from vdsoscope.host.caller import Caller, ChildDied, Pointer, Reply
from vdsoscope.host.getrandom import random_query, random_state
from vdsoscope.host.helpers import KILLED_BY_FILTER, is_filtered
from vdsoscope.host.refusals import UNIVERSAL_CLOCKS
from vdsoscope.values import spell_result

ROUNDS = 3
_SECOND = 10**9
_OTHER = Pointer(64)  # where a second output goes


class Observation(NamedTuple):
    replies: list[Reply]  # of the calls that the verdict is about
    correct: bool | None
    remark: str | None = None  # why `correct` is not True
    first: Reply | None = None  # getrandom's call on a fresh state
    fatal_syscall: str | None = None  # a filter killed the call as it entered the kernel


def _status(reply: Reply) -> int:
    """The result of a function that returns an int: the register's upper half means nothing."""
    return (reply.result + 2**31) % 2**32 - 2**31


def _refused(reference: Reply) -> bool:
    return reference.result in (-errno.EPERM, -errno.EACCES, -errno.ENOSYS)


def _unchecked(replies: list[Reply], reference: Reply) -> Observation:
    outcome = spell_result(reference.result) if reference.result < 0 else "it stores nothing"
    return Observation(
        replies, None, f"the result was not checked, because the real syscall is refused here ({outcome})"
    )


def _is_no_reference(reference: Reply, call: Reply, clock: int | None) -> bool:
    """A filter can give any errno, and even 0."""
    if _refused(reference) or (reference.result >= 0 and reference.is_untouched):
        return True
    if clock is None or clock in UNIVERSAL_CLOCKS:
        return reference.result < 0
    if clock in FINE_CLOCKS:  # a kernel may lack it, but then its vDSO should not serve it
        return reference.result < 0 and not call.syscalls and is_filtered()
    return False


def _clock_arguments(clock: int | None) -> tuple[int, int]:
    return (Pointer(0), _OTHER) if clock is None else (clock, Pointer(0))


def _judge(replies: list[Reply], faults: list[str]) -> Observation:
    if any(reply.errno_changed for reply in replies):
        faults.append("it changed errno")
    return Observation(replies, not faults, faults[0] if faults else None)


def _reading(caller: Caller, function: Function, reply: Reply) -> int:
    """In nanoseconds."""
    if function.name == "time":
        return reply.result * _SECOND
    wide = "timespec64" in function.arguments or caller.arch.word == 8
    seconds, fraction = struct.unpack_from("=qq" if wide else "=ii", reply.memory)
    return int(seconds * _SECOND + fraction * (1000 if function.name == "gettimeofday" else 1))


def check_clock(caller: Caller, function: Function, clock: int | None) -> Observation:
    """A reading must lie between two syscall readings; a resolution or an error must equal theirs."""
    arguments = _clock_arguments(clock)
    reference = caller.syscall(function.syscall, *arguments)
    replies = caller.run(reference, *[caller.call(function.name, *arguments), reference] * ROUNDS)
    calls, faults = replies[1::2], []
    if _is_no_reference(replies[0], calls[0], clock):
        return _unchecked(calls, replies[0])
    for before, reply, after in zip(replies[::2], calls, replies[2::2], strict=False):
        if function.name == "time":
            if reply.memory[: caller.arch.word] != reply.result.to_bytes(8, "little", signed=True)[: caller.arch.word]:
                faults.append("it stored one time and returned another")
        elif _status(reply) != before.result:
            text = f"it returns {spell_result(_status(reply))}, but the syscall returns {spell_result(before.result)}"
            if clock is not None and clock in AUXILIARY_CLOCKS and before.result < 0:
                return Observation(calls, None, f"{text}; this does not count as wrong, because the clock is disabled")
            faults.append(text)
        if before.result >= 0 and not faults:
            low, value, high = (_reading(caller, function, each) for each in (before, reply, after))
            if not low <= value <= high and low <= high:  # else the clock was stepped meanwhile
                faults.append(f"its result is {max(low - value, value - high):,} ns away from the syscall's")
            if reply.memory[_OTHER:] != before.memory[_OTHER:]:
                faults.append("its time zone is not the syscall's")
    return _judge(calls, faults)


def check_getcpu(caller: Caller) -> Observation:
    arguments = Pointer(0), Pointer(4), 0
    allowed = os.sched_getaffinity(caller.child.pid)
    calls, faults, doubt = [], [], None
    for cpu in sorted(allowed):
        try:
            os.sched_setaffinity(caller.child.pid, {cpu})
        except OSError as error:
            remark = f"the result was not checked, because a thread cannot be moved to CPU {cpu} ({error.strerror})"
            return Observation(caller.run(caller.call("getcpu", *arguments)), None, remark)
        reference, reply = caller.run(caller.syscall("getcpu", *arguments), caller.call("getcpu", *arguments))
        calls.append(reply)
        got = struct.unpack_from("=II", reply.memory)
        expected = struct.unpack_from("=II", reference.memory)
        if reference.result or reference.is_untouched:
            if reply.syscalls:
                doubt = _unchecked(calls, reference).remark
                break
            expected = cpu, got[1]
        if expected[0] != cpu:
            doubt = "the result was not checked, because this kernel ignores CPU affinity"
        elif _status(reply) or got != expected:
            faults.append(f"on CPU {cpu} of node {expected[1]} it says CPU {got[0]} of node {got[1]}")
    os.sched_setaffinity(caller.child.pid, allowed)
    if doubt and not faults:
        return Observation(calls, None, doubt)
    return _judge(calls, faults)


def check_getrandom(caller: Caller) -> Observation:
    from vdsoscope._native.probe_protocol import UNTOUCHED_BYTE

    query = random_query(caller)
    if query.result:
        return Observation([query], False, f"its parameter query returns {spell_result(query.result)}")
    state, size = random_state(caller, query)
    if -4096 < state < 0:
        return Observation([], None, f"its state cannot be mapped here: {os.strerror(-state)}")
    length = 32
    first, *calls = caller.run(*[caller.call("getrandom", Pointer(0), length, 0, state, size)] * (ROUNDS + 2))
    faults = [f"it returns {spell_result(r.result)} for {length} bytes" for r in calls if r.result != length]
    if faults and all(map(_refused, calls)):
        return _unchecked(calls, calls[0])._replace(first=first)
    untouched = bytes([UNTOUCHED_BYTE])
    if len({reply.memory[:length] for reply in (first, *calls)} - {untouched * length}) <= len(calls):
        faults.append("it gave the same bytes twice, or none")
    if any(reply.memory[length:].strip(untouched) for reply in calls):
        faults.append("it wrote past the buffer")
    if sum(bool(reply.syscalls) for reply in calls) == 1:  # the kernel reseeded meanwhile
        calls = [reply for reply in calls if not reply.syscalls]
    return _judge(calls, faults)._replace(first=first)


def check(caller: Caller, function: Function, clock: int | None) -> Observation:
    if function.name == "getcpu":
        return check_getcpu(caller)
    return check_getrandom(caller) if function.name == "getrandom" else check_clock(caller, function, clock)


def call_alone(caller: Caller, function: Function, clock: int | None) -> Observation:
    """Where a filter kills for the syscall, a call that survives has stayed in user space."""
    try:
        replies = caller.run(*[caller.call(function.name, *_clock_arguments(clock))] * ROUNDS)
    except ChildDied as death:
        if str(death) != KILLED_BY_FILTER:
            raise
        return Observation(
            [], None, "a seccomp filter kills the process for that syscall", fatal_syscall=function.syscall
        )
    return Observation(replies, None, "the result was not checked, because a seccomp filter forbids the real syscall")


def error_of(observation: Observation) -> int | None:
    status = _status(observation.replies[0]) if observation.replies else 0
    return status if -4096 < status < 0 else None
