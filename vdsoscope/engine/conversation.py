"""Answer the tracer's questions, pass its notifications to the handler, and give it orders when they are due."""

import ctypes
import math
import signal
import time
from dataclasses import dataclass, field

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Message, Order, OrderKind, Problem
from vdsoscope.engine.attaching import Attacher
from vdsoscope.engine.handler import Handler
from vdsoscope.engine.intervals import Intervals
from vdsoscope.engine.link import Link, Orders, disagreement, name_in, unpack
from vdsoscope.engine.problems import ProcessProblem, error_for_run
from vdsoscope.engine.session import Session
from vdsoscope.engine.settings import name_list, packed_surroundings
from vdsoscope.values import decode_name


@dataclass
class Conversation:
    link: Link
    orders: Orders
    settings: protocol.Settings
    session: Session
    handler: Handler
    attacher: Attacher | None = None  # None if the target is a command
    _intervals: Intervals = field(default_factory=Intervals)

    def follow(self) -> protocol.DoneMessage | None:
        """Talk to the tracer until it ends. Return its last message, or None if it died."""
        if self.attacher:
            self.attacher.begin()
        while self.link.is_open:
            self._do_what_is_due()
            due = min(self._intervals.next_due(), self.attacher.next_scan if self.attacher else math.inf)
            for message, body in self.link.receive(due - time.monotonic()):
                if message is Message.DONE:
                    if self.attacher:
                        self.attacher.end()
                    return unpack(protocol.DoneMessage, body)
                answer = self._answer(message, body)
                if answer is None:
                    self._take_notification(message, body)
                else:
                    self.link.answer(message, answer)
        return None

    def deliver_last_interval(self, done: protocol.DoneMessage) -> None:
        """This may block, so call it only after the tracer has ended."""
        if self._intervals.have_begun:
            self._intervals.wait_for_delivery()
            self._intervals.deliver(self.handler.on_interval(done.times))
            self._intervals.wait_for_delivery()

    def _do_what_is_due(self) -> None:
        if self.attacher and time.monotonic() >= self.attacher.next_scan:
            self.attacher.scan_cgroups()
        if self._intervals.take_due_count():
            self.orders.give(Order(kind=OrderKind.COUNT))
        if self.link.take_stop_request():
            self.orders.pass_signal(signal.SIGINT)

    def _answer(self, message: Message, body: bytes) -> bytes | None:
        """Return None if the message is not one of the engine's questions."""
        session = self.session
        match message:
            case Message.SETTINGS:
                return bytes(self.settings)
            case Message.NAMES:
                return name_list(session.actions)
            case Message.SURROUNDINGS:
                return packed_surroundings(session)
            case Message.OPEN_LOG:
                return bytes(ctypes.c_int32(self.handler.open_log()))
            case Message.PLAN:
                return self._plan_for(body)
            case Message.STEP:
                return bytes(session.callers.step(unpack(protocol.StepMessage, body)))
            case Message.INTERPRETER:
                return session.callers.layout(unpack(protocol.InterpreterMessage, body).interpreter)
            case Message.CODE:
                return self._step_in_python(body)
            case Message.FRAME_TEXT:
                frame = unpack(protocol.FrameTextMessage, body).frame
                return session.callers.text(frame, as_json=self.settings.format == protocol.Format.JSON)
        return None

    def _take_notification(self, message: Message, body: bytes) -> None:
        handler = self.handler
        match message:
            case Message.STARTED:
                self._on_started(unpack(protocol.StartedMessage, body))
            case Message.ATTACHED:
                attached = unpack(protocol.AttachedMessage, body)
                self._expect_attacher().on_attached(attached)
            case Message.REFUSED:
                refused = unpack(protocol.RefusedMessage, body)
                self._expect_attacher().on_refused(refused)
            case Message.HOOKED:
                self.session.used_plans.add(unpack(protocol.HookedMessage, body).plan)
            case Message.PROBLEM:
                self._on_problem(unpack(protocol.ProblemMessage, body))
            case Message.PROGRESS:
                progress = unpack(protocol.ProgressMessage, body)
                handler.on_progress(progress.elapsed_ns, progress.calls)
            case Message.PROGRAM:
                program = unpack(protocol.ProgramMessage, body)
                handler.on_program(program.pid, name_in(program))
            case Message.THREAD:
                thread = unpack(protocol.ThreadMessage, body)
                handler.on_thread(thread.tid, name_in(thread))
            case Message.EXECUTABLE:
                self._on_executable(body)
            case Message.STACK:
                self._on_stack(body)
            case Message.COUNT:
                handler.on_count(unpack(protocol.CountMessage, body))
            case Message.INTERVAL:
                self._intervals.deliver(handler.on_interval(unpack(protocol.IntervalMessage, body)))
            case Message.FAILED:
                raise error_for_run(self.session.target, unpack(protocol.FailedMessage, body))
            case _:
                if (answer := handler.on_message(message, body)) is not None:
                    self.link.answer(message, answer)

    def _expect_attacher(self) -> Attacher:
        if self.attacher is None:
            raise disagreement("the result of an attach that was not ordered")
        return self.attacher

    def _plan_for(self, image: bytes) -> bytes:
        plan = self.session.add_image(image)
        # The first plan is the last thing that the tracer waits for before it attaches.
        if self.attacher and len(self.session.plans) == 1:
            self.attacher.before_first_attach()
        return plan.packed

    def _step_in_python(self, body: bytes) -> bytes:
        size = ctypes.sizeof(protocol.CodeMessage)
        code, texts = unpack(protocol.CodeMessage, body[:size]), body[size:]
        if len(texts) != code.name_size + code.file_size + code.lines_size:
            raise disagreement(f"{len(texts)} bytes are not the texts of that code object")
        return bytes(self.session.callers.step_in_python(code, texts))

    def _on_started(self, started: protocol.StartedMessage) -> None:
        self.session.command_pid = started.pid
        self.session.sees_vsyscalls = self.settings.watches_vsyscalls and started.has_all_filters
        if seconds := self.session.actions.interval:
            self._intervals.begin(seconds)
        self.handler.on_start(self.orders, self.attacher.attached() if self.attacher else None)

    def _on_problem(self, message: protocol.ProblemMessage) -> None:
        program, details = message.program, message.trouble
        kind = Problem(details.problem)
        refusal = self.session.plans[details.plan].refusal if kind is Problem.NO_PLAN else None
        self.handler.on_problem(ProcessProblem(kind, program.pid, name_in(program), details.error, refusal))

    def _on_executable(self, body: bytes) -> None:
        """A service runs on after an upgrade has replaced its file. It is still the same program to its user."""
        size = ctypes.sizeof(protocol.ExecutableMessage)
        number, path = unpack(protocol.ExecutableMessage, body[:size]).executable, body[size:]
        if not path or b"\0" in path:
            raise disagreement(f"{len(path)} bytes are not a path")
        self.handler.on_executable(number, decode_name(path).removesuffix(" (deleted)"))

    def _on_stack(self, body: bytes) -> None:
        size = ctypes.sizeof(protocol.StackMessage)
        number, frames = unpack(protocol.StackMessage, body[:size]).stack, body[size:]
        if len(frames) % ctypes.sizeof(ctypes.c_uint32):
            raise disagreement(f"{len(frames)} bytes are not a list of frames")
        self.handler.on_stack(number, memoryview(frames).cast("I").tolist())
