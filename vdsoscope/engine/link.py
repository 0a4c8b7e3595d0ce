"""Python's end of the socket to the tracer. native/protocol/messages.h says what is spoken over it."""

import contextlib
import ctypes
import os
import select
import socket
import threading
from collections.abc import Iterator
from typing import TypeVar

from vdsoscope._native.protocol import Message, MessageHeader, Order, OrderKind, ProgramMessage, ThreadMessage
from vdsoscope.errors import UnavailableError
from vdsoscope.values import decode_name

_Struct = TypeVar("_Struct", bound=ctypes.Structure)
_HEADER_SIZE = ctypes.sizeof(MessageHeader)
_MOST_READ = 1 << 16
# Python runs a signal's handler only between waits. A signal that comes just before a wait does not interrupt it, so
# an endless wait could lose the Ctrl-C that should end an attach.
_LONGEST_WAIT = 0.1


def disagreement(what: str) -> UnavailableError:
    return UnavailableError(
        f"vdsoscope and its tracer do not speak the same protocol: {what}",
        "Run 'make' in a checkout, or reinstall vdsoscope.",
    )


def unpack(struct: type[_Struct], body: bytes) -> _Struct:
    if len(body) != ctypes.sizeof(struct):
        raise disagreement(f"{len(body)} bytes are not a valid {struct.__name__}")
    return struct.from_buffer_copy(body)


def byte_array(data: bytes, room: int) -> "ctypes.Array[ctypes.c_uint8]":
    """Pad the data with zeros, to fit a struct's member of `room` bytes."""
    return (ctypes.c_uint8 * room).from_buffer_copy(data.ljust(room, b"\0"))


def name_in(message: ProgramMessage | ThreadMessage) -> str:
    return decode_name(bytes(message.name).partition(b"\0")[0])


class Link:
    def __init__(self, connection: socket.socket, stop_descriptor: int | None = None) -> None:
        """`stop_descriptor` becomes readable when the run is to end."""
        self._connection, self._stop_descriptor = connection, stop_descriptor
        self._received = bytearray()
        self._must_stop = False
        self._readiness = select.poll()
        for descriptor in {connection.fileno(), stop_descriptor}:
            if descriptor is not None:
                self._readiness.register(descriptor, select.POLLIN)
        self.is_open = True  # until the tracer has gone

    def receive(self, timeout: float) -> Iterator[tuple[Message, bytes]]:
        """Wait for at most `timeout` seconds, and yield the whole messages that have come."""
        for descriptor, _ in self._readiness.poll(1000 * min(max(timeout, 0), _LONGEST_WAIT)):
            if descriptor == self._stop_descriptor:
                self._readiness.unregister(descriptor)
                self._must_stop = True
            else:
                self._read()
        while len(self._received) >= _HEADER_SIZE:
            header = MessageHeader.from_buffer_copy(self._received)
            try:
                message = Message(header.type)
            except ValueError:
                raise disagreement(f"there is no message {header.type}") from None
            if len(self._received) < (end := _HEADER_SIZE + header.size):
                return
            body = bytes(self._received[_HEADER_SIZE:end])
            del self._received[:end]
            yield message, body

    def _read(self) -> None:
        try:
            more = self._connection.recv(_MOST_READ)
        except ConnectionError:
            more = b""
        self._received += more
        self.is_open = bool(more)

    def take_stop_request(self) -> bool:
        """Whether the stop descriptor has become readable. The answer is True only once."""
        has_come, self._must_stop = self._must_stop, False
        return has_come

    def answer(self, question: Message, content: bytes) -> None:
        with contextlib.suppress(OSError):  # if the tracer has gone, the next read shows that
            self._connection.sendall(bytes(MessageHeader(question, len(content))) + content, socket.MSG_NOSIGNAL)


class Orders:
    """The pipe over which we tell the tracer what to do, without waiting to be asked."""

    def __init__(self, pipe: int) -> None:
        self._pipe: int | None = pipe
        self._lock = threading.RLock()

    def give(self, order: Order) -> None:
        """Another thread or a signal's handler may call this too. After the run's end it does nothing."""
        with self._lock:
            if self._pipe is not None:
                os.write(self._pipe, bytes(order))

    def end(self) -> None:
        """The pipe is about to be closed."""
        with self._lock:
            self._pipe = None

    def pass_signal(self, number: int) -> None:
        """The tracer sends the signal on to the command, or ends an attach."""
        self.give(Order(kind=OrderKind.PASS_SIGNAL, signal=number))
