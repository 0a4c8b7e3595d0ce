"""Run the native tracer, and answer its questions. native/tracer/link.c is the other end."""

import contextlib
import errno
import math
import os
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from vdsoscope.commands.trace.names import FUNCTION_NAMES, name_tables
from vdsoscope.commands.trace.plan import make_plan
from vdsoscope.commands.trace.report import Facts
from vdsoscope.commands.trace.request import LOG_FORMATS, STAMPS, CannotRun, Request
from vdsoscope.commands.trace.results import Trace
from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError
from vdsoscope.host.helpers import LIVE_ABIS, describe_exit, helper, try_mechanism
from vdsoscope.host.process import denial, read_text, status_of
from vdsoscope.host.vsyscall import vsyscall_mode

# In the order of passed_on in native/tracer/main.c.
_PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)
_TERMINAL_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_MODES = {"log": 1, "durations": 2, "caller": 4, "stacks": 8, "thread": 16, "process": 32}  # as in native/hook/arena.h


class Foreground(NamedTuple):
    """For a trace that stands in for its command, as the command line's does."""

    say: Callable[[str], None]
    progress: Callable[[int], None] | None = None


class Start(NamedTuple):
    monotonic_ns: int
    wall_ns: int

    @classmethod
    def now(cls) -> "Start":
        return cls(time.monotonic_ns(), time.time_ns())


def _rehearsed() -> int:
    """A bit for each ABI whose set-up the seccomp filters that we inherited allow."""
    if status_of("self").get("Seccomp", "0") == "0":
        return -1
    allowed = 0
    for bit, abi in enumerate(LIVE_ABIS):
        with contextlib.suppress(UnavailableError):
            allowed |= (try_mechanism("hook", abi) is None) << bit
    return allowed


def _options(request: Request, start: Start, foreground: Foreground | None) -> dict[str, int]:
    wanted = request.wanted()
    timed = request.log == "perfetto" or (request.log and request.durations)
    modes = {"log": request.log, "durations": timed, "stacks": request.stacks, request.by: True}
    can_filter = request.pid is None and not request.duration  # it could not be taken off at a detach
    return {
        "pid": 0 if request.pid is None else request.process(),
        "mode": sum(bit for name, bit in _MODES.items() if modes.get(name)),
        "watched": sum(1 << n for n, name in enumerate(FUNCTION_NAMES) if name in wanted),
        "format": LOG_FORMATS.index(request.log or "text"),
        "stamp": STAMPS.index(request.stamps),
        "duration_ms": math.ceil((request.duration or 0) * 1000),
        "no_vdso": request.no_vdso,
        "all": request.everything,
        "unnamed": not request.only or any("!" in text for text in request.only),
        "vsyscall": request.everything and can_filter and vsyscall_mode() != "none",
        "force": request.force_hook,
        "rehearsed": _rehearsed(),
        "foreground": foreground is not None,
        "live": bool(foreground and foreground.progress),
        "start_ns": start.monotonic_ns,
        "wall_ns": start.wall_ns,
    }


