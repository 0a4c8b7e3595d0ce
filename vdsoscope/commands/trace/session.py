"""Run the native tracer from start to end."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess

from vdsoscope._native import protocol
from vdsoscope.commands.trace.conversation import Conversation
from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.report import make_report
from vdsoscope.commands.trace.request import Foreground, Listener, Request, Start
from vdsoscope.commands.trace.results import Trace
from vdsoscope.commands.trace.rows import calls_in
from vdsoscope.commands.trace.settings import make_settings, observe_served_reads
from vdsoscope.commands.trace.stand_in import let_go_of_descriptors, signals_passed_on
from vdsoscope.commands.trace.targets import Targets
from vdsoscope.engine.link import Link, Orders, disagreement
from vdsoscope.errors import UnavailableError, VdsoscopeError
from vdsoscope.host.cgroups import cpu_stat_files
from vdsoscope.host.helpers import describe_exit, environment_for_helper, helper
from vdsoscope.host.process import start_of, status_of

_A_MOMENT = 1e-9
_STANDARD_STREAMS = 3


def _why_it_ended(status: int) -> UnavailableError:
    if status == protocol.TracerExit.BAD_MESSAGE:
        return disagreement("an answer or an order that it did not expect")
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


def _start_tracer(request: Request, link: int) -> "subprocess.Popen[bytes]":
    """The command inherits its streams from the tracer, which asks for its environment and its folder."""
    given = request.surroundings
    return subprocess.Popen(
        [helper("tracer"), str(link), *(request.command or cpu_stat_files(request.cgroup_folders))],
        close_fds=False,
        env=environment_for_helper(),
        stdin=given.stdin,
        stdout=given.stdout,
        stderr=given.stderr,
        # Giving a umask keeps Popen from posix_spawn, which would leave two of glibc's signals ignored.
        umask=int(status_of("self").get("Umask", "022"), 8),
    )


def _clear_up(request: Request, start_times: dict[int, int | None]) -> None:
    """A tracer that is killed leaves its hook in the processes. Another attach takes it out."""
    pids = tuple(pid for pid, started in start_times.items() if start_of(pid) == started)
    with contextlib.suppress(VdsoscopeError):
        again = Request(
            pids=pids, tree=request.tree, cgroups=request.cgroups, duration=_A_MOMENT, force_hook=request.force_hook
        )
        run(Facts(again), None, Start.now())


def _converse(
    facts: Facts, settings: protocol.Settings, output: int | None, foreground: Foreground | None, listener: Listener
) -> tuple[protocol.DoneMessage | None, int]:
    """The tracer's last message, if it came to that, and its exit status."""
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
            if command := facts.request.command:
                program = os.open(facts.request.surroundings.find(command[0]), os.O_PATH)
                lent.callback(os.close, program)
                settings.program = _lend(program, lent)
            if output is not None:
                settings.output = _lend(output, lent)
            tracer = _start_tracer(facts.request, _lend(theirs.fileno(), lent))
        if foreground:
            stack.enter_context(signals_passed_on(orders))
            let_go_of_descriptors(output)
        try:
            targets = Targets(facts, orders, tracer.pid) if facts.request.attaches else None
            if targets:
                stack.callback(targets.close)
            link = Link(ours, listener.end_signal)
            conversation = Conversation(link, orders, settings, facts, foreground, listener, targets)
            done = conversation.follow()
        except BaseException:
            ours.shutdown(socket.SHUT_RDWR)
            tracer.send_signal(signal.SIGRTMAX)  # detach and end
            raise
        finally:
            tracer.wait()
    if done:
        conversation.deliver_last_interval(done)
    return done, tracer.returncode


def run(
    facts: Facts,
    output: int | None,
    start: Start,
    foreground: Foreground | None = None,
    listener: Listener | None = None,
) -> tuple[Trace, int]:
    """The report, and the errno that stopped the log on descriptor `output`, or 0. `facts` have only the request."""
    request = facts.request
    settings = make_settings(request, start, foreground)
    settings.log_must_wait = bool(listener and listener.begin_log)
    start_times = {pid: start_of(pid) for pid in request.processes()}
    if request.everything and not request.no_vdso:
        facts.unobserved_abis = observe_served_reads(settings)
    # Costs are never measured while the program is being timed.
    if request.interval:
        facts.costs.measure_common()
    done, status = _converse(facts, settings, output, foreground, listener or Listener())
    if done is None:
        if request.attaches and facts.plans and status < 0 and request.duration != _A_MOMENT:
            _clear_up(request, start_times)
        raise _why_it_ended(status)
    shows_rows = not (foreground and (request.log or (request.stacks and "caller" not in request.by)))
    if shows_rows and not request.interval:
        facts.costs.measure(calls_in(facts))
    return make_report(facts, done, start), done.log_error
