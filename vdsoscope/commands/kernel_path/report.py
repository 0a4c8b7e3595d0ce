"""Which kernel functions one call runs."""

import os
from dataclasses import dataclass

from vdsoscope import progress
from vdsoscope.calls import FUNCTIONS, VSYSCALLS, parse_call
from vdsoscope.commands.kernel_path import ftrace
from vdsoscope.commands.kernel_path.ftrace import Node
from vdsoscope.errors import InputError, UnavailableError
from vdsoscope.host.caller import ChildDied
from vdsoscope.host.helpers import NATIVE_ABI
from vdsoscope.host.process import read_text
from vdsoscope.host.timing.cases import I386_ONLY, MECHANISMS, Case
from vdsoscope.host.timing.workshop import CannotRun, Job, Workshop
from vdsoscope.values import suggest

_OTHERS = {"getpid": "syscall", "write": "syscall", "nop": "io_uring", "empty": "function-call"}
_ROUNDS = 7
_INITIAL_PID_NAMESPACE = "pid:[4026531836]"


@dataclass(frozen=True)
class KernelFunction:
    """One function on a path through the kernel, and how deeply it is nested."""

    name: str
    depth: int
    ns: int | None  # with its callees, and the tracer's own cost


@dataclass(frozen=True)
class KernelPath:
    """The kernel functions that one call ran, in order, and the ftrace tracer that saw them."""

    call: str
    mechanism: str
    tracer: str
    functions: tuple[KernelFunction, ...]


def _cases(call: str, mechanism: str | None) -> list[Case]:
    """In order of preference."""
    name, clock = parse_call(call, [*FUNCTIONS, *_OTHERS])
    if mechanism is not None and mechanism not in MECHANISMS:
        raise InputError(f"there is no mechanism '{mechanism}'", suggest(mechanism, list(MECHANISMS)))
    clock = 1 if clock is None and name in FUNCTIONS and FUNCTIONS[name].takes_clock else clock
    own = {"vdso": FUNCTIONS, "libc": FUNCTIONS, "vsyscall": VSYSCALLS, "io_uring": ["nop"], "function-call": ["empty"]}
    if mechanism and name not in own.get(mechanism, [*FUNCTIONS, "getpid", "write"]):
        raise InputError(f"the mechanism {mechanism} cannot call {name}", "Leave out --mechanism.")
    ways = [mechanism] if mechanism else [_OTHERS[name]] if name in _OTHERS else ["vdso", "syscall"]
    narrow = mechanism in I386_ONLY or name.endswith("64")
    return [Case(way, name, clock, "i386" if narrow else "x86_64" if way == "vsyscall" else NATIVE_ABI) for way in ways]


def _names(trees: list[Node]) -> list[str]:
    return [node.name for tree in trees for node, _ in tree.walk()]


def _call_in(trees: list[Node]) -> list[Node] | None:
    """Between the first two marks lies only the way out of the kernel. After the second, that and then the call."""
    marks = [n for n, tree in enumerate(trees) if any(name.endswith("sys_getppid") for name in _names([tree]))]
    if len(marks) != 3:
        return None
    control, window = trees[marks[0] + 1 : marks[1]], trees[marks[1] + 1 : marks[2]]
    rest = window[len(control) :]
    return rest if [tree.name for tree in window[: len(control)]] == [tree.name for tree in control] else None


def _record(job: Job, folder: str) -> tuple[str, list[Node]]:
    def put(name: str, value: object) -> None:
        with open(f"{folder}/{name}", "w") as file:
            file.write(str(value))

    available = (read_text(f"{folder}/available_tracers") or "").split()
    if not (tracer := next((name for name in ("function_graph", "function") if name in available), None)):
        raise UnavailableError("this kernel has no function tracer", "Use one built with CONFIG_FUNCTION_TRACER.")
    if os.readlink("/proc/self/ns/pid") != _INITIAL_PID_NAMESPACE:
        raise UnavailableError(
            "ftrace filters by the host's pids, which cannot be seen from here", "Run outside the container."
        )
    put("tracing_on", 0)
    put("set_ftrace_pid", job.caller.run(job.caller.syscall("getpid"))[0].result)
    progress.report("Starting ftrace", 0, _ROUNDS)
    put("current_tracer", tracer)
    found = []
    for done in range(5 * _ROUNDS):
        progress.report("Tracing", done, _ROUNDS)
        put("trace", "")
        put("tracing_on", 1)
        job.caller.run(job.caller.marked(job.way, job.target, *job.arguments))
        put("tracing_on", 0)
        parse = ftrace.parse_graph if tracer == "function_graph" else ftrace.parse_flat
        if (call := _call_in(parse(read_text(f"{folder}/trace") or ""))) is not None:
            found.append(call)
        if len(found) == _ROUNDS:
            break
    if not found:
        raise UnavailableError(
            "ftrace did not record the syscalls that mark the start and end of the call",
            "Check that kernel.ftrace_enabled is 1.",
        )
    # An interrupt only ever adds functions.
    return tracer, min(found, key=lambda trees: (len(_names(trees)), sum(tree.ns or 0 for tree in trees)))


def kernel_path(call: str, *, mechanism: str | None = None) -> KernelPath:
    """The kernel functions that one call runs, from ftrace. It needs root."""
    cases = _cases(call, mechanism)
    if os.geteuid():
        raise UnavailableError("kernel-path uses ftrace, which needs root", "Run it with sudo.")
    with Workshop() as workshop:
        for case in cases:
            try:
                job = workshop.prepare(case, may_fail=True)
                break
            except CannotRun as error:
                reason = error
        else:
            raise UnavailableError(
                f"{call} cannot be made by {case.mechanism}: {reason}", "Choose another --mechanism."
            )
        try:
            with ftrace.instance() as folder:
                tracer, trees = _record(job, folder)
        except OSError as error:
            message = f"cannot use ftrace's {os.path.basename(error.filename or 'settings')}: {error.strerror}"
            raise UnavailableError(message, "Use a kernel that is not locked down, outside any container.") from None
        except ChildDied as death:
            raise UnavailableError(f"the call ended in {death}", "Choose another --mechanism.") from None
    functions = tuple(KernelFunction(node.name, depth, node.ns) for tree in trees for node, depth in tree.walk())
    return KernelPath(case.call, case.mechanism, tracer, functions)
