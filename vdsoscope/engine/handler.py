"""How the engine reports to a command. The engine gives facts, and the command adds them up and words them."""

import os
from collections.abc import Callable
from typing import NamedTuple

from vdsoscope._native import protocol
from vdsoscope.engine.link import Orders, disagreement
from vdsoscope.engine.problems import CgroupProblem, ProcessProblem


class Attached(NamedTuple):
    """What an attach had reached when it had tried every process that was there at the start."""

    processes: int
    threads: int
    descendants_left_out: int  # they were already running, and the target has no `tree`


class End(NamedTuple):
    """How a run ended."""

    done: protocol.DoneMessage

    @property
    def signal(self) -> int | None:
        """The signal that killed the command, if one did."""
        is_killed = self.done.command_has_ended and os.WIFSIGNALED(self.done.wait_status)
        return os.WTERMSIG(self.done.wait_status) if is_killed else None

    @property
    def exit_status(self) -> int:
        """The command's status as a shell gives it, or 0 if the command has not ended."""
        if self.signal:
            return 128 + self.signal
        return os.WEXITSTATUS(self.done.wait_status) if self.done.command_has_ended else 0


class Handler:
    """A command overrides the methods that it needs. If one raises, the run ends, and `run` raises that error.

    The methods run in the thread that called `run`. They must not block, as the tracer may be waiting for an answer.
    """

    stop_descriptor: int | None = None  # when this becomes readable, the tracer is passed a SIGINT

    # A feature of the tracer gets its settings, orders and messages through these three.

    def configure(self, settings: protocol.Settings) -> None:
        """Fill in the settings of the command's own feature. The engine has filled in the rest."""

    def on_start(self, orders: Orders, attached: Attached | None) -> None:
        """The command is running, or the attach is complete. Any thread may use `orders`."""

    def on_message(self, message: protocol.Message, body: bytes) -> bytes | None:
        """Take a message that the engine does not know. Return the answer if it is a question, or else None."""
        raise disagreement(f"the message {message.name} was not expected")

    # What went wrong.

    def on_problem(self, problem: ProcessProblem) -> None:
        """A process is not hooked, or is not wholly watched. The run goes on without it."""

    def on_cgroup_problem(self, problem: CgroupProblem) -> None:
        """Processes of a cgroup may have been missed. The same problem can be reported many times."""

    def check_attach(self) -> None:
        """Raise if the attach is not worth going on with. Every process that was there at the start has been tried."""

    # What the program did.

    def on_program(self, pid: int, name: str) -> None:
        """Take the name of a process that a count refers to."""

    def on_thread(self, tid: int, name: str) -> None:
        """Take the name of a thread that a count refers to."""

    def on_executable(self, number: int, path: str) -> None:
        """Take the path of an executable that a count by program may refer to."""

    def on_stack(self, number: int, frames: list[int]) -> None:
        """Take a stack that a count refers to, outermost frame first. The session's `callers` names the frames."""

    def on_count(self, count: protocol.CountMessage) -> None:
        """Take some calls that no earlier count included."""

    def on_progress(self, elapsed_ns: int, calls: int) -> None:
        """Take the number of calls since the start."""

    def on_interval(self, times: protocol.IntervalMessage) -> Callable[[], object]:
        """All counts of an interval have come. The function that is returned runs in another thread, and may block."""
        return lambda: None

    def open_log(self) -> int:
        """For a log that `must_wait`, return 0 if its file is ready, EAGAIN to be asked again, or another errno."""
        return 0
