"""Count a block of the running process. A process cannot trace itself, so a watcher does: see watcher.py."""

import contextlib
import ctypes
import fcntl
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from types import TracebackType
from typing import Any, NamedTuple, Self

from vdsoscope.commands.trace.over_limit import failure_message
from vdsoscope.commands.trace.request import check_limit, one_or_several
from vdsoscope.commands.trace.results import Trace
from vdsoscope.commands.trace.selection import asks_beyond_the_vdso
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.helpers import environment_for_helper, helper
from vdsoscope.importing import own_import_path

_PR_SET_PTRACER = 0x59616D61
_STANDARD_STREAMS = 3
_START = "import sys; sys.path[:] = sys.argv[2:]; from vdsoscope.commands.trace import watcher; watcher.serve()"


class Block(NamedTuple):
    """A request to the watcher. The watcher sends None once it is counting. When it gets None, it sends the Trace."""

    pid: int
    by: tuple[str, ...]
    only: tuple[str, ...]
    stacks: bool
    force_hook: bool
    skip: tuple[str, ...]
    native: bool
    max_calls: int | None
    thread: int | None = None  # the only one whose calls count
    spawner: int = 0  # the thread that started the watcher, unless it has ended


class NeedsPermission(NamedTuple):
    """The watcher sends this first if Yama keeps it out, and goes on when it gets None.

    A process can name only one ptracer, so the program's own choice is replaced only where nothing else would do.
    """

    pid: int  # the watcher's


class Refusal(NamedTuple):
    """An error of the watcher, which it may send in place of any answer."""

    is_input_error: bool
    message: str
    remedy: str


def _watcher_is_gone() -> UnavailableError:
    return UnavailableError(
        "the process that watches this one could not start, or has ended",
        f"Check that '{sys.executable} -m vdsoscope doctor' works here, and try again.",
    )


def _pair_of_connections() -> list[Connection]:
    """Their descriptors are above the standard streams, which a daemon may have closed."""
    first, second = socket.socketpair()
    with first, second:
        first.setblocking(True)
        second.setblocking(True)
        return [Connection(fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, _STANDARD_STREAMS)) for end in (first, second)]


class _Watcher:
    """One watcher serves every block of this process. It is not our child, so the program's wait() never sees it."""

    def __init__(self) -> None:
        helper("tracer")
        self.spawner, self.spawner_id = threading.current_thread(), threading.get_native_id()
        self.connection, theirs = _pair_of_connections()
        with theirs, contextlib.suppress(OSError):
            subprocess.run(
                [sys.executable or "python3", "-I", "-c", _START, str(theirs.fileno()), *own_import_path()],
                env=environment_for_helper("LD_LIBRARY_PATH"),  # Python may not start without it
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        try:
            self.pid: int = self.connection.recv()
        except (EOFError, OSError):
            self.connection.close()
            raise _watcher_is_gone() from None


class _State:
    """This process's watcher, and the lock that allows one block at a time. A forked child starts afresh."""

    def __init__(self) -> None:
        self.watcher: _Watcher | None = None
        self.in_use = threading.Lock()

    def forget_watcher(self) -> None:
        """The watcher detaches and ends when its connection closes."""
        if self.watcher:
            self.watcher.connection.close()
        self.watcher = None

    def after_fork(self) -> None:
        self.forget_watcher()
        self.in_use = threading.Lock()

    def connection(self) -> Connection:
        if self.watcher and self.watcher.connection.poll():  # an idle watcher sends nothing, so this one has ended
            self.forget_watcher()
        self.watcher = self.watcher or _Watcher()
        return self.watcher.connection

    def spawner(self) -> int:
        """Return the thread whose seccomp filters the watcher has, or 0 if it has ended and its id may be reused."""
        if self.watcher and self.watcher.spawner.is_alive():
            return self.watcher.spawner_id
        return 0

    def exchange(self, connection: Connection, message: Block | None) -> Any:
        """These are plain reads and writes without a time limit, so they make no call that the block would count."""
        try:
            connection.send(message)
            answer = connection.recv()
            if isinstance(answer, NeedsPermission):
                ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (answer.pid, 0, 0, 0)))
                connection.send(None)
                answer = connection.recv()
        except BaseException as error:
            self.forget_watcher()
            if isinstance(error, EOFError | OSError):
                raise _watcher_is_gone() from None
            raise
        if isinstance(answer, Refusal):
            self.forget_watcher()
            raise (InputError if answer.is_input_error else UnavailableError)(answer.message, answer.remedy)
        return answer


_state = _State()
os.register_at_fork(after_in_child=_state.after_fork)


class Watch:
    """What `watch` returns. Once its `with` block has ended, `report` has the block's calls."""

    def __init__(self, block: Block, is_for_one_thread: bool = False) -> None:
        self._block, self._is_for_one_thread = block, is_for_one_thread
        self._report: Trace | None = None

    @property
    def report(self) -> Trace:
        if self._report is None:
            raise InputError("there is no report until the block has ended", "Read it after 'with vdsoscope.watch()'.")
        return self._report

    def __enter__(self) -> Self:
        if not _state.in_use.acquire(blocking=False):
            raise InputError(
                "this process is being watched already", "End the other watch() block first. Only one can be active."
            )
        try:
            self._report = None
            self._connection = _state.connection()
            thread = threading.get_native_id() if self._is_for_one_thread else None
            self._block = self._block._replace(pid=os.getpid(), spawner=_state.spawner(), thread=thread)
            _state.exchange(self._connection, self._block)
        except BaseException:
            _state.in_use.release()
            raise
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True  # pytest then points at the user's block, and not at this function
        if os.getpid() != self._block.pid:  # a child that was forked in the block
            return
        try:
            self._report = _state.exchange(self._connection, None)
        finally:
            _state.in_use.release()
        if error is None and not self.report.within_limit:
            raise AssertionError(failure_message(self.report))


def watch(
    *,
    by: str | Sequence[str] | None = None,
    only: Sequence[str] = (),
    stacks: bool = False,
    force_hook: bool = False,
    skip: Sequence[str] = (),
    native: bool = False,
    max_calls: int | None = None,
    threads: str = "all",
) -> Watch:
    """Count the calls that this process makes in a `with` block, but not those of its children.

    With `threads="current"`, only the thread that enters the block counts. With `max_calls`, the count is by caller,
    and the block's end raises `AssertionError` if there were more calls or the count is incomplete.

    The other arguments are those of `trace`. Entering the block raises `UnavailableError` if the process cannot be
    watched, as under a debugger. The first block starts a helper process, which the later ones use again.
    """
    names = one_or_several(only)
    if asks_beyond_the_vdso(names):
        raise InputError(
            "watch() counts only vDSO calls, because it makes syscalls itself", "Use trace() for other calls."
        )
    if threads not in ("all", "current"):
        raise InputError(f"threads cannot be {threads!r}", 'Give "all" or "current".')
    check_limit(max_calls)
    keys = one_or_several(by) if max_calls is None else (*one_or_several(by), "caller")
    block = Block(os.getpid(), keys, names, stacks, force_hook, one_or_several(skip), native, max_calls)
    return Watch(block, is_for_one_thread=threads == "current")
