"""Choose the processes of an attach, and order the tracer to attach to them.

Once a process is attached, the tracer follows its new children by itself. A child that was born just before that would
be missed, so the search is repeated after each batch until it finds no new process.
"""

import functools
import math
import os
import time
from collections.abc import Iterable

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Failure, Order, OrderKind
from vdsoscope.engine.handler import Attached, Handler
from vdsoscope.engine.link import Orders, name_in
from vdsoscope.engine.problems import AttachProblem, CgroupProblem, ProcessProblem, error_for_attach
from vdsoscope.engine.session import Session
from vdsoscope.engine.target import own_process
from vdsoscope.errors import UnavailableError, VdsoscopeError
from vdsoscope.host.cgroups import Cgroups, cgroups_of, has_unlisted_members, is_frozen
from vdsoscope.host.process import descendants_of, is_hidden, no_such_process, read_text, status_of

_MOST_SEARCHES = 20  # a process that refuses the attach may have new children at every search
_LARGEST_BATCH = 256  # so that the orders fit in the pipe
_SECONDS_BETWEEN_SCANS = 0.02
_IDLE_FACTOR = 20  # after a slow scan of the cgroups, wait this many times as long as it took


class _ExistingDescendants:
    """Finds the descendants that an attach without `tree` does not follow, because they were already running.

    It looks before the attach, for those that end at once, and after it, for those that were born just before it.
    """

    def __init__(self, roots: list[int], tracer: int) -> None:
        self._roots, self._tracer = roots, tracer
        self._before: dict[int, str] = {}

    def _look(self) -> dict[int, str]:
        return descendants_of(self._roots, but_for=os.getpid())  # a root may be the shell that runs us

    def _tracer_of(self, pid: int) -> int | None:
        """Return 0 if the process has no tracer or /proc hides it, and None if the process has gone."""
        if tracer := status_of(pid).get("TracerPid"):
            return int(tracer)
        return 0 if is_hidden(pid) else None

    def look_before_attach(self) -> None:
        self._before = self._look()

    def not_followed(self) -> dict[int, str]:
        """Return their names by pid. Call this just after the attach."""
        left = {pid: name for pid, name in self._before.items() if self._tracer_of(pid) != self._tracer}
        later = {pid: name for pid, name in self._look().items() if self._tracer_of(pid) not in (self._tracer, None)}
        return dict(sorted((left | later).items()))


