"""The helper process of `watch()`. It attaches for each block, and keeps the measured costs and parsed files."""

import contextlib
import os
import sys
from multiprocessing.connection import Connection

from vdsoscope.commands.trace.costs import Costs
from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.handler import run
from vdsoscope.commands.trace.request import Listener, Output, make_request
from vdsoscope.commands.trace.results import Trace
from vdsoscope.commands.trace.watching import Block, NeedsPermission, Refusal
from vdsoscope.engine.session import Session
from vdsoscope.errors import InputError, VdsoscopeError
from vdsoscope.host.process import yama_scope

_YAMA_ADMIN_ONLY = 2  # from this scope on, a process's permission does not help


def _can_open(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb"):
        return True
    return False


def _is_kept_out_by_yama(pid: int) -> bool:
    """Opening either file needs the right to inspect. `mem` also needs the right to attach, which Yama guards."""
    return yama_scope() < _YAMA_ADMIN_ONLY and _can_open(f"/proc/{pid}/auxv") and not _can_open(f"/proc/{pid}/mem")


def _count(block: Block, client: Connection, earlier: Facts | None) -> tuple[Trace, Facts]:
    request = make_request(
        Output(),
        pids=(block.pid,),
        by=block.by,
        only=block.only,
        stacks=block.stacks,
        force_hook=block.force_hook,
        leaves_children=True,
        spawner=block.spawner,
        skip=block.skip,
        native=block.native,
        max_calls=block.max_calls,
        thread=block.thread,
    )
    if _is_kept_out_by_yama(block.pid):
        client.send(NeedsPermission(os.getpid()))
        client.recv()
    facts = Facts(request, Session(request.target, request.actions()), earlier.costs if earlier else Costs())
    if earlier:
        facts.session.reuse_callers(earlier.session)
    listener = Listener(on_start=lambda: client.send(None), stop_descriptor=client.fileno())
    report = run(facts, listener).report
    client.recv()
    return report, facts


def serve() -> None:
    """The first argument is the connection's descriptor."""
    if os.fork():
        os._exit(0)
    client = Connection(int(sys.argv[1]))
    os.set_inheritable(client.fileno(), False)
    facts = None
    with contextlib.suppress(EOFError, ConnectionError):
        client.send(os.getpid())
        try:
            while True:
                report, facts = _count(client.recv(), client, facts)
                client.send(report)
        except VdsoscopeError as error:
            client.send(Refusal(isinstance(error, InputError), error.message, error.remedy))
            client.recv()
