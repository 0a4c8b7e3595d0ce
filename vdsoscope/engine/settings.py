"""Pack a session's target and actions into the structs that the tracer asks for."""

import contextlib
import math
import os
from collections.abc import Mapping

from vdsoscope._native import protocol
from vdsoscope._native.protocol import ClockBit, Kind, Mode, NameTable
from vdsoscope.arch.base import syscall_names
from vdsoscope.calls import CLOCKS, FUNCTIONS
from vdsoscope.engine import names
from vdsoscope.engine.actions import Actions, CallFilter, Clock, Family
from vdsoscope.engine.link import byte_array
from vdsoscope.engine.session import Session
from vdsoscope.errors import UnavailableError
from vdsoscope.host.cgroups import has_us_in_it
from vdsoscope.host.helpers import LIVE_ABIS, try_mechanism
from vdsoscope.host.launcher import ignored_signals, original_environment
from vdsoscope.host.machine import is_gvisor
from vdsoscope.host.process import status_of
from vdsoscope.host.vsyscall import vsyscall_mode

# A filter's words for each kind of call. A syscall that stands in for a hidden vDSO has both words.
_KINDS_IN_FILTER = {
    Kind.VDSO: ("vdso",),
    Kind.HIDDEN: ("vdso", "syscall"),
    Kind.VSYSCALL: ("vsyscall",),
    Kind.SYSCALL: ("syscall",),
}


def _rehearse(attaches: bool) -> tuple[int, int]:
    """Try the hook's set-up in a child, under the seccomp filters that the tracer will inherit from this thread.

    Return the number of those filters, and a bit for each ABI in which they allow the set-up. The result is not
    cached, because another thread may have the same number of filters, but different ones.
    """
    status = status_of("thread-self")
    filters = int(status.get("Seccomp_filters", -1))
    if status.get("Seccomp", "0") == "0":
        return filters, (1 << protocol.Abi.COUNT) - 1
    allowed = 0
    for bit, abi in enumerate(LIVE_ABIS):
        with contextlib.suppress(UnavailableError):
            allowed |= (try_mechanism("attach" if attaches else "hook", abi) is None) << bit
    return filters, allowed


def _mode(actions: Actions) -> int:
    wanted = {
        Mode.LOG: actions.log is not None,
        Mode.DURATION: actions.log is not None and actions.log.has_durations,
        Mode.CALLER: actions.finds_callers and not actions.takes_stacks,  # a stack holds its caller
        Mode.STACK: actions.takes_stacks,
        Mode.BY_THREAD: actions.by_thread,
        Mode.BY_PROCESS: actions.by_process,
        Mode.BY_PROGRAM: actions.by_program,
    }
    return sum(bit for bit, is_wanted in wanted.items() if is_wanted)


def _packed_filter(selection: CallFilter) -> protocol.Filter:
    made = protocol.Filter(clock_count=len(selection.clocks))
    clocks_of_bit: dict[int, list[Clock]] = {
        ClockBit.CPU_TIME: [Family.CPU_TIME],
        ClockBit.DEVICE: [Family.DEVICE],
        ClockBit.OTHER: [None],
        # If the hook had no room to note a rare clock, it could be any clock. Such calls pass, so that none is missed.
        ClockBit.NONE: [None, *Family, *(clock for clock in selection.clocks if clock not in CLOCKS)],
    }
    for place, named in enumerate(selection.clocks):
        made.clocks[place] = named
        clocks_of_bit[place] = [named]
    for kind, words in _KINDS_IN_FILTER.items():
        for number, name in enumerate(FUNCTIONS):
            for bit, clocks in clocks_of_bit.items():
                if not any(selection.passes(word, name, clock) for word in words for clock in clocks):
                    made.unwanted[kind * len(FUNCTIONS) + number] |= 1 << bit
    return made