class Attacher:
    def __init__(self, session: Session, handler: Handler, orders: Orders, tracer: int) -> None:
        self._session, self._handler, self._orders, self._tracer = session, handler, orders, tracer
        self._target = target = session.target
        self._roots = target.processes()
        self._cgroups = Cgroups(target.cgroup_folders) if target.cgroups else None
        self._seen: set[int] = set()
        self._waiting: list[int] = []  # found, but not yet ordered
        self._ordered: set[int] = set()  # ordered, but not yet answered
        self._searches = 0
        self._last_scan_found_some = False
        self._has_seen_a_move = False
        self._first_error: VdsoscopeError | None = None
        self._processes = self._threads = self._descendants_left_out = 0
        misses_descendants = self._roots and not (target.tree or target.leaves_children)
        self._descendants = _ExistingDescendants(self._roots, tracer) if misses_descendants else None
        self.next_scan = math.inf  # the monotonic time at which to call `scan_cgroups`
        self.is_settled = False  # every process that was there at the start has been tried

    def begin(self) -> None:
        for pid in self._target.pids:
            if pid == os.getpid() or not status_of(pid):
                self._report_refusal(pid, own_process() if pid == os.getpid() else no_such_process(pid))
        self._seen.update(self._roots)
        self._waiting += self._roots
        self._order_next_batch()

    def before_first_attach(self) -> None:
        if self._descendants and not self._processes:
            self._descendants.look_before_attach()

    def attached(self) -> Attached:
        return Attached(self._processes, self._threads, self._descendants_left_out)

    def on_attached(self, message: protocol.AttachedMessage) -> None:
        if self.is_settled:
            self._report(AttachProblem.JOINED_LATE, message.pid)
        else:
            self._processes += 1
            self._threads += message.threads
        self._ordered.discard(message.pid)
        self._order_next_batch()

    def on_refused(self, message: protocol.RefusedMessage) -> None:
        pid = message.program.pid
        ended_before_start = message.why.failure == Failure.GONE and not self.is_settled and pid not in self._roots
        if not ended_before_start:
            self._report_refusal(pid, error_for_attach(pid, message.why), name_in(message.program))
        self._ordered.discard(pid)
        self._order_next_batch()

    def scan_cgroups(self) -> None:
        """Attach to the processes that have been moved into the cgroups since the last scan."""
        start = time.monotonic()
        self._waiting += self._new_members()
        end = time.monotonic()
        self.next_scan = end + max(_SECONDS_BETWEEN_SCANS, _IDLE_FACTOR * (end - start))
        self._order_next_batch()

    def end(self) -> None:
        pending = [*self._ordered, *self._waiting]
        for pid in [] if self.is_settled else pending:
            self._report(AttachProblem.NOT_REACHED, pid)
        # A process from which the tracer has already detached looks like a new member, so only a move proves one.
        if self._cgroups and (self._cgroups.has_had_a_move() or (pending and self._has_seen_a_move)):
            self._handler.on_cgroup_problem(CgroupProblem.MOVED_UNSEEN)
        if self._cgroups and self.is_settled:
            self._report_changes(self._cgroups)

    def close(self) -> None:
        if self._cgroups:
            self._cgroups.close()

    def _report(self, kind: AttachProblem, pid: int, name: str = "", error: VdsoscopeError | None = None) -> None:
        program = name or read_text(f"/proc/{pid}/comm") or "process"
        self._handler.on_problem(ProcessProblem(kind, pid, program, error=error))

    def _report_refusal(self, pid: int, error: VdsoscopeError, name: str = "") -> None:
        self._first_error = self._first_error or error
        self._report(AttachProblem.REFUSED, pid, name, error)

    def _report_changes(self, cgroups: Cgroups) -> None:
        if cgroups.was_remade():
            self._handler.on_cgroup_problem(CgroupProblem.REMADE)
        if cgroups.has_new_v1_cgroup:
            self._handler.on_cgroup_problem(CgroupProblem.NEW_BRANCH)

    def _report_unlisted_members(self, cgroups: Cgroups) -> None:
        """One check is enough: in cgroup v1, a later member is either the child of an earlier one or is moved in."""
        answers = [has_unlisted_members(folder) for folder in self._target.cgroup_folders]
        if True in answers:
            self._handler.on_cgroup_problem(CgroupProblem.OUT_OF_SIGHT)
        elif None in answers:
            self._handler.on_cgroup_problem(CgroupProblem.MAYBE_OUT_OF_SIGHT)
        cgroups.has_new_v1_cgroup = False  # a cgroup that was made before the run began hides nothing

    def _new_members(self) -> list[int]:
        assert self._cgroups
        has_had_a_move = self._cgroups.has_had_a_move()
        self._has_seen_a_move |= has_had_a_move
        members = self._members()
        new = self._new_among(members)
        self._seen = members
        # inotify can report a move just after a scan has found its process, so the last scan may account for it.
        if has_had_a_move and not new and not self._last_scan_found_some:
            self._handler.on_cgroup_problem(CgroupProblem.MOVED_UNSEEN)
        if not self._cgroups.sees_moves:
            self._handler.on_cgroup_problem(CgroupProblem.MOVES_NOT_SEEN)
        self._report_changes(self._cgroups)
        self._last_scan_found_some = bool(new)
        return new

    def _members(self) -> set[int]:
        members = self._cgroups.members() if self._cgroups else set()
        if 0 in members:  # the kernel's pid for a member of another pid namespace
            self._handler.on_cgroup_problem(CgroupProblem.OUT_OF_SIGHT)
        return members - {0}

    def _new_among(self, pids: Iterable[int]) -> list[int]:
        """Return the processes that run a program, and are neither vdsoscope's own nor already followed."""
        new = []
        for pid in pids:
            if pid not in self._seen and pid not in (os.getpid(), self._tracer):
                self._seen.add(pid)
                status = status_of(pid)
                has_memory = "VmSize" in status or int(status.get("Threads", 0)) > 1  # the leader may have ended
                if has_memory and int(status["TracerPid"]) != self._tracer:
                    new.append(pid)
                elif not status and is_hidden(pid):
                    self._report(AttachProblem.HIDDEN, pid)
        return new

    def _search(self) -> list[int]:
        self._searches += 1
        if self._cgroups:
            self._cgroups.has_had_a_move()  # forget the moves from before the run began
        found = sorted(self._members())
        if self._target.tree:
            found += descendants_of([*self._roots, *self._seen], but_for=os.getpid())
        new = self._new_among(found)
        if self._searches <= _MOST_SEARCHES:
            return new
        for pid in new:
            self._report(AttachProblem.NOT_REACHED, pid)
        return []

    def _without_frozen(self, pids: list[int]) -> list[int]:
        """A process must run during the set-up. The tracer would wait for a frozen one, and hold up the others."""
        check = functools.cache(is_frozen)
        frozen = {pid for pid in pids if check(cgroups_of(pid))}
        for pid in sorted(frozen):
            error = UnavailableError(f"process {pid} is in a frozen cgroup", "Thaw or unpause it first.")
            self._report_refusal(pid, error)
        return [pid for pid in pids if pid not in frozen]

    def _describe(self, pid: int) -> Order:
        actions = self._session.actions
        description = self._session.callers.prepare(pid, names_early=bool(actions.log or actions.interval))
        return Order(kind=OrderKind.DESCRIBE, pid=pid, description=description)

    def _order_next_batch(self) -> None:
        if self._ordered:
            return
        batch: list[int] = []
        while not batch:
            if not self._waiting and not self.is_settled:
                self._waiting = self._search()
            if not self._waiting:
                break
            batch, self._waiting = self._without_frozen(self._waiting[:_LARGEST_BATCH]), self._waiting[_LARGEST_BATCH:]
        # All are prepared first, so that we are free to answer the hook once any of them is attached.
        descriptions = {pid: self._describe(pid) for pid in batch if self._session.actions.unwinds}
        for pid in batch:
            self._ordered.add(pid)
            if pid in descriptions:
                self._orders.give(descriptions[pid])
            self._orders.give(Order(kind=OrderKind.ATTACH, pid=pid))
        if not batch and not self.is_settled:
            self._settle()

    def _settle(self) -> None:
        if self._first_error and not self._processes and not self._session.used_plans:
            raise self._first_error
        if self._processes or not self._cgroups:  # an empty cgroup may get members later
            self._handler.check_attach()
        if self._cgroups:
            self._report_unlisted_members(self._cgroups)
        left_out = self._descendants.not_followed() if self._descendants else {}
        self._orders.give(Order(kind=OrderKind.ALL_ATTACHED))
        self.is_settled = True
        if self._cgroups:
            self.next_scan = time.monotonic()
        for pid, name in left_out.items():
            if pid not in self._seen:
                self._descendants_left_out += 1
                self._report(AttachProblem.ALREADY_RUNNING, pid, name)
