"""A request, as the tracer is told it."""

import contextlib
import math
import os
from collections.abc import Mapping

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Abi, ClockBit, Kind, Mode, NameTable
from vdsoscope.arch.base import syscall_names
from vdsoscope.calls import CLOCKS, FUNCTIONS
from vdsoscope.commands.trace.request import Foreground, Request, Start
from vdsoscope.commands.trace.selection import Clock, Family
from vdsoscope.engine import names
from vdsoscope.engine.link import byte_array
from vdsoscope.errors import UnavailableError
from vdsoscope.host.cgroups import has_us_in_it
from vdsoscope.host.helpers import LIVE_ABIS, try_mechanism
from vdsoscope.host.launcher import ignored_signals, original_environment
from vdsoscope.host.machine import is_gvisor
from vdsoscope.host.process import status_of
from vdsoscope.host.vsyscall import vsyscall_mode

# What -e may call each. A syscall in the place of a hidden vDSO is both.
_KINDS_IN_FILTER = {
    Kind.VDSO: ("vdso",),
    Kind.HIDDEN: ("vdso", "syscall"),
    Kind.VSYSCALL: ("vsyscall",),
    Kind.SYSCALL: ("syscall",),
}


def _rehearse(request: Request) -> tuple[int, int]:
    """How many seccomp filters the tracer will inherit from this thread, and a bit for each ABI in which they allow
    the syscalls that it causes. Nothing is kept, as another thread may have as many filters, but different ones."""
    status = status_of("thread-self")
    filters = int(status.get("Seccomp_filters", -1))
    if status.get("Seccomp", "0") == "0":
        return filters, (1 << protocol.Abi.COUNT) - 1
    allowed = 0
    for bit, abi in enumerate(LIVE_ABIS):
        with contextlib.suppress(UnavailableError):
            allowed |= (try_mechanism("attach" if request.attaches else "hook", abi) is None) << bit
    return filters, allowed


def _mode(request: Request) -> int:
    wanted = {
        Mode.LOG: request.log is not None,
        Mode.DURATION: request.log == "perfetto" or (request.log is not None and request.durations),
        Mode.CALLER: "caller" in request.by and not request.stacks,  # a stack holds its caller
        Mode.STACK: request.stacks,
        Mode.BY_THREAD: "thread" in request.by,
        Mode.BY_PROCESS: "process" in request.by,
    }
    mode = sum(bit for bit, is_wanted in wanted.items() if is_wanted)
    return Mode.COMPACT if not mode and not request.attaches else mode


def _filter(request: Request) -> protocol.Filter:
    selection = request.selection
    made = protocol.Filter(clock_count=len(selection.clocks))
    clocks_of_bit: dict[int, list[Clock]] = {
        ClockBit.CPU_TIME: [Family.CPU_TIME],
        ClockBit.DEVICE: [Family.DEVICE],
        ClockBit.OTHER: [None],
        # A rare clock that the hook could not note may be any. Its calls count, or a limit could pass without them.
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


def make_settings(request: Request, start: Start, foreground: Foreground | None) -> protocol.Settings:
    wanted = set(FUNCTIONS) if request.counts_every_function else request.wanted_functions()
    can_filter = not request.attaches and not request.duration  # it could not be taken off at a detach
    rehearsed_filters, rehearsed_abis = _rehearse(request)
    return protocol.Settings(
        start_ns=start.monotonic_ns,
        wall_ns=start.wall_ns,
        duration_ns=math.ceil((request.duration or 0) * 1e9),
        ignored_signals=ignored_signals() if foreground else 0,
        pid=next(iter(request.processes()), 0) if request.has_one_root else 0,
        output=-1,
        program=-1,
        mode=_mode(request),
        watched=sum(1 << n for n, name in enumerate(FUNCTIONS) if name in wanted),
        rehearsed_abis=rehearsed_abis,
        rehearsed_filters=rehearsed_filters,
        spawner=request.spawner,
        filter=_filter(request),
        format=protocol.Format[(request.log or "text").upper()],
        stamp=protocol.Stamp[(request.stamps or "none").upper()],
        attaches=request.attaches,
        awaits_joiners=bool(request.cgroups),
        shares_cgroup=any(map(has_us_in_it, request.cgroup_folders)),
        leaves_children=request.is_block,
        hides_vdso=request.no_vdso,
        watches_syscalls=request.everything,
        wants_unnamed_syscalls=request.selection.passes("syscall", None),
        watches_vsyscalls=request.everything and can_filter and vsyscall_mode() != "none" and not is_gvisor(),
        forces_hook=request.force_hook,
        is_foreground=foreground is not None,
        wants_progress=bool(foreground and foreground.progress),
        wants_history=request.keeps_history,
    )


def observe_served_reads(settings: protocol.Settings) -> set[int]:
    """So that the tracer can mark the syscalls that this machine's vDSO would have served. Returns the ABIs for which
    that could not be seen."""
    from vdsoscope.host.served import served_reads

    tables = {Abi.NATIVE: settings.natively_served, Abi.COMPAT: settings.compat_served}
    unobserved: set[int] = set(tables)
    for (abi, table), name in zip(tables.items(), LIVE_ABIS, strict=False):
        if (reads := served_reads(name)) is not None:
            unobserved.remove(abi)
            for function, clock in reads:
                table[names.FUNCTION_NAMES.index(function)] |= 1 << (clock or 0)
    return unobserved


def packed_surroundings(request: Request, is_foreground: bool) -> bytes:
    given = request.surroundings
    variables = original_environment() if is_foreground else given.variables()
    return b"".join(text + b"\0" for text in (os.fsencode(given.cwd or ""), *variables))


def _is_wanted(request: Request, kind: str, name: str) -> bool:
    """An io_uring operation that could not be read may be one that the filter names, so it counts against a limit."""
    selection = request.selection
    if name == names.UNKNOWN_OPERATION and request.max_calls is not None and not selection.passes(kind, None):
        return any(selection.may_pass(kind, each) for each in (name, *names.OPCODES.values()))
    return selection.may_pass(kind, name)


def name_list(request: Request) -> bytes:
    tables: dict[NameTable, Mapping[int, str]] = {
        NameTable.FUNCTION: dict(enumerate(FUNCTIONS)),
        NameTable.CLOCK: CLOCKS,
        NameTable.ERRNO: names.ERRORS,
        NameTable.OPCODE: {**names.OPCODES, protocol.UNKNOWN_OPCODE: names.UNKNOWN_OPERATION},
    }
    if request.everything or request.no_vdso:
        tables[NameTable.NATIVE_SYSCALL], tables[NameTable.COMPAT_SYSCALL] = map(syscall_names, names.SYSCALL_TABLES)
    kinds = {NameTable.OPCODE: "io_uring", NameTable.NATIVE_SYSCALL: "syscall", NameTable.COMPAT_SYSCALL: "syscall"}
    functions = {function.syscall: n for n, function in enumerate(FUNCTIONS.values())}
    entries = (
        protocol.Name(
            number=number,
            table=table,
            function=functions.get(name, protocol.NO_FUNCTION),
            is_wanted=table in kinds and _is_wanted(request, kinds[table], name),
            size=len(name),
            text=byte_array(name.encode(), protocol.NAME_ROOM),
        )
        for table, numbered in tables.items()
        for number, name in numbered.items()
        if number < protocol.NAMES_PER_TABLE
    )
    return b"".join(map(bytes, entries))
