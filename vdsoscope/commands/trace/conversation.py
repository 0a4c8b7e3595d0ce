"""Answer the tracer's questions, and note its news."""

import ctypes
import errno
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import assert_never

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Failure, Message, NameTable
from vdsoscope.arch.base import syscall_names
from vdsoscope.calls import CLOCKS, FUNCTIONS
from vdsoscope.commands.trace import names
from vdsoscope.commands.trace.coverage import check_attach
from vdsoscope.commands.trace.descendants import ExistingDescendants
from vdsoscope.commands.trace.facts import Facts, Trouble
from vdsoscope.commands.trace.link import Link, byte_array, disagreement, unpack
from vdsoscope.commands.trace.plan import make_plan
from vdsoscope.commands.trace.problems import ALREADY_RUNNING
from vdsoscope.commands.trace.request import CannotRun, Foreground, Request
from vdsoscope.errors import InputError, UnavailableError, VdsoscopeError
from vdsoscope.host.process import denial, read_text, status_of


def _name_list(request: Request) -> bytes:
    tables: dict[NameTable, Mapping[int, str]] = {
        NameTable.FUNCTION: dict(enumerate(FUNCTIONS)),
        NameTable.CLOCK: CLOCKS,
        NameTable.ERRNO: names.ERRORS,
        NameTable.OPCODE: {**names.OPCODES, protocol.UNKNOWN_OPCODE: names.UNKNOWN_OPERATION},
    }
    if request.everything or request.no_vdso:
        tables[NameTable.NATIVE_SYSCALL], tables[NameTable.COMPAT_SYSCALL] = map(syscall_names, names.SYSCALL_TABLES)
    wanted = request.wanted()
    functions = {function.syscall: n for n, function in enumerate(FUNCTIONS.values())}
    entries = (
        protocol.Name(
            number=number,
            table=table,
            function=functions.get(name, protocol.NO_FUNCTION),
            is_wanted=name in wanted,
            size=len(name),
            text=byte_array(name.encode(), protocol.NAME_ROOM),
        )
        for table, numbered in tables.items()
        for number, name in numbered.items()
        if number < protocol.NAMES_PER_TABLE
    )
    return b"".join(map(bytes, entries))


def _error_for(request: Request, failed: protocol.FailedMessage) -> VdsoscopeError:
    failure = Failure(failed.failure)
    if failure is Failure.EXEC:
        return CannotRun(request.command[0], failed.error)
    if failure is Failure.ALREADY_TRACED:
        tracer = f"process {failed.other_tracer} ({read_text(f'/proc/{failed.other_tracer}/comm') or 'gone'})"
        return UnavailableError(f"process {request.pid} is already traced, by {tracer}", "Detach that tracer first.")
    if failure is Failure.CHILD_ALREADY_TRACED:
        return UnavailableError(
            "the command is already traced, as vdsoscope's children are", "Run outside strace -f, gdb or another trace."
        )
    if failure is Failure.RESOURCES:
        cause = os.strerror(failed.error)
        return UnavailableError(f"the tracer could not go on: {cause}", "Check the limits (ulimit -a).")
    if failure is Failure.GONE or int(status_of(request.pid or "self").get("Kthread", 0)):
        return InputError(f"process {request.pid} has ended, or is a kernel thread", "Choose a running user process.")
    if failed.error in (errno.ENOSYS, errno.EIO, errno.EINVAL):
        return UnavailableError("there is no ptrace here, as under qemu-user", "Run vdsoscope directly on the machine.")
    return denial(request.pid)


@dataclass
class Conversation:
    link: Link
    settings: protocol.Settings
    facts: Facts
    foreground: Foreground | None
    descendants: ExistingDescendants | None = None  # of a process that we attach to
    _tells_next_problem: bool = False

    def follow(self) -> protocol.DoneMessage | None:
        """The tracer's last message, or None if it died."""
        for message, body in self.link.messages():
            if message is Message.DONE:
                return unpack(protocol.DoneMessage, body)
            facts = self.facts
            match message:
                case Message.SETTINGS:
                    self.link.answer(message, bytes(self.settings))
                case Message.NAMES:
                    self.link.answer(message, _name_list(facts.request))
                case Message.PLAN:
                    self.link.answer(message, self._plan_for(body))
                case Message.STEP:
                    question = unpack(protocol.StepMessage, body)
                    self.link.answer(message, bytes(facts.callers.step(question.tid, question.return_address)))
                case Message.FRAME_TEXT:
                    frame = unpack(protocol.FrameTextMessage, body).frame
                    self.link.answer(message, facts.callers.text(frame, as_json=facts.request.log == "json"))
                case Message.ATTACHED:
                    self._on_attached(unpack(protocol.AttachedMessage, body).threads)
                case Message.HOOKED:
                    facts.used_plans.add(unpack(protocol.HookedMessage, body).plan)
                case Message.PROBLEM:
                    self._on_problem(unpack(protocol.ProblemMessage, body))
                case Message.PROGRESS:
                    self._on_progress(unpack(protocol.ProgressMessage, body).calls)
                case Message.PROGRAM:
                    facts.add_program(unpack(protocol.ProgramMessage, body))
                case Message.STACK:
                    self._on_stack(body)
                case Message.COUNT:
                    facts.counts.append(unpack(protocol.CountMessage, body))
                case Message.FAILED:
                    raise _error_for(facts.request, unpack(protocol.FailedMessage, body))
                case _:
                    assert_never(message)
        return None

    def _on_stack(self, body: bytes) -> None:
        size = ctypes.sizeof(protocol.StackMessage)
        number, frames = unpack(protocol.StackMessage, body[:size]).stack, body[size:]
        if len(frames) % ctypes.sizeof(ctypes.c_uint32):
            raise disagreement(f"{len(frames)} bytes are no list of frames")
        self.facts.stacks[number] = memoryview(frames).cast("I").tolist()

    def _plan_for(self, image: bytes) -> bytes:
        self.facts.images.append(image)
        self.facts.plans.append(make_plan(image))
        # The first plan is the last thing that the tracer waits for before it attaches.
        if self.descendants and len(self.facts.plans) == 1:
            self.descendants.look_before_attach()
        return self.facts.plans[-1].packed

    def _say(self, text: str) -> None:
        if self.foreground:
            self.foreground.say(text)

    def _on_attached(self, threads: int) -> None:
        facts, request = self.facts, self.facts.request
        check_attach(facts)
        left_out = self.descendants.not_followed() if self.descendants else {}
        until = f"detaching in {request.duration:g} s" if request.duration else "Ctrl-C detaches"
        self._say(f"attached to process {request.pid} ({threads} thread{'s' * (threads != 1)}); {until}")
        # Only the first is told at once, so that nobody waits in vain. The report has them all.
        if facts.troubles:
            self._tell_problem(next(iter(facts.troubles)))
        else:
            self._tells_next_problem = True
        if left_out:
            self._say(f"not watching its {len(left_out):,} existing descendant{'s' * (len(left_out) != 1)}")
        for pid, name in left_out.items():
            facts.troubles[Trouble(name, pid, ALREADY_RUNNING)] = None

    def _tell_problem(self, trouble: Trouble) -> None:
        self._tells_next_problem = False
        self._say(f"process {trouble.pid}: {trouble.wording.reason}")

    def _on_problem(self, message: protocol.ProblemMessage) -> None:
        trouble = self.facts.add_problem(message)
        if self._tells_next_problem:
            self._tell_problem(trouble)

    def _on_progress(self, calls: int) -> None:
        if self.foreground and self.foreground.progress:
            self.foreground.progress(calls)
