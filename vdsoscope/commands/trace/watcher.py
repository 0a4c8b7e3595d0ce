"""The process that attaches to another for each of its `watch()` blocks. It keeps what is slow to make again."""

import contextlib
import os
import sys
from multiprocessing.connection import Connection

from vdsoscope.commands.trace.costs import Costs
from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.request import Listener, Request, Start, ignored_frame_options
from vdsoscope.commands.trace.results import Trace
from vdsoscope.commands.trace.session import run
from vdsoscope.commands.trace.watching import Block, NeedsPermission, Refusal
from vdsoscope.errors import InputError, VdsoscopeError
from vdsoscope.host.process import yama_scope

_YAMA_ADMIN_ONLY = 2  # from this scope on, a process's permission does not help


def _can_open(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb"):
        return True
    return False


def _is_kept_out_by_yama(pid: int) -> bool:
    """Both files take the right to inspect the process. `mem` also takes the right to attach, which Yama guards."""
    return yama_scope() < _YAMA_ADMIN_ONLY and _can_open(f"/proc/{pid}/auxv") and not _can_open(f"/proc/{pid}/mem")


def _count(block: Block, client: Connection, earlier: Facts | None) -> tuple[Trace, Facts]:
    request = Request(
        pids=(block.pid,),
        by=block.by,
        only=block.only,
        stacks=block.stacks,
        force_hook=block.force_hook,
        is_block=True,
        spawner=block.spawner,
        skip=block.skip,
        native=block.native,
        keeps_history=block.stacks and "caller" in block.by,
        warnings=tuple(ignored_frame_options(block.by, block.stacks, block.skip, block.native)),
    )
    if _is_kept_out_by_yama(block.pid):
        client.send(NeedsPermission(os.getpid()))
        client.recv()
    facts = Facts(request, costs=earlier.costs if earlier else Costs())
    if earlier:
        facts.inherit_callers(earlier)
    listener = Listener(on_start=lambda: client.send(None), end_signal=client.fileno())
    report, _ = run(facts, None, Start.now(), listener=listener)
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
