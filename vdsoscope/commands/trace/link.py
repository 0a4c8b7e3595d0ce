"""Python's end of the socket to the tracer. native/protocol/messages.h says what is spoken over it."""

import contextlib
import ctypes
import io
import os
import select
import socket
from collections.abc import Iterator
from typing import Any, TypeVar

from vdsoscope._native.protocol import Message, MessageHeader, Order
from vdsoscope.errors import UnavailableError

_Struct = TypeVar("_Struct", bound=ctypes.Structure)
_LONGEST_WAIT_MS = 100


def disagreement(what: str) -> UnavailableError:
    return UnavailableError(
        f"vdsoscope and its tracer do not speak the same protocol: {what}",
        "Run 'make' in a checkout, or reinstall vdsoscope.",
    )


def unpack(struct: type[_Struct], body: bytes) -> _Struct:
    if len(body) != ctypes.sizeof(struct):
        raise disagreement(f"{len(body)} bytes are no {struct.__name__}")
    return struct.from_buffer_copy(body)


def byte_array(data: bytes, room: int) -> "ctypes.Array[ctypes.c_uint8]":
    """For a struct's member, filled up with zeros."""
    return (ctypes.c_uint8 * room).from_buffer_copy(data.ljust(room, b"\0"))


class _WakefulReader(io.RawIOBase):
    """Python runs a signal's handler only between waits. One that comes just before a wait does not interrupt it, so
    an endless wait could lose the Ctrl-C that should end an attach."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._readiness = select.poll()
        self._readiness.register(connection, select.POLLIN)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._readiness.poll(_LONGEST_WAIT_MS):
            pass
        return self._connection.recv_into(buffer)


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def messages(self) -> Iterator[tuple[Message, bytes]]:
        """Until the tracer has gone."""
        with io.BufferedReader(_WakefulReader(self._connection)) as stream, contextlib.suppress(ConnectionError):
            while len(start := stream.read(ctypes.sizeof(MessageHeader))) == ctypes.sizeof(MessageHeader):
                header = unpack(MessageHeader, start)
                try:
                    message = Message(header.type)
                except ValueError:
                    raise disagreement(f"there is no message {header.type}") from None
                if len(body := stream.read(header.size)) == header.size:
                    yield message, body

    def answer(self, question: Message, content: bytes) -> None:
        with contextlib.suppress(OSError):  # that the tracer has gone shows at the next read
            self._connection.sendall(bytes(MessageHeader(question, len(content))) + content, socket.MSG_NOSIGNAL)


class Orders:
    """The pipe over which we tell the tracer what to do, without waiting to be asked."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    def give(self, order: Order) -> None:
        """A signal's handler may call this too, as each order is one write."""
        os.write(self._pipe, bytes(order))