def _original_environment() -> dict[bytes, bytes] | None:
    """Python may have added LC_CTYPE to os.environ."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        pairs = (entry.partition(b"=") for entry in file.read().split(b"\0"))
        return {name: value for name, equals, value in pairs if name and equals}
    return None


def _let_go_of_descriptors(keep: int | None) -> None:
    """Those that we only passed on. A pipe must reach its end when the command closes it."""
    with open(os.devnull, "r+b") as null:
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {2, keep}:
            with contextlib.suppress(OSError):
                if os.get_inheritable(descriptor):
                    os.dup2(null.fileno(), descriptor, inheritable=False)


@contextlib.contextmanager
def _signals_passed_to(tracer: "subprocess.Popen[bytes]", attached: bool) -> Iterator[None]:
    def pass_on(number: int, _: object) -> None:
        tracer.send_signal(signal.SIGRTMIN + _PASSED_ON.index(signal.Signals(number)))

    # A script's background job ignores SIGINT, and must still be able to end an attach with it.
    handled = [number for number in _PASSED_ON if attached or signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, pass_on) for number in handled}
    handlers |= {number: signal.signal(number, signal.SIG_IGN) for number in _TERMINAL_STOPS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _failure(request: Request, what: str, detail: int) -> VdsoscopeError:
    if what == "exec":
        return CannotRun(request.command[0], detail)
    if what == "traced":
        tracer = f"process {detail} ({read_text(f'/proc/{detail}/comm') or 'gone'})"
        return UnavailableError(f"process {request.pid} is already traced, by {tracer}", "Detach that tracer first.")
    if what == "nested":
        return UnavailableError(
            "the command is already traced, as vdsoscope's children are", "Run outside strace -f or gdb."
        )
    if what == "gone" or (what == "ptrace" and int(status_of(request.pid or "self").get("Kthread", 0))):
        return InputError(f"process {request.pid} has ended, or is a kernel thread", "Choose a running user process.")
    if what == "ptrace" and detail in (errno.ENOSYS, errno.EIO, errno.EINVAL):
        return UnavailableError("there is no ptrace here, as under qemu-user", "Run vdsoscope directly on the machine.")
    if what == "ptrace":
        return denial(request.pid)
    return UnavailableError(f"the tracer could not go on: {os.strerror(detail)}", "Check the limits (ulimit -a).")


def _converse(link: socket.socket, facts: Facts, foreground: Foreground | None) -> list[int] | None:
    """The tracer's closing figures, or None if it died."""

    def answer(content: bytes) -> None:
        with contextlib.suppress(OSError):
            link.sendall(struct.pack("=I", len(content)) + content, socket.MSG_NOSIGNAL)

    request = facts.request
    with link.makefile("r") as lines, contextlib.suppress(ConnectionError):
        for line in lines:
            what, *words = line.split() if line.endswith("\n") else [""]
            if what == "count":
                facts.counts.append(list(map(int, words)))
            elif what == "named":
                facts.add_name(*words)
            elif what == "names":
                answer(name_tables(request.wanted(), request.everything or request.no_vdso))
            elif what == "plan":
                facts.plans.append(make_plan(bytes.fromhex(words[0])))
                answer(facts.plans[-1].packed)
            elif what == "rule":
                answer(facts.callers.rule(*map(int, words)))
            elif what == "frame":
                answer(facts.callers.text(int(words[0]), as_json=request.log == "json"))
            elif what == "stack":
                facts.stacks[int(words[0])] = list(map(int, words[1:]))
            elif what == "vsyscall":
                facts.sees_vsyscalls = True
            elif what == "hooked":
                facts.used_plans.add(int(words[0]))
            elif what == "coarse":
                facts.coarse = True
            elif what == "problem":
                problem = facts.add_problem(*words)
                if foreground and request.pid and len(facts.problems) == 1:
                    foreground.say(f"process {problem.pid}: {problem.reason}")
            elif what == "attached" and foreground:
                until = f"detaching in {request.duration:g} s" if request.duration else "Ctrl-C detaches"
                foreground.say(
                    f"attached to process {request.pid} ({words[0]} thread{'s' * (words[0] != '1')}); {until}"
                )
            elif what == "progress" and foreground and foreground.progress:
                foreground.progress(int(words[0]))
            elif what == "failed":
                raise _failure(request, words[0], int(words[1]))
            elif what == "done":
                return list(map(int, words))
    return None


def run(request: Request, output: int | None, start: Start, foreground: Foreground | None = None) -> tuple[Trace, int]:
    """The report, and the errno that stopped the log on descriptor `output`, or 0."""
    options, facts = _options(request, start, foreground), Facts(request)
    if request.pid is not None and (request.stacks or request.by == "caller"):
        facts.callers.prepare(request.pid)
    with contextlib.ExitStack() as stack:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as lent:
            stack.enter_context(ours)
            options |= {"link": theirs.fileno(), "output": -1 if output is None else os.dup(output)}
            theirs.set_inheritable(True)
            if output is not None:
                lent.callback(os.close, options["output"])
                os.set_inheritable(options["output"], True)
            arguments = [helper("tracer"), *(f"{name}={value:d}" for name, value in options.items())]
            environment = _original_environment() if foreground else None
            # Giving a umask keeps Popen from posix_spawn, which would leave two of glibc's signals ignored.
            umask = int(status_of("self").get("Umask", "022"), 8)
            tracer = subprocess.Popen(
                [*arguments, "--", *request.command], close_fds=False, env=environment, umask=umask
            )
        if foreground:
            stack.enter_context(_signals_passed_to(tracer, request.pid is not None))
            _let_go_of_descriptors(output)
        try:
            figures = _converse(ours, facts, foreground)
        except BaseException:
            ours.shutdown(socket.SHUT_RDWR)
            tracer.send_signal(signal.SIGRTMAX)  # detach and end
            raise
        finally:
            tracer.wait()
    if figures is None:
        raise UnavailableError(
            f"the tracer was ended by {describe_exit(tracer.returncode)}, so there are no counts",
            "The traced program goes on. If a sandbox forbids ptrace here, run outside it.",
        )
    wait_status, written, log_error = figures
    return facts.report(wait_status, written), log_error
