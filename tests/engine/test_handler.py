"""A command can be built on the engine alone, with a small handler and nothing from commands/."""

import os
import signal
import subprocess
import sys
from collections import Counter

import pytest

from tests.support import running, subject
from vdsoscope._native import protocol
from vdsoscope.engine.actions import Actions
from vdsoscope.engine.handler import Handler
from vdsoscope.engine.names import FUNCTION_NAMES
from vdsoscope.engine.problems import AttachProblem
from vdsoscope.engine.session import Session
from vdsoscope.engine.target import Target
from vdsoscope.engine.tracer import run

READS_THE_CLOCK = "import time\nfor _ in range(25): time.clock_gettime(time.CLOCK_BOOTTIME)\nraise SystemExit(7)"
STAND_IN = """
import sys
from vdsoscope.engine.foreground import end_as_command
from vdsoscope.engine.handler import Handler
from vdsoscope.engine.session import Session
from vdsoscope.engine.target import Target
from vdsoscope.engine.tracer import run

end = run(Session(Target(tuple(sys.argv[1:])), is_foreground=True), Handler())
print(*sys.modules, file=sys.stderr)
end_as_command(end.exit_status, end.signal)
"""
CLOCK_BOOTTIME = 7


class Counting(Handler):
    def __init__(self):
        self.calls = Counter()
        self.problems = []

    def on_count(self, count):
        self.calls[FUNCTION_NAMES[count.key.function], count.key.clock] += count.calls

    def on_problem(self, problem):
        self.problems.append((problem.kind, problem.pid))


def test_a_handler_gets_the_counts_and_the_end():
    handler = Counting()
    end = run(Session(Target((sys.executable, "-Sc", READS_THE_CLOCK))), handler)
    assert (handler.calls["clock_gettime", CLOCK_BOOTTIME], handler.problems) == (25, [])
    assert (end.exit_status, end.signal) == (7, None)


def test_a_handler_can_change_the_settings():
    class WatchingNothing(Counting):
        def configure(self, settings):
            settings.watched = 0

    handler = WatchingNothing()
    run(Session(Target((sys.executable, "-Sc", READS_THE_CLOCK))), handler)
    assert handler.calls.total() == 0


def test_a_handler_gets_problems_as_enums_and_can_give_orders():
    class Detaching(Counting):
        def on_start(self, orders, attached):
            self.attached = attached
            orders.give(protocol.Order(kind=protocol.OrderKind.PASS_SIGNAL, signal=signal.SIGINT))

    handler = Detaching()
    with running(subject("idle.c")) as child:
        end = run(Session(Target(pids=(child.pid, os.getpid())), Actions(by_process=True)), handler)
    assert (handler.attached.processes, end.done.has_detached) == (1, True)
    assert handler.problems == [(AttachProblem.REFUSED, os.getpid())]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("script", "status"), [("kill -TERM $$", -signal.SIGTERM), ("exit 9", 9)])
def test_a_stand_in_ends_as_its_command_did_and_loads_no_command(script, status):
    done = subprocess.run([sys.executable, "-c", STAND_IN, "sh", "-c", script], capture_output=True, text=True)
    loaded = done.stderr.split()
    assert (done.returncode, "vdsoscope.engine.tracer" in loaded) == (status, True), done.stderr
    assert [name for name in loaded if name.startswith(("vdsoscope.commands", "vdsoscope.engine.callers"))] == []
