"""Make vDSO calls and syscalls in a child process. native/probe/serve.c is the other end."""

import contextlib
import ctypes
import os
import select
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple, Self

from vdsoscope.arch import descriptor
from vdsoscope.arch.base import syscall_names, syscall_numbers
from vdsoscope.calls import FUNCTIONS
from vdsoscope.errors import UnavailableError
from vdsoscope.host.helpers import describe_exit, helper, nanoseconds, start_probe
from vdsoscope.image.vdso import Vdso

_PATIENCE_SECONDS = 20
WITNESSES = ("seccomp", "sud")  # the settings that catch syscalls


class Pointer(int):
    """An argument that points at this offset of the reply's memory."""


class Reply(NamedTuple):
    result: int
    errno_changed: bool
    syscalls: tuple[str, ...]  # what the witness caught
    memory: bytes
    ns: int  # that a loop took by the kernel's clock, which may be coarse: ask a Stopwatch
    cycles: int

    @property
    def is_untouched(self) -> bool:
        """Nothing was stored in its memory."""
        from vdsoscope._native.probe_protocol import UNTOUCHED_BYTE

        return set(self.memory) == {UNTOUCHED_BYTE}


class ChildDied(Exception):
    """The text says how."""


def _enumerator(name: str) -> str:
    return name.upper().replace("-", "_")


class Caller:
    """Actions, ways and settings go by their names in native/protocol/probe.h, in lower case and with hyphens."""

    def __init__(self, abi: str, vdso: Vdso | None, with_libc: bool = False) -> None:
        self.arch, self.vdso = descriptor(abi), vdso
        if with_libc:
            script = os.path.join(os.path.dirname(__file__), "ctypes_child.py")
            command = [sys.executable, "-I", "-S", script, helper("probe.so"), *FUNCTIONS]
            pipe = subprocess.PIPE
            self.child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0)
        else:
            self.child = start_probe(abi, "serve", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.communicate()

    @staticmethod
    def _request(action: str, target: int, arguments: tuple[int, ...] = (), way: str = "vdso", count: int = 0) -> bytes:
        from vdsoscope._native.probe_protocol import Action, Request, Way

        request = Request(action=Action[_enumerator(action)], target=target, arguments=arguments, count=count)
        request.way = Way[_enumerator(way)]
        request.pointers = sum(isinstance(value, Pointer) << i for i, value in enumerate(arguments))
        return bytes(request)

    def syscall(self, name: str, *arguments: int) -> bytes:
        return self._request("syscall", self.number(name), arguments)

    def number(self, syscall: str) -> int:
        return syscall_numbers(self.arch.syscalls)[syscall]

    def offset(self, function: str) -> int:
        assert self.vdso
        return self.vdso.function(function).address - self.vdso.base

    def loop(self, way: str, target: int, count: int, *arguments: int) -> bytes:
        return self._request("loop", target, arguments, way, count)

    def marked(self, way: str, target: int, *arguments: int) -> bytes:
        return self._request("marked", target, arguments, way)

    def set_up(self, setting: str) -> str | None:
        """None, or why the child could not put itself under that."""
        from vdsoscope._native.probe_protocol import Setting

        try:
            error = self.run(self._request("set-up", Setting[_enumerator(setting)]))[0].result
        except ChildDied as death:
            return f"setting it up ended in {death}"
        return os.strerror(-error) if error else None

    def call(self, function: str, *arguments: int) -> bytes:
        return self._request("call", self.offset(function), arguments)

    def run(self, *requests: bytes) -> list[Reply]:
        """The child runs the requests back to back, which keeps a bracket of readings tight."""
        from vdsoscope._native import probe_protocol

        assert self.child.stdin and self.child.stdout
        answers = probe_protocol.Reply * len(requests)
        raw, wanted = b"", ctypes.sizeof(answers)
        try:
            self.child.stdin.write(b"".join(requests))
        except BrokenPipeError:
            raise ChildDied(describe_exit(self.child.wait())) from None
        ready = select.poll()
        ready.register(self.child.stdout, select.POLLIN)
        while len(raw) < wanted:
            if not ready.poll(1000 * _PATIENCE_SECONDS):
                raise ChildDied(f"no return within {_PATIENCE_SECONDS} s")
            if not (more := self.child.stdout.read(wanted - len(raw))):
                raise ChildDied(describe_exit(self.child.wait()))
            raw += more
        names = syscall_names(self.arch.syscalls)
        replies = []
        for reply in answers.from_buffer_copy(raw):
            syscalls = tuple(names.get(nr, str(nr)) for nr in reply.syscalls[: reply.syscall_count])
            ns = nanoseconds(reply.timing.end) - nanoseconds(reply.timing.start)
            replies.append(
                Reply(reply.result, bool(reply.errno_changed), syscalls, bytes(reply.memory), ns, reply.timing.cycles)
            )
        return replies

    def arm(self, witness: str) -> str | None:
        """None once the witness is in place and has caught its control; else why not."""
        try:
            return self.set_up(witness) or (None if self.control() else "it did not detect a test syscall")
        except ChildDied as death:
            return f"a test syscall ended in {death}"

    def control(self) -> bool:
        return self.run(self._request("control", self.number("getpid")))[0].syscalls == ("getpid",)


def witnessed_caller(
    stack: contextlib.ExitStack, vdso: Vdso, witnesses: Sequence[str], with_libc: bool = False
) -> tuple[Caller, str]:
    """A child under the first of these witnesses that works, and that one's name. `stack` ends the child."""
    refusals = []
    for witness in witnesses:
        caller = stack.enter_context(Caller(vdso.abi, vdso, with_libc))
        if (refusal := caller.arm(witness)) is None:
            return caller, witness
        refusals.append(f"{witness}: {refusal}")
    raise UnavailableError(
        f"cannot detect whether calls enter the kernel ({'; '.join(refusals)})",
        "Leave out --witness to try the other method."
        if len(witnesses) == 1
        else "Run outside the sandbox or emulator.",
    )
