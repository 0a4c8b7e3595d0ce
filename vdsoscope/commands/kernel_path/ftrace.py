"""A private tracefs instance that is removed however we end, and the text that its tracers write."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from vdsoscope.errors import UnavailableError
from vdsoscope.host.process import read_text

_FSOPEN, _FSCONFIG, _FSMOUNT, _CREATE = 430, 431, 432, 6
# It outlives even a SIGKILL of ours, which closes its stdin.
_JANITOR = """
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
os.mkdir(sys.argv[1])
try:
    os.write(1, b"!")
    os.read(0, 1)
finally:
    for _ in range(100):
        try:
            os.rmdir(sys.argv[1])
            break
        except OSError:
            time.sleep(0.1)
"""
_GRAPH = re.compile(r"(?:([\d.]+) us)?\s*\|\s+(?:(\})|([\w.$]+)(?: \[\w+\])?\(.*\)\s*(\{)?)")
_FLAT = re.compile(r": ([\w.$]+)(?:\(.*\))?(?: \[\w+\])? <-([\w.$]+)")


@dataclass
class Node:
    name: str
    ns: int | None = None
    children: "list[Node]" = field(default_factory=list)

    def walk(self, depth: int = 0) -> "Iterator[tuple[Node, int]]":
        yield self, depth
        for child in self.children:
            yield from child.walk(depth + 1)


def _tracefs() -> int:
    """Where it is not mounted, a mount that no path leads to serves, and changes nothing."""
    for line in (read_text("/proc/self/mounts") or "").split("\n"):
        if line.split()[2:3] == ["tracefs"] and os.access(line.split()[1], os.W_OK):
            return os.open(line.split()[1], os.O_PATH)
    syscall, zero = ctypes.CDLL(None, use_errno=True).syscall, ctypes.c_long(0)
    context = mount = syscall(_FSOPEN, b"tracefs", 1)
    if context >= 0:
        mount = -1 if syscall(_FSCONFIG, context, _CREATE, zero, zero, zero) else syscall(_FSMOUNT, context, 1, zero)
        os.close(context)
    if mount < 0:
        raise UnavailableError(
            f"tracefs cannot be mounted: {os.strerror(ctypes.get_errno())}",
            "Run as root outside any container, on a kernel built with CONFIG_FUNCTION_TRACER.",
        )
    return int(mount)


@contextlib.contextmanager
def instance() -> Iterator[str]:
    root = _tracefs()
    try:
        folder, pipe = f"/proc/self/fd/{root}/instances/vdsoscope-{os.getpid()}", subprocess.PIPE
        command = [sys.executable, "-I", "-S", "-c", _JANITOR, folder]
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=[root], start_new_session=True
        ) as janitor:
            if not (janitor.stdout and janitor.stdout.read(1)):
                raise UnavailableError(
                    "cannot make a tracefs instance", "Run as root, on a kernel that is not locked down."
                )
            yield folder
    finally:
        os.close(root)


def parse_graph(text: str) -> list[Node]:
    top = Node("")
    stack = [top]
    for found in filter(None, (_GRAPH.search(line) for line in text.split("\n") if not line.startswith("#"))):
        microseconds, closes, name, opens = found.groups()
        ns = round(float(microseconds) * 1000) if microseconds else None
        if not closes:
            stack[-1].children.append(node := Node(name, ns))
            stack += [node] * bool(opens)
        elif len(stack) > 1:
            stack.pop().ns = ns
    return top.children


def parse_flat(text: str) -> list[Node]:
    """The function tracer gives only each function's caller. One that it cannot trace is entry code."""
    top = Node("")
    stack = [top]
    for name, caller in _FLAT.findall(text):
        depth = next((n for n in range(len(stack) - 1, 0, -1) if stack[n].name == caller), 0)
        stack[depth].children.append(node := Node(name))
        stack[depth + 1 :] = [node]
    return top.children
