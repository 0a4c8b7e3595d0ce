"""trace's handler for the engine. It gathers the facts, and tells the user those that cannot wait for the report."""

import errno
from collections.abc import Callable
from typing import NamedTuple

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Abi, Problem
from vdsoscope.commands.trace import coverage
from vdsoscope.commands.trace.facts import Facts
from vdsoscope.commands.trace.problems import ATTACH_PROBLEMS, CGROUP_GAPS, WordedProblem
from vdsoscope.commands.trace.report import make_report, report_of_interval, report_so_far
from vdsoscope.commands.trace.request import Listener
from vdsoscope.commands.trace.results import Trace
from vdsoscope.commands.trace.rows import calls_in
from vdsoscope.engine import tracer
from vdsoscope.engine.handler import Attached, Handler
from vdsoscope.engine.link import Orders
from vdsoscope.engine.names import FUNCTION_NAMES
from vdsoscope.engine.problems import AttachProblem, CgroupProblem, ProcessProblem, TracerKilled
from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import LIVE_ABIS
from vdsoscope.values import count


def _observe_served_reads(settings: protocol.Settings) -> set[int]:
    """Tell the tracer which reads this machine's vDSO serves, so that it can mark the syscalls that were needless.

    Return the ABIs for which that could not be observed.
    """
    from vdsoscope.host.served import served_reads

    tables = {Abi.NATIVE: settings.natively_served, Abi.COMPAT: settings.compat_served}
    unobserved: set[int] = set(tables)
    for (abi, table), name in zip(tables.items(), LIVE_ABIS, strict=False):
        if (reads := served_reads(name)) is not None:
            unobserved.remove(abi)
            for function, clock in reads:
                table[FUNCTION_NAMES.index(function)] |= 1 << (clock or 0)
    return unobserved


class TraceHandler(Handler):
    def __init__(self, facts: Facts, listener: Listener, begin_log: Callable[[], int] = lambda: 0) -> None:
        """`begin_log` makes the log's file ready, and returns 0 or an errno. It may be called more than once."""
        self._facts, self._listener, self._begin_log = facts, listener, begin_log
        self._has_started = False
        self._tells_next_problem = False
        self.stop_descriptor = listener.stop_descriptor

    def configure(self, settings: protocol.Settings) -> None:
        observation = self._facts.request.observation
        if observation.everything and not observation.no_vdso:
            self._facts.unobserved_abis = _observe_served_reads(settings)

    def on_start(self, orders: Orders, attached: Attached | None) -> None:
        self._has_started = True
        if attached:
            self._announce(attached)
        self._begin_log()
        self._listener.on_start()

    def on_problem(self, problem: ProcessProblem) -> None:
        if problem.kind is AttachProblem.JOINED_LATE and self._facts.has_problem(problem.pid):
            return  # it was not hooked at all, and the earlier problem says why
        in_words = self._facts.add_problem(problem)
        if self._tells_next_problem and isinstance(problem.kind, Problem):
            self._tell(in_words)

    def on_cgroup_problem(self, problem: CgroupProblem) -> None:
        self._facts.cgroup_gaps[CGROUP_GAPS[problem]] = None

    def check_attach(self) -> None:
        coverage.check_attach(self._facts)

    def on_program(self, pid: int, name: str) -> None:
        self._facts.programs[pid] = name

    def on_thread(self, tid: int, name: str) -> None:
        self._facts.threads[tid] = name

    def on_executable(self, number: int, path: str) -> None:
        self._facts.executables[number] = path

    def on_stack(self, number: int, frames: list[int]) -> None:
        self._facts.stacks[number] = frames

    def on_count(self, count: protocol.CountMessage) -> None:
        self._facts.add_count(count)

    def on_progress(self, elapsed_ns: int, calls: int) -> None:
        self._facts.history.add(elapsed_ns, calls)
        if self._listener.on_progress:
            self._listener.on_progress(calls)

    def on_interval(self, times: protocol.IntervalMessage) -> Callable[[], object]:
        part = report_of_interval(self._facts, times)
        return self._listener.on_interval(part, lambda: report_so_far(self._facts, times))

    def open_log(self) -> int:
        """An attach cannot be refused once it watches something, so its log need not wait for the other processes."""
        attach_watches_some = self._facts.request.target.attaches and not coverage.watches_nothing(self._facts)
        return self._begin_log() if self._has_started or attach_watches_some else errno.EAGAIN

    def _announce(self, attached: Attached) -> None:
        target, say = self._facts.request.target, self._listener.say
        what = f"process {target.pids[0]}" if target.has_one_root else count(attached.processes, "process")
        if target.tree and target.has_one_root:
            what += f" and {count(attached.processes - 1, 'descendant')}"
        until = f"detaching in {target.duration:g} s" if target.duration else "Ctrl-C detaches"
        say(f"attached to {what} ({count(attached.threads, 'thread')}); {until}")
        # The first problem is told at once, so that the user does not wait in vain. The report has them all.
        already_running = ATTACH_PROBLEMS[AttachProblem.ALREADY_RUNNING]
        first = next((each for each in self._facts.problems if each.wording != already_running), None)
        if first:
            self._tell(first)
        self._tells_next_problem = first is None
        if attached.descendants_left_out:
            whose = "its" if target.has_one_root else "their"
            descendants = count(attached.descendants_left_out, "existing descendant")
            say(f"not watching {whose} {descendants}; add --tree to watch descendants")

    def _tell(self, problem: WordedProblem) -> None:
        self._tells_next_problem = False
        self._listener.say(f"process {problem.pid}: {problem.wording.reason}")


class Outcome(NamedTuple):
    report: Trace
    log_error: int  # the errno that stopped the log, or 0


def run(facts: Facts, listener: Listener, begin_log: Callable[[], int] = lambda: 0) -> Outcome:
    """Run the session of `facts` on the engine, and make its report."""
    output = facts.request.output
    # Costs are measured before the run or after it, so that measuring never disturbs the program.
    if output.interval:
        facts.costs.measure_common()
    try:
        end = tracer.run(facts.session, TraceHandler(facts, listener, begin_log))
    except TracerKilled as killed:
        raise UnavailableError(
            f"{killed.message}, so there are no counts", f"The traced program keeps running. {killed.remedy}"
        ) from None
    prints_no_costs = facts.session.is_foreground and (output.is_log or output.format == "folded")
    if not output.interval and not prints_no_costs:
        facts.costs.measure(calls_in(facts))
    return Outcome(make_report(facts, end), end.done.log_error)
