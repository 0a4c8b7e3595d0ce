"""Choose the processes of an attach, and give them to the tracer one by one.

A process that is attached to brings its later children by itself. So the search is repeated after each batch, for
those that were born just before, until it finds none.
"""

import contextlib
import functools
import math
import os
import time
from collections.abc import Iterable

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Failure, Order, OrderKind
from vdsoscope.commands.trace.coverage import check_attach, watches_nothing
from vdsoscope.commands.trace.descendants import ExistingDescendants
from vdsoscope.commands.trace.facts import Facts, Trouble, name_in
from vdsoscope.commands.trace.failures import error_for_attach
from vdsoscope.commands.trace.problems import (
    ALREADY_RUNNING,
    HIDDEN,
    JOINED_LATE,
    MAYBE_OUT_OF_SIGHT,
    MOVED_UNSEEN,
    MOVES_NOT_SEEN,
    NEW_BRANCH,
    NOT_HOOKED,
    NOT_REACHED,
    OUT_OF_SIGHT,
    REMADE,
    Wording,
)
from vdsoscope.commands.trace.request import own_process
from vdsoscope.engine.link import Orders
from vdsoscope.errors import UnavailableError, VdsoscopeError
from vdsoscope.host.cgroups import Cgroups, cgroups_of, has_unlisted_members, is_frozen
from vdsoscope.host.process import descendants_of, is_hidden, no_such_process, read_text, status_of

_MOST_SEARCHES = 20  # a process that cannot be attached to may have new children at each
_MOST_ORDERED = 256  # at once, so that they fit in the pipe
_BETWEEN_LOOKS = 0.02  # seconds, at a cgroup
_IDLE_FACTOR = 20  # a cgroup that takes long to read is looked at less often


