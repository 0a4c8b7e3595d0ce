"""The control socket, from both ends. A client sends one change as JSON, and gets the clock or an error back."""

import contextlib
import os
import socket
import stat
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec

from vdsoscope.commands.warp.amounts import LONGEST_DURATION, checked_rate
from vdsoscope.commands.warp.request import Change
from vdsoscope.commands.warp.results import WarpClock
from vdsoscope.errors import InputError, VdsoscopeError
from vdsoscope.values import StrPath

_LONGEST_MESSAGE = 4096
_PATIENCE = 10  # seconds, for a client that has connected and says nothing
_OWNER_ONLY = 0o600


@dataclass
class _Reply:
    clock: WarpClock | None = None
    message: str = ""
    remedy: str = ""


@contextlib.contextmanager
def _short_name(path: StrPath) -> Iterator[str]:
    """A socket's address has room for only 107 bytes, so its folder is named by a descriptor."""
    folder, name = os.path.split(path)
    descriptor = os.open(folder or os.curdir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def _read_line(connection: socket.socket) -> bytes:
    with connection.makefile("rb") as stream:
        return stream.readline(_LONGEST_MESSAGE)


def _checked_change(line: bytes) -> Change:
    change = msgspec.json.decode(line, type=Change)
    sizes = (change.date_ns or 0, abs(change.step_ns), change.advance_ns)
    if not all(0 <= size <= LONGEST_DURATION for size in sizes):
        raise InputError("the change is out of range", "Send it with 'vdsoscope warp --control'.")
    return change if change.rate is None else change._replace(rate=checked_rate(change.rate))


def _serve(connection: socket.socket, apply: Callable[[Change], WarpClock]) -> None:
    with contextlib.suppress(OSError, ValueError, RecursionError, msgspec.MsgspecError):
        connection.settimeout(_PATIENCE)
        try:
            reply = _Reply(apply(_checked_change(_read_line(connection))))
        except VdsoscopeError as error:
            reply = _Reply(message=error.message, remedy=error.remedy)
        connection.sendall(msgspec.json.encode(reply) + b"\n", socket.MSG_NOSIGNAL)


class _Server:
    """Each client has a thread, so that one which stalls holds up no other."""

    def __init__(self, listener: socket.socket, apply: Callable[[Change], WarpClock]) -> None:
        self._listener, self._apply = listener, apply
        self._clients: dict[socket.socket, threading.Thread] = {}
        self._is_closing = threading.Event()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def _accept(self) -> None:
        while not self._is_closing.is_set():
            try:
                connection, _ = self._listener.accept()
            except OSError:  # it is closing, or stalled clients have all the descriptors for now
                self._is_closing.wait(0.1)
                continue
            self._clients[connection] = threading.Thread(target=self._attend, args=[connection], daemon=True)
            self._clients[connection].start()

    def _attend(self, connection: socket.socket) -> None:
        with connection:
            _serve(connection, self._apply)
        del self._clients[connection]

    def close(self) -> None:
        self._is_closing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        for connection, thread in self._clients.copy().items():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
            thread.join()


def _remove_if_stale(name: str, shown: str) -> None:
    if not os.path.lexists(name):
        return
    if not stat.S_ISSOCK(os.lstat(name).st_mode):
        raise InputError(f"{shown} exists, and is not a socket", "Give --control another path.")
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(BlockingIOError):
        probe.setblocking(False)
        try:
            probe.connect(name)
        except ConnectionRefusedError:
            os.unlink(name)
            return
    raise InputError(f"{shown} is in use", "Give --control another path, or leave out the command to change that warp.")


def _remove_if_same(name: str, made: os.stat_result) -> None:
    with contextlib.suppress(OSError):
        if os.path.samestat(os.lstat(name), made):
            os.unlink(name)


@contextlib.contextmanager
def serving(path: StrPath, apply: Callable[[Change], WarpClock]) -> Iterator[None]:
    """`apply` must have stopped blocking by the end of the block."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        try:
            name = stack.enter_context(_short_name(path))
            _remove_if_stale(name, os.fspath(path))
            os.fchmod(listener.fileno(), _OWNER_ONLY)  # the file is made with this mode
            listener.bind(name)
            stack.callback(_remove_if_same, name, os.lstat(name))
            listener.listen()
        except OSError as error:
            raise InputError(
                f"cannot make a socket at {os.fspath(path)}: {error.strerror or error}",
                "Give --control a short name in a writable directory.",
            ) from None
        stack.callback(_Server(listener, apply).close)
        yield


def send(path: StrPath, change: Change) -> WarpClock:
    """This has no timeout. Inside the warp, an advance would make one expire."""
    remedy = "Give the same --control path that the warp was started with."
    try:
        with socket.socket(socket.AF_UNIX) as connection, _short_name(path) as name:
            connection.connect(name)
            connection.sendall(msgspec.json.encode(change) + b"\n", socket.MSG_NOSIGNAL)
            reply = msgspec.json.decode(_read_line(connection), type=_Reply)
    except OSError as error:
        raise InputError(f"no warp answers at {os.fspath(path)}: {error.strerror or error}", remedy) from None
    except (ValueError, msgspec.MsgspecError):
        raise InputError(f"the socket {os.fspath(path)} does not belong to a running warp", remedy) from None
    if reply.clock is None:
        raise InputError(reply.message, reply.remedy)
    return reply.clock
