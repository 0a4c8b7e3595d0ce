"""Both ends of the tracer's socket refuse what they do not know."""

import ctypes
import socket
import subprocess

import pytest

import vdsoscope
from tests.support import running, subject
from vdsoscope._native import protocol
from vdsoscope._native.protocol import Message, MessageHeader, Problem, TracerExit
from vdsoscope.commands.trace.problems import ATTACH_PROBLEMS, CGROUP_GAPS, PROBLEMS
from vdsoscope.commands.warp import problems as warp_problems
from vdsoscope.engine.conversation import Conversation
from vdsoscope.engine.handler import Handler
from vdsoscope.engine.link import Link, Orders
from vdsoscope.engine.problems import AttachProblem, CgroupProblem
from vdsoscope.engine.session import Session
from vdsoscope.engine.target import Target
from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import helper

UNKNOWN = max(Message) + 1
SETTINGS = bytes(protocol.Settings(output=-1, orders=-1))
NAME = bytes(protocol.Name())
DONE = bytes(protocol.DoneMessage(records_written=7))
STRUCTS = {
    message: struct
    for message in Message
    if (struct := getattr(protocol, message.name.title().replace("_", "") + "Message", None))
}


def framed(message, body=b""):
    return bytes(MessageHeader(message, len(body))) + body


def python_hears(data):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        session = Session(Target(command=("true",)))
        return Conversation(Link(ours), Orders(-1), protocol.Settings(), session, Handler()).follow()


def tracer_hears(data):
    """Its exit status. The command does not exist, so a tracer that accepts the answers ends with FAILED."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(data + framed(Message.SURROUNDINGS, b"\0"))
        command = [helper("tracer"), str(theirs.fileno()), "/dev/null/missing"]
        return subprocess.run(command, pass_fds=[theirs.fileno()], timeout=60).returncode


def test_python_takes_a_whole_message_and_no_part_of_one():
    assert python_hears(framed(Message.DONE, DONE)).records_written == 7
    assert python_hears(framed(Message.DONE, DONE)[:-1]) is None


@pytest.mark.parametrize("number", [0, UNKNOWN])
def test_python_refuses_an_unknown_message(number):
    with pytest.raises(UnavailableError, match=f"there is no message {number}"):
        python_hears(framed(number) + framed(Message.DONE, DONE))


@pytest.mark.parametrize("excess", [-1, 1])
@pytest.mark.parametrize("message", STRUCTS, ids=lambda message: message.name)
def test_python_refuses_a_wrong_size(message, excess):
    with pytest.raises(UnavailableError, match="do not speak the same protocol"):
        python_hears(framed(message, bytes(ctypes.sizeof(STRUCTS[message]) + excess)))


def test_the_tracer_takes_right_answers():
    assert tracer_hears(framed(Message.SETTINGS, SETTINGS) + framed(Message.NAMES, NAME)) == TracerExit.FAILED


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        pytest.param(framed(UNKNOWN, SETTINGS), framed(Message.NAMES, NAME), id="unknown message"),
        pytest.param(framed(Message.SETTINGS, SETTINGS), framed(Message.PLAN, NAME), id="another answer"),
        pytest.param(framed(Message.SETTINGS, SETTINGS[:-1]), framed(Message.NAMES, NAME), id="too short"),
        pytest.param(framed(Message.SETTINGS, SETTINGS + b"\0"), framed(Message.NAMES, NAME), id="too long"),
        pytest.param(
            framed(Message.SETTINGS, SETTINGS),
            framed(Message.NAMES, NAME + b"\0"),
            id="part of a name",
        ),
    ],
)
def test_the_tracer_refuses_a_wrong_answer(settings, names):
    assert tracer_hears(settings + names) == TracerExit.BAD_MESSAGE


def test_an_unknown_order_is_an_error_that_leaves_the_process_as_it_was(monkeypatch):
    give = Orders.give

    def give_another(orders, order):
        if order.kind == protocol.OrderKind.ALL_ATTACHED:
            order.kind = max(protocol.OrderKind) + 1
        give(orders, order)

    monkeypatch.setattr(Orders, "give", give_another)
    with running(subject("idle.c")) as child:
        with pytest.raises(UnavailableError, match="do not speak the same protocol"):
            vdsoscope.trace(pid=child.pid, duration=5)
        assert vdsoscope.diff("live", f"pid:{child.pid}").identical


def test_every_problem_has_its_words():
    only_in_a_warp = {each for each in Problem if Problem.READ_NOT_HOOKED <= each <= Problem.RANDOM_ADDRESSES}
    assert set(PROBLEMS) == set(Problem) - {Problem.NONE} - only_in_a_warp
    assert only_in_a_warp <= {*warp_problems.FATAL, *warp_problems.WARNINGS}
    assert len(set(PROBLEMS.values())) == len(PROBLEMS)
    assert set(ATTACH_PROBLEMS) == set(AttachProblem) - {AttachProblem.REFUSED}  # a refusal carries its own error
    assert set(CGROUP_GAPS) == set(CgroupProblem)
