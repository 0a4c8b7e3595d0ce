"""`vdsoscope.warp()`: a command on another clock, which a test can steer."""

import contextlib
import os
import subprocess
import threading
import warnings
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import IO, TYPE_CHECKING, Any, Self

from vdsoscope.commands.warp.control import serving
from vdsoscope.commands.warp.request import Change, make_change, make_request
from vdsoscope.commands.warp.results import WarpClock
from vdsoscope.engine.surroundings import Surroundings
from vdsoscope.engine.target import Target
from vdsoscope.errors import InputError
from vdsoscope.host.helpers import helper
from vdsoscope.values import StrPath

if TYPE_CHECKING:
    from vdsoscope.commands.warp.handler import WarpRun


class Warp:
    """A running warp. Each method that changes the clock returns once every thread has the new time.

    Leaving the `with` block kills any processes that are still running.
    """

    def __init__(self, run: "WarpRun", pipes: Mapping[str, IO[bytes]], cleanup: contextlib.ExitStack) -> None:
        self._run, self._pipes, self._cleanup = run, pipes, cleanup
        self._status = 0
        self._error: BaseException | None = None
        self._has_raised = False
        self._thread = threading.Thread(target=self._follow, name="vdsoscope.warp", daemon=True)
        self._thread.start()

    def _follow(self) -> None:
        try:
            end = self._run.run()
            self._status = -end.signal if end.signal else end.exit_status
        except BaseException as error:
            self._error = error

    def _raise_if_failed(self) -> None:
        if self._error:
            self._has_raised = True
            raise self._error

    def _await_start(self) -> None:
        self._run.has_started_or_ended.wait()
        if not self.pid:
            self.wait()

    def _change(self, change: Change) -> WarpClock:
        try:
            clock = self._run.change(change)
        except InputError:
            if self._run.has_ended:
                self.wait()
            raise
        for note in clock.notes:
            warnings.warn(note, RuntimeWarning, stacklevel=3)
        return clock

    @property
    def pid(self) -> int:
        """The process id of the command."""
        return self._run.session.command_pid

    @property
    def stdin(self) -> IO[bytes] | None:
        """A pipe to the command, if `stdin` was `subprocess.PIPE`. `stdout` and `stderr` work in the same way."""
        return self._pipes.get("stdin")

    @property
    def stdout(self) -> IO[bytes] | None:
        return self._pipes.get("stdout")

    @property
    def stderr(self) -> IO[bytes] | None:
        return self._pipes.get("stderr")

    def now(self) -> datetime:
        """The warp's date, in UTC."""
        return datetime.fromisoformat(self._change(Change()).now)

    def advance(self, duration: str | float | timedelta) -> WarpClock:
        """Move every clock forward, and fire the timeouts and timers that become due."""
        return self._change(make_change(advance=duration))

    def step(self, duration: str | float | timedelta) -> WarpClock:
        """Move the date, as an administrator would. This affects waits until a date, but not relative timeouts."""
        return self._change(make_change(step=duration))

    def set(self, when: str | float | datetime) -> WarpClock:
        """Step the wall clock to the given date."""
        return self._change(make_change(at=when))

    def set_rate(self, rate: float) -> WarpClock:
        return self._change(make_change(rate=rate))

    def freeze(self) -> WarpClock:
        return self._change(make_change(freeze=True))

    def thaw(self) -> WarpClock:
        return self._change(make_change(thaw=True))

    def wait(self, timeout: float | None = None) -> int:
        """Like `Popen.wait`, but also waits for the command's daemons. `timeout` is in real seconds."""
        self._thread.join(timeout)
        if timeout is not None and self._thread.is_alive():
            raise subprocess.TimeoutExpired(self._run.session.target.command, timeout)
        self._raise_if_failed()
        return self._status

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            self._run.end()
            self._thread.join()
        if not self._has_raised:
            self._raise_if_failed()


def _close_quietly(pipe: IO[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError):
        pipe.close()


def _make_pipes(
    streams: dict[str, int | IO[Any] | None], ours: contextlib.ExitStack, theirs: contextlib.ExitStack
) -> dict[str, IO[bytes]]:
    """Put the command's end in the place of each `subprocess.PIPE`, and return our ends."""
    pipes: dict[str, IO[bytes]] = {}
    for name in [name for name, stream in streams.items() if stream == subprocess.PIPE]:
        reading, writing = os.pipe()
        streams[name] = commands_end = reading if name == "stdin" else writing
        theirs.callback(os.close, commands_end)
        pipes[name] = os.fdopen(writing, "wb") if name == "stdin" else os.fdopen(reading, "rb")
        ours.callback(_close_quietly, pipes[name])
    return pipes


def warp(
    command: Sequence[StrPath],
    *,
    at: str | float | datetime | None = None,
    offset: str | float | timedelta | None = None,
    freeze: bool = False,
    rate: float | None = None,
    spec: str | None = None,
    files: bool = False,
    skip_idle: bool = False,
    seed: int | None = None,
    control: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    cwd: StrPath | None = None,
    stdin: int | IO[Any] | None = None,
    stdout: int | IO[Any] | None = None,
    stderr: int | IO[Any] | None = None,
) -> Warp:
    """Start a command on a clock of its own. Use the result in a `with` statement."""
    if isinstance(command, str | bytes | os.PathLike) or not command:
        raise InputError("the command must be a list of words", "Give one such as ['./server', '--port', '8080'].")
    request = make_request(
        at=at,
        offset=offset,
        freeze=freeze,
        rate=rate,
        spec=spec,
        files=files,
        skip_idle=skip_idle,
        seed=seed,
        is_steered=True,
    )
    helper("tracer")
    from vdsoscope.commands.warp.handler import WarpRun

    with contextlib.ExitStack() as undoing, contextlib.ExitStack() as commands_ends:
        cleanup = undoing.enter_context(contextlib.ExitStack())
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        pipes = _make_pipes(streams, cleanup, commands_ends)
        target = Target(tuple(os.fspath(word) for word in command), Surroundings(env, cwd, **streams))
        run = WarpRun(target, request, lambda text: warnings.warn(text, RuntimeWarning, stacklevel=1), False)
        if control is not None:
            cleanup.enter_context(serving(control, run.change))
        running = undoing.enter_context(Warp(run, pipes, cleanup))
        running._await_start()
        undoing.pop_all()
    return running