def make_settings(session: Session) -> protocol.Settings:
    """The descriptors are left at -1, to be filled in when the tracer is started."""
    target, actions, log, start = session.target, session.actions, session.actions.log, session.start
    # Catching vsyscalls takes a seccomp filter, which could not be removed at a detach.
    can_filter = not target.attaches and not target.duration
    rehearsed_filters, rehearsed_abis = _rehearse(target.attaches)
    return protocol.Settings(
        start_ns=start.monotonic_ns,
        wall_ns=start.wall_ns,
        duration_ns=math.ceil((target.duration or 0) * 1e9),
        ignored_signals=ignored_signals() if session.is_foreground else 0,
        pid=next(iter(target.processes()), 0) if target.has_one_root else 0,
        output=-1,
        program=-1,
        mode=_mode(actions),
        watched=sum(1 << n for n, name in enumerate(FUNCTIONS) if name in actions.functions),
        rehearsed_abis=rehearsed_abis,
        rehearsed_filters=rehearsed_filters,
        spawner=target.spawner,
        filter=_packed_filter(actions.filter),
        format=protocol.Format[log.format.upper() if log else "TEXT"],
        stamp=protocol.Stamp[log.stamps.upper() if log and log.stamps else "NONE"],
        attaches=target.attaches,
        awaits_joiners=bool(target.cgroups),
        shares_cgroup=any(map(has_us_in_it, target.cgroup_folders)),
        leaves_children=target.leaves_children,
        hides_vdso=actions.hides_vdso,
        watches_syscalls=actions.watches_syscalls,
        wants_unnamed_syscalls=actions.filter.passes("syscall", None),
        watches_vsyscalls=actions.watches_syscalls and can_filter and vsyscall_mode() != "none" and not is_gvisor(),
        forces_hook=target.force_hook,
        is_foreground=session.is_foreground,
        wants_progress=actions.reports_progress,
        wants_history=actions.reports_history,
        # watch() is an attach too, but there the program itself has asked for its exact callers.
        awaits_walks=not target.attaches or target.leaves_children,
        log_must_wait=log is not None and log.must_wait,
    )


def packed_surroundings(session: Session) -> bytes:
    given = session.target.surroundings
    variables = original_environment() if session.is_foreground else given.variables()
    return b"".join(text + b"\0" for text in (os.fsencode(given.cwd or ""), *variables))


def _is_wanted(actions: Actions, kind: str, name: str) -> bool:
    selection = actions.filter
    if name == names.UNKNOWN_OPERATION and actions.keeps_unknown_operations and not selection.passes(kind, None):
        return any(selection.may_pass(kind, each) for each in (name, *names.OPCODES.values()))
    return selection.may_pass(kind, name)


def name_list(actions: Actions) -> bytes:
    tables: dict[NameTable, Mapping[int, str]] = {
        NameTable.FUNCTION: dict(enumerate(FUNCTIONS)),
        NameTable.CLOCK: CLOCKS,
        NameTable.ERRNO: names.ERRORS,
        NameTable.OPCODE: {**names.OPCODES, protocol.UNKNOWN_OPCODE: names.UNKNOWN_OPERATION},
    }
    if actions.watches_syscalls or actions.hides_vdso:
        tables[NameTable.NATIVE_SYSCALL], tables[NameTable.COMPAT_SYSCALL] = map(syscall_names, names.SYSCALL_TABLES)
    kinds = {NameTable.OPCODE: "io_uring", NameTable.NATIVE_SYSCALL: "syscall", NameTable.COMPAT_SYSCALL: "syscall"}
    functions = {function.syscall: n for n, function in enumerate(FUNCTIONS.values())}
    entries = (
        protocol.Name(
            number=number,
            table=table,
            function=functions.get(name, protocol.NO_FUNCTION),
            is_wanted=table in kinds and _is_wanted(actions, kinds[table], name),
            size=len(name),
            text=byte_array(name.encode(), protocol.NAME_ROOM),
        )
        for table, numbered in tables.items()
        for number, name in numbered.items()
        if number < protocol.NAMES_PER_TABLE
    )
    return b"".join(map(bytes, entries))
