"""Run the native tracer from start to end. `run` is the engine's entry point."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess

from vdsoscope._native import protocol
from vdsoscope.engine.attaching import Attacher
from vdsoscope.engine.conversation import Conversation
from vdsoscope.engine.foreground import let_go_of_descriptors, signals_passed_on
from vdsoscope.engine.handler import End, Handler
from vdsoscope.engine.link import Link, Orders
from vdsoscope.engine.problems import error_for_exit
from vdsoscope.engine.session import Session
from vdsoscope.engine.settings import make_settings
from vdsoscope.engine.target import Target
from vdsoscope.errors import VdsoscopeError
from vdsoscope.host.cgroups import cpu_stat_files
from vdsoscope.host.helpers import environment_for_helper, helper
from vdsoscope.host.process import start_of, status_of

_SHORTEST_DURATION = 1e-9
_STANDARD_STREAMS = 3


def _lend(descriptor: int, lent: contextlib.ExitStack) -> int:
    """Make a copy of the descriptor for the tracer to inherit, with a number above the standard streams."""
    copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD, _STANDARD_STREAMS)
    lent.callback(os.close, copy)
    return copy


def _start_tracer(session: Session, settings: protocol.Settings, link: int, orders: int) -> "subprocess.Popen[bytes]":
    """The command will inherit its streams from the tracer. The tracer asks later for its environment and folder."""
    target, log = session.target, session.actions.log
    given = target.surroundings
    with contextlib.ExitStack() as lent:
        settings.orders = _lend(orders, lent)
        if target.command:
            program = os.open(given.find(target.command[0]), os.O_PATH)
            lent.callback(os.close, program)
            settings.program = _lend(program, lent)
        if log:
            settings.output = _lend(log.descriptor, lent)
        return subprocess.Popen(
            [helper("tracer"), str(_lend(link, lent)), *(target.command or cpu_stat_files(target.cgroup_folders))],
            close_fds=False,
            env=environment_for_helper(),
            stdin=given.stdin,
            stdout=given.stdout,
            stderr=given.stderr,
            # Giving a umask keeps Popen from posix_spawn, which would leave two of glibc's signals ignored.
            umask=int(status_of("self").get("Umask", "022"), 8),
        )


def _converse(session: Session, handler: Handler) -> tuple[protocol.DoneMessage | None, int]:
    """Return the tracer's last message, or None if it died, and its exit status."""
    settings = make_settings(session)
    handler.configure(settings)
    with contextlib.ExitStack() as stack:
        ours, theirs = socket.socketpair()
        stack.enter_context(ours)
        # We keep the reading end too, so that no order can bring a SIGPIPE.
        order_pipe = os.pipe()
        for end in order_pipe:
            stack.callback(os.close, end)
        orders = Orders(order_pipe[1])
        stack.callback(orders.end)
        with theirs:
            tracer = _start_tracer(session, settings, theirs.fileno(), order_pipe[0])
        if session.is_foreground:
            stack.enter_context(signals_passed_on(orders.pass_signal))
            let_go_of_descriptors(keep=session.actions.log.descriptor if session.actions.log else None)
        try:
            attacher = Attacher(session, handler, orders, tracer.pid) if session.target.attaches else None
            if attacher:
                stack.callback(attacher.close)
            conversation = Conversation(
                Link(ours, handler.stop_descriptor), orders, settings, session, handler, attacher
            )
            done = conversation.follow()
        except BaseException:
            ours.shutdown(socket.SHUT_RDWR)
            tracer.send_signal(signal.SIGRTMAX)  # tells it to detach and end
            raise
        finally:
            tracer.wait()
    if done:
        conversation.deliver_last_interval(done)
    return done, tracer.returncode


def _remove_hooks(target: Target, start_times: dict[int, int | None]) -> None:
    """A killed tracer leaves its hook in the processes. A second, brief attach takes it out."""
    pids = tuple(pid for pid, started in start_times.items() if start_of(pid) == started)
    if not pids and not target.cgroups:
        return
    with contextlib.suppress(VdsoscopeError):
        again = Target(
            pids=pids,
            tree=target.tree,
            cgroups=target.cgroups,
            duration=_SHORTEST_DURATION,
            force_hook=target.force_hook,
        )
        _converse(Session(again), Handler())


def run(session: Session, handler: Handler) -> End:
    """Run the session's command or attach to its processes, and report to the handler until the end.

    This module imports the protocol, which is built with the tracer. So call `helper("tracer")` before importing it:
    on a machine without the tracer, that raises an error which says so.
    """
    start_times = {pid: start_of(pid) for pid in session.target.processes()}
    done, status = _converse(session, handler)
    if done:
        return End(done)
    if session.target.attaches and session.plans and status < 0:
        _remove_hooks(session.target, start_times)
    raise error_for_exit(status)