class Targets:
    def __init__(self, facts: Facts, orders: Orders, tracer: int) -> None:
        self._facts, self._request, self._orders, self._tracer = facts, facts.request, orders, tracer
        self._roots = self._request.processes()
        self._cgroups = Cgroups(self._request.cgroup_folders) if self._request.cgroups else None
        self._seen: set[int] = set()
        self._waiting: list[int] = []
        self._ordered: set[int] = set()
        self._prepared: set[tuple[int, int]] = set()
        self._searches = 0
        self._has_just_found = False
        self._has_seen_a_move = False
        self._first_error: VdsoscopeError | None = None
        leaves_descendants = not (self._request.tree or self._request.is_block)
        self._descendants = ExistingDescendants(self._roots, tracer) if leaves_descendants and self._roots else None
        self.next_look = math.inf
        self.is_settled = False  # all that were there at the start have been tried
        self.processes = self.threads = self.left_out = 0

    def begin(self) -> None:
        for pid in self._request.pids:
            if pid == os.getpid() or not status_of(pid):
                self._leave_out(pid, own_process() if pid == os.getpid() else no_such_process(pid))
        self._seen.update(self._roots)
        self._waiting += self._roots
        self._go_on()

    def before_first_attach(self) -> None:
        if self._descendants and not self.processes:
            self._descendants.look_before_attach()

    def on_attached(self, message: protocol.AttachedMessage) -> None:
        if not self.is_settled:
            self.processes += 1
            self.threads += message.threads
        elif not self._facts.has_trouble(message.pid):
            self._facts.add_trouble(Trouble(_name_of(message.pid), message.pid, JOINED_LATE))
        self._ordered.discard(message.pid)
        self._go_on()

    def on_refused(self, message: protocol.RefusedMessage) -> None:
        pid = message.program.pid
        ended_before_start = message.why.failure == Failure.GONE and not self.is_settled and pid not in self._roots
        if not ended_before_start:
            self._leave_out(pid, error_for_attach(pid, message.why), name_in(message.program))
        self._ordered.discard(pid)
        self._go_on()

    def look_for_joiners(self) -> None:
        start = time.monotonic()
        self._waiting += self._joiners()
        end = time.monotonic()
        self.next_look = end + max(_BETWEEN_LOOKS, _IDLE_FACTOR * (end - start))
        self._go_on()

    def end(self) -> None:
        """Those that the tracer has let go meanwhile look like joiners, so only a move proves one."""
        pending = [*self._ordered, *self._waiting]
        for pid in [] if self.is_settled else pending:
            self._facts.add_trouble(Trouble(_name_of(pid), pid, NOT_REACHED))
        if self._cgroups and (self._cgroups.has_had_a_move() or (pending and self._has_seen_a_move)):
            self._facts.add_gap(MOVED_UNSEEN)
        if self._cgroups and self.is_settled:
            self._note_changes(self._cgroups)

    def _note_changes(self, cgroups: Cgroups) -> None:
        if cgroups.was_remade():
            self._facts.add_gap(REMADE)
        if cgroups.has_new_v1_cgroup:
            self._facts.add_gap(NEW_BRANCH)

    def _note_what_is_unlisted(self, cgroups: Cgroups) -> None:
        """One look will do: in cgroup v1 a later member is the child of an earlier one, or comes by a move."""
        answers = [has_unlisted_members(folder) for folder in self._request.cgroup_folders]
        if True in answers:
            self._facts.add_gap(OUT_OF_SIGHT)
        elif None in answers:
            self._facts.add_gap(MAYBE_OUT_OF_SIGHT)
        cgroups.has_new_v1_cgroup = False  # the trace has not begun

    def close(self) -> None:
        if self._cgroups:
            self._cgroups.close()

    def _joiners(self) -> list[int]:
        assert self._cgroups
        has_had_a_move = self._cgroups.has_had_a_move()
        self._has_seen_a_move |= has_had_a_move
        members = self._members()
        new = self._new_among(members)
        self._seen = members
        # A move can be told just after its process was found, so one of a moment ago may account for it.
        if has_had_a_move and not new and not self._has_just_found:
            self._facts.add_gap(MOVED_UNSEEN)
        if not self._cgroups.sees_moves:
            self._facts.add_gap(MOVES_NOT_SEEN)
        self._note_changes(self._cgroups)
        self._has_just_found = bool(new)
        return new

    def _leave_out(self, pid: int, error: VdsoscopeError, name: str = "") -> None:
        self._first_error = self._first_error or error
        self._facts.add_trouble(Trouble(name or _name_of(pid), pid, Wording(NOT_HOOKED + error.message, error.remedy)))

    def _members(self) -> set[int]:
        members = self._cgroups.members() if self._cgroups else set()
        if 0 in members:
            self._facts.add_gap(OUT_OF_SIGHT)
        return members - {0}

    def _new_among(self, pids: Iterable[int]) -> list[int]:
        """Those that run a program, and are neither ours nor followed already."""
        new = []
        for pid in pids:
            if pid not in self._seen and pid not in (os.getpid(), self._tracer):
                self._seen.add(pid)
                status = status_of(pid)
                has_memory = "VmSize" in status or int(status.get("Threads", 0)) > 1  # the leader may have ended
                if has_memory and int(status["TracerPid"]) != self._tracer:
                    new.append(pid)
                elif not status and is_hidden(pid):
                    self._facts.add_trouble(Trouble(_name_of(pid), pid, HIDDEN))
        return new

    def _search(self) -> list[int]:
        self._searches += 1
        if self._cgroups:
            self._cgroups.has_had_a_move()  # the trace has not begun
        found = sorted(self._members())
        if self._request.tree:
            found += descendants_of([*self._roots, *self._seen], but_for=os.getpid())
        new = self._new_among(found)
        if self._searches <= _MOST_SEARCHES:
            return new
        for pid in new:
            self._facts.add_trouble(Trouble(_name_of(pid), pid, NOT_REACHED))
        return []

    def _without_frozen(self, pids: list[int]) -> list[int]:
        """The set-up needs a process to run, and the tracer would wait for that, with the others in its hands."""
        check = functools.cache(is_frozen)
        frozen = {pid for pid in pids if check(cgroups_of(pid))}
        for pid in sorted(frozen):
            self._leave_out(pid, UnavailableError(f"process {pid} is in a frozen cgroup", "Thaw or unpause it first."))
        return [pid for pid in pids if pid not in frozen]

    def _prepare(self, pid: int) -> None:
        """Workers of one program have the same libraries."""
        with contextlib.suppress(OSError):
            file = os.stat(f"/proc/{pid}/exe")
            if (file.st_dev, file.st_ino) in self._prepared:
                return
            self._prepared.add((file.st_dev, file.st_ino))
        self._facts.callers.prepare(pid)

    def _go_on(self) -> None:
        if self._ordered:
            return
        batch: list[int] = []
        while not batch:
            if not self._waiting and not self.is_settled:
                self._waiting = self._search()
            if not self._waiting:
                break
            batch, self._waiting = self._without_frozen(self._waiting[:_MOST_ORDERED]), self._waiting[_MOST_ORDERED:]
        for pid in batch if self._request.unwinds else ():
            self._prepare(pid)
        for pid in batch:
            self._ordered.add(pid)
            self._orders.give(Order(kind=OrderKind.ATTACH, pid=pid))
        if not batch and not self.is_settled:
            self._settle()

    def _settle(self) -> None:
        facts = self._facts
        if self._first_error and not self.processes and watches_nothing(facts):
            raise self._first_error
        if self.processes or not self._request.cgroups:
            check_attach(facts)
        if self._cgroups:
            self._note_what_is_unlisted(self._cgroups)
        left_out = self._descendants.not_followed() if self._descendants else {}
        self._orders.give(Order(kind=OrderKind.ALL_ATTACHED))
        self.is_settled = True
        if self._request.cgroups:
            self.next_look = time.monotonic()
        for pid, name in left_out.items():
            if pid not in self._seen:
                self.left_out += 1
                facts.add_trouble(Trouble(name, pid, ALREADY_RUNNING))


def _name_of(pid: int) -> str:
    return read_text(f"/proc/{pid}/comm") or "process"
