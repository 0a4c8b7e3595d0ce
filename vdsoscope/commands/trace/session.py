"""Run the native tracer from start to end, and stand in for its command meanwhile."""

import contextlib
import fcntl
import math
import os
import signal
import socket
import subprocess

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Abi, Mode
from vdsoscope.commands.trace.conversation import Conversation
from vdsoscope.commands.trace.descendants import ExistingDescendants
from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.link import Link, Orders, disagreement
from vdsoscope.commands.trace.names import FUNCTION_NAMES
from vdsoscope.commands.trace.report import make_report
from vdsoscope.commands.trace.request import Foreground, Request, Start
from vdsoscope.commands.trace.results import Trace
from vdsoscope.commands.trace.stand_in import let_go_of_descriptors, signals_passed_on
from vdsoscope.errors import UnavailableError, VdsoscopeError
from vdsoscope.host.helpers import LIVE_ABIS, describe_exit, helper, try_mechanism
from vdsoscope.host.launcher import ignored_signals, original_environment
from vdsoscope.host.machine import is_gvisor
from vdsoscope.host.process import read_text, status_of
from vdsoscope.host.vsyscall import vsyscall_mode

_A_MOMENT = 1e-9
_STANDARD_STREAMS = 3
_START_TIME_FIELD = 19  # in /proc/PID/stat, counted from after the name


def _rehearsed() -> int:
    """A bit for each ABI whose set-up the seccomp filters that we inherited allow."""
    if status_of("self").get("Seccomp", "0") == "0":
        return (1 << protocol.Abi.COUNT) - 1
    allowed = 0
    for bit, abi in enumerate(LIVE_ABIS):
        with contextlib.suppress(UnavailableError):
            allowed |= (try_mechanism("hook", abi) is None) << bit
    return allowed


def _mode(request: Request) -> int:
    wanted = {
        Mode.LOG: request.log is not None,
        Mode.DURATION: request.log == "perfetto" or (request.log is not None and request.durations),
        Mode.CALLER: request.by == "caller",
        Mode.STACK: request.stacks,
        Mode.BY_THREAD: request.by == "thread",
        Mode.BY_PROCESS: request.by == "process",
    }
    mode = sum(bit for bit, is_wanted in wanted.items() if is_wanted)
    return Mode.COMPACT if not mode and request.pid is None else mode


def _settings(request: Request, start: Start, foreground: Foreground | None) -> protocol.Settings:
    wanted = request.wanted()
    can_filter = request.pid is None and not request.duration  # it could not be taken off at a detach
    return protocol.Settings(
        start_ns=start.monotonic_ns,
        wall_ns=start.wall_ns,
        duration_ns=math.ceil((request.duration or 0) * 1e9),
        ignored_signals=ignored_signals() if foreground else 0,
        pid=0 if request.pid is None else request.process(),
        output=-1,
        mode=_mode(request),
        watched=sum(1 << n for n, name in enumerate(FUNCTION_NAMES) if name in wanted),
        rehearsed_abis=_rehearsed(),
        format=protocol.Format[(request.log or "text").upper()],
        stamp=protocol.Stamp[(request.stamps or "none").upper()],
        hides_vdso=request.no_vdso,
        watches_syscalls=request.everything,
        wants_unnamed_syscalls=not request.only or any("!" in text for text in request.only),
        watches_vsyscalls=request.everything and can_filter and vsyscall_mode() != "none" and not is_gvisor(),
        forces_hook=request.force_hook,
        is_foreground=foreground is not None,
        wants_progress=bool(foreground and foreground.progress),
    )


def _observe_served_reads(settings: protocol.Settings, facts: Facts) -> None:
    """So that the tracer can mark the syscalls that this machine's vDSO would have served."""
    from vdsoscope.host.served import served_reads

    tables = {Abi.NATIVE: settings.natively_served, Abi.COMPAT: settings.compat_served}
    facts.unobserved_abis = set(tables)
    for (abi, table), name in zip(tables.items(), LIVE_ABIS, strict=False):
        if (reads := served_reads(name)) is not None:
            facts.unobserved_abis.remove(abi)
            for function, clock in reads:
                table[FUNCTION_NAMES.index(function)] |= 1 << (clock or 0)


