"""Answer the tracer's questions, note its news, and give it orders when they are due."""

import ctypes
import errno
import math
import signal
import time
from dataclasses import dataclass, field
from typing import assert_never

from vdsoscope._native import protocol
from vdsoscope._native.protocol import Message, Order, OrderKind
from vdsoscope.commands.trace.coverage import watches_nothing
from vdsoscope.commands.trace.delivery import Delivery
from vdsoscope.commands.trace.facts import Facts, Trouble
from vdsoscope.commands.trace.failures import error_for_trace
from vdsoscope.commands.trace.problems import ALREADY_RUNNING
from vdsoscope.commands.trace.report import report_of_interval, report_so_far
from vdsoscope.commands.trace.request import Foreground, Listener
from vdsoscope.commands.trace.settings import name_list, packed_surroundings
from vdsoscope.commands.trace.targets import Targets
from vdsoscope.engine.link import Link, Orders, disagreement, unpack
from vdsoscope.engine.patching.plan import plan_for
from vdsoscope.values import count

_LOOK_AT_DELIVERY = 0.01  # seconds


@dataclass
class Conversation:
    link: Link
    orders: Orders
    settings: protocol.Settings
    facts: Facts
    foreground: Foreground | None = None
    listener: Listener = field(default_factory=Listener)
    targets: Targets | None = None  # of an attach
    _delivery: Delivery = field(default_factory=Delivery)
    _has_begun: bool = False
    _tells_next_problem: bool = False
    _next_count: float = math.inf
    _awaits_count: bool = False

    def follow(self) -> protocol.DoneMessage | None:
        """The tracer's last message, or None if it died."""
        if self.targets:
            self.targets.begin()
        while self.link.is_open:
            self._do_what_is_due()
            for message, body in self.link.receive(self._next_due() - time.monotonic()):
                if message is Message.DONE:
                    return self._on_done(unpack(protocol.DoneMessage, body))
                self._hear(message, body)
        return None

    def _next_due(self) -> float:
        count = math.inf if self._awaits_count else self._next_count
        if self._delivery.is_under_way():
            count = max(count, time.monotonic() + _LOOK_AT_DELIVERY)
        return min(count, self.targets.next_look if self.targets else math.inf)

    def _do_what_is_due(self) -> None:
        now = time.monotonic()
        if self.targets and now >= self.targets.next_look:
            self.targets.look_for_joiners()
        # One at a time: if our own output is slow, the intervals grow longer, and nothing piles up.
        is_busy = self._awaits_count or self._delivery.is_under_way()
        if now >= self._next_count and not is_busy and (interval := self.facts.request.interval):
            self._next_count += interval * ((now - self._next_count) // interval + 1)
            self._awaits_count = True
            self.orders.give(Order(kind=OrderKind.COUNT))
        if self.link.take_end_signal():
            self.orders.give(Order(kind=OrderKind.PASS_SIGNAL, signal=signal.SIGINT))

    def _hear(self, message: Message, body: bytes) -> None:
        facts = self.facts
        match message:
            case Message.SETTINGS:
                self.link.answer(message, bytes(self.settings))
            case Message.NAMES:
                self.link.answer(message, name_list(facts.request))
            case Message.SURROUNDINGS:
                self.link.answer(message, packed_surroundings(facts.request, self.foreground is not None))
            case Message.OPEN_LOG:
                self.link.answer(message, bytes(ctypes.c_int32(self._open_log())))
            case Message.PLAN:
                self.link.answer(message, self._plan_for(body))
            case Message.STEP:
                question = unpack(protocol.StepMessage, body)
                self.link.answer(message, bytes(facts.callers.step(question.tid, question.return_address)))
            case Message.INTERPRETER:
                self.link.answer(message, facts.callers.layout(unpack(protocol.InterpreterMessage, body).interpreter))
            case Message.CODE:
                self.link.answer(message, self._step_in_python(body))
            case Message.FRAME_TEXT:
                frame = unpack(protocol.FrameTextMessage, body).frame
                self.link.answer(message, facts.callers.text(frame, as_json=facts.request.log == "json"))
            case Message.STARTED:
                facts.sees_vsyscalls = unpack(protocol.StartedMessage, body).watches_vsyscalls
                if self.targets:
                    self._announce(self.targets)
                self._begin()
            case Message.ATTACHED:
                attached = unpack(protocol.AttachedMessage, body)
                self._targets().on_attached(attached)
            case Message.REFUSED:
                refused = unpack(protocol.RefusedMessage, body)
                self._targets().on_refused(refused)
            case Message.HOOKED:
                facts.used_plans.add(unpack(protocol.HookedMessage, body).plan)
            case Message.PROBLEM:
                self._on_problem(unpack(protocol.ProblemMessage, body))
            case Message.PROGRESS:
                self._on_progress(unpack(protocol.ProgressMessage, body))
            case Message.PROGRAM:
                facts.add_program(unpack(protocol.ProgramMessage, body))
            case Message.THREAD:
                facts.add_thread(unpack(protocol.ThreadMessage, body))
            case Message.STACK:
                self._on_stack(body)
            case Message.COUNT:
                facts.ledger.add(unpack(protocol.CountMessage, body))
            case Message.INTERVAL:
                self._on_interval(unpack(protocol.IntervalMessage, body))
            case Message.FAILED:
                raise error_for_trace(facts.request, unpack(protocol.FailedMessage, body))
            case Message.DONE:
                raise AssertionError("it ends the conversation")
            case _:
                assert_never(message)

    def _targets(self) -> Targets:
        if self.targets is None:
            raise disagreement("news of an attach that was not ordered")
        return self.targets

    def _step_in_python(self, body: bytes) -> bytes:
        size = ctypes.sizeof(protocol.CodeMessage)
        code, texts = unpack(protocol.CodeMessage, body[:size]), body[size:]
        if len(texts) != code.name_size + code.file_size + code.lines_size:
            raise disagreement(f"{len(texts)} bytes are not the texts of that code object")
        return bytes(self.facts.callers.step_in_python(code, texts))

    def _on_stack(self, body: bytes) -> None:
        size = ctypes.sizeof(protocol.StackMessage)
        number, frames = unpack(protocol.StackMessage, body[:size]).stack, body[size:]
        if len(frames) % ctypes.sizeof(ctypes.c_uint32):
            raise disagreement(f"{len(frames)} bytes are no list of frames")
        self.facts.stacks[number] = memoryview(frames).cast("I").tolist()

    def _plan_for(self, image: bytes) -> bytes:
        self.facts.images.append(image)
        self.facts.plans.append(plan_for(image))
        # The first plan is the last thing that the tracer waits for before it attaches.
        if self.targets and len(self.facts.plans) == 1:
            self.targets.before_first_attach()
        return self.facts.plans[-1].packed

    def _open_log(self) -> int:
        """An attach is never refused once it watches something, and its log must not wait for the other processes."""
        goes_ahead = self._has_begun or (self.targets is not None and not watches_nothing(self.facts))
        return self.listener.begin_log() if goes_ahead and self.listener.begin_log else errno.EAGAIN

    def _begin(self) -> None:
        self._has_begun = True
        if self.listener.begin_log:
            self.listener.begin_log()
        self._next_count = time.monotonic() + (self.facts.request.interval or math.inf)
        self.listener.on_start()

    def _on_interval(self, times: protocol.IntervalMessage) -> None:
        self._awaits_count = False
        self.facts.has_unwatched_time = bool(times.has_unwatched_time)
        part = report_of_interval(self.facts, times)
        self._delivery.start(self.listener.on_interval(part, lambda: report_so_far(self.facts, times)))

    def _on_done(self, done: protocol.DoneMessage) -> protocol.DoneMessage:
        self.facts.has_unwatched_time = bool(done.times.has_unwatched_time)
        if self.targets:
            self.targets.end()
        return done

    def deliver_last_interval(self, done: protocol.DoneMessage) -> None:
        """Once the tracer has gone, as this may wait."""
        if self.facts.request.interval and self._has_begun:
            self._delivery.wait()
            self._on_interval(done.times)
            self._delivery.wait()

    def _say(self, text: str) -> None:
        if self.foreground:
            self.foreground.say(text)

    def _announce(self, targets: Targets) -> None:
        request = self.facts.request
        what = f"process {request.pids[0]}" if request.has_one_root else count(targets.processes, "process")
        if request.tree and request.has_one_root:
            what += f" and {count(targets.processes - 1, 'descendant')}"
        until = f"detaching in {request.duration:g} s" if request.duration else "Ctrl-C detaches"
        self._say(f"attached to {what} ({count(targets.threads, 'thread')}); {until}")
        # Only the first is told at once, so that nobody waits in vain. The report has them all.
        first = next((each for each in self.facts.troubles if each.wording != ALREADY_RUNNING), None)
        if first:
            self._tell_problem(first)
        self._tells_next_problem = first is None
        if targets.left_out:
            whose = "its" if request.has_one_root else "their"
            self._say(f"not watching {whose} {count(targets.left_out, 'existing descendant')}; --tree would")

    def _tell_problem(self, trouble: Trouble) -> None:
        self._tells_next_problem = False
        self._say(f"process {trouble.pid}: {trouble.wording.reason}")

    def _on_problem(self, message: protocol.ProblemMessage) -> None:
        trouble = self.facts.add_problem(message)
        if self._tells_next_problem:
            self._tell_problem(trouble)

    def _on_progress(self, progress: protocol.ProgressMessage) -> None:
        self.facts.ledger.history.add(progress.elapsed_ns, progress.calls)
        if self.foreground and self.foreground.progress:
            self.foreground.progress(progress.calls)