def _why_it_ended(status: int) -> UnavailableError:
    if status == protocol.TracerExit.BAD_MESSAGE:
        return disagreement("an answer that it did not expect")
    if status == protocol.TracerExit.NO_MEMORY:
        return UnavailableError("the tracer could not go on: Cannot allocate memory", "Check the limits (ulimit -a).")
    return UnavailableError(
        f"the tracer was ended by {describe_exit(status)}, so there are no counts",
        "The traced program goes on. If a sandbox forbids ptrace here, run outside it.",
    )


def _lend(descriptor: int, lent: contextlib.ExitStack) -> int:
    """A copy for the tracer to inherit, clear of the standard streams."""
    copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD, _STANDARD_STREAMS)
    lent.callback(os.close, copy)
    return copy


def _start_tracer(request: Request, link: socket.socket, is_foreground: bool) -> "subprocess.Popen[bytes]":
    link.set_inheritable(True)
    environment = original_environment() if is_foreground else None
    # Giving a umask keeps Popen from posix_spawn, which would leave two of glibc's signals ignored.
    umask = int(status_of("self").get("Umask", "022"), 8)
    arguments = [helper("tracer"), str(link.fileno()), *request.command]
    return subprocess.Popen(arguments, close_fds=False, env=environment, umask=umask)


def _start_time(pid: int) -> list[str]:
    """With the pid, it names a process for certain. Empty if there is none."""
    return (read_text(f"/proc/{pid}/stat") or "").rpartition(")")[2].split()[_START_TIME_FIELD:][:1]


def _clear_up(request: Request, started: list[str]) -> None:
    """A tracer that is killed leaves its hook in the process. Another attach takes it out."""
    with contextlib.suppress(VdsoscopeError):
        if _start_time(request.process()) == started:
            run(Request(pid=request.pid, duration=_A_MOMENT, force_hook=request.force_hook), None, Start.now())


def run(request: Request, output: int | None, start: Start, foreground: Foreground | None = None) -> tuple[Trace, int]:
    """The report, and the errno that stopped the log on descriptor `output`, or 0."""
    settings, facts = _settings(request, start, foreground), Facts(request)
    started = _start_time(settings.pid)
    if request.everything and not request.no_vdso:
        _observe_served_reads(settings, facts)
    if request.pid is not None and (request.stacks or request.by == "caller"):
        facts.callers.prepare(request.pid)
    with contextlib.ExitStack() as stack:
        ours, theirs = socket.socketpair()
        stack.enter_context(ours)
        # We keep the reading end too, so that no order can bring a SIGPIPE.
        order_pipe = os.pipe()
        for end in order_pipe:
            stack.callback(os.close, end)
        orders = Orders(order_pipe[1])
        with theirs, contextlib.ExitStack() as lent:
            settings.orders = _lend(order_pipe[0], lent)
            if output is not None:
                settings.output = _lend(output, lent)
            tracer = _start_tracer(request, theirs, foreground is not None)
        if foreground:
            stack.enter_context(signals_passed_on(orders))
            let_go_of_descriptors(output)
        descendants = None if request.pid is None else ExistingDescendants(settings.pid, tracer.pid)
        try:
            done = Conversation(Link(ours), settings, facts, foreground, descendants).follow()
        except BaseException:
            ours.shutdown(socket.SHUT_RDWR)
            tracer.send_signal(signal.SIGRTMAX)  # detach and end
            raise
        finally:
            tracer.wait()
    if done is None:
        if request.pid is not None and facts.plans and tracer.returncode < 0 and request.duration != _A_MOMENT:
            _clear_up(request, started)
        raise _why_it_ended(tracer.returncode)
    return make_report(facts, done), done.log_error
