"""The options of `trace`, by the job that each is for."""

from typing import Annotated, Any

from typer import Argument, Option

_SUBJECT = "Attach instead of running a command"
_CALLS = "Choose the calls"
_COUNT = "Count the calls, and find who makes them"
_LOG = "Add to each line of the log"
_OUTPUT = "Output"


def _option(job: str, *flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel=job, **settings)


Words = Annotated[list[str] | None, Argument(metavar="[--] COMMAND...", help="The program to run, with its arguments.")]

Pids = Annotated[
    list[str] | None, _option(_SUBJECT, "-p", "--pid", metavar="PID,...", help="Attach to these running processes.")
]
Tree = Annotated[bool, _option(_SUBJECT, "--tree", help="With -p, also attach to existing descendants.")]
Cgroups = Annotated[
    list[str] | None, _option(_SUBJECT, "--cgroup", metavar="PATH", help="Attach to every process in this cgroup.")
]
Duration = Annotated[
    float | None, _option(_CALLS, "--duration", metavar="SECONDS", help="Detach after this many seconds.")
]

Only = Annotated[
    list[str] | None,
    _option(
        _CALLS,
        "-e",
        metavar="NAME,...",
        help="Trace only these calls. A NAME is a function such as time or clock_gettime:REALTIME, or one of wall, "
        "monotonic, cputime, random, vdso, syscall, vsyscall and io_uring. With ! in front, trace all except these.",
    ),
]
Everything = Annotated[bool, _option(_CALLS, "--all", help="Also trace syscalls, vsyscalls and io_uring.")]
NoVdso = Annotated[
    bool,
    _option(_CALLS, "--no-vdso", help="Hide the vDSO from the program, and show the syscalls that it makes instead."),
]

Count = Annotated[bool, _option(_COUNT, "-c", "--count", help="Print a table of counts instead of a log.")]
Keys = Annotated[
    list[str] | None,
    _option(_COUNT, "--by", metavar="KEY,...", help="Split the counts by thread, process, program or caller."),
]
Skip = Annotated[
    list[str] | None,
    _option(
        _COUNT,
        "--skip",
        metavar="PATTERN",
        help="When finding a caller, skip functions, files and libraries that match this glob.",
    ),
]
Native = Annotated[bool, _option(_COUNT, "--native", help="Show only native frames, without Python or JIT names.")]
Interval = Annotated[
    float | None,
    _option(_COUNT, "--interval", metavar="SECONDS", help="Print counts this often, and totals at the end."),
]
MaxCalls = Annotated[
    int | None,
    _option(
        _COUNT,
        "--max-calls",
        metavar="N",
        help="Exit with status 1 if there are more than N calls, or if the count is incomplete.",
    ),
]

ClockTime = Annotated[
    int, _option(_LOG, "-t", count=True, show_default=False, help="Show the time of day. -tt adds microseconds.")
]
Relative = Annotated[bool, _option(_LOG, "-r", help="Show the time since the previous call.")]
Durations = Annotated[bool, _option(_LOG, "-T", help="Show the time spent in each call.")]
Stacks = Annotated[bool, _option(_LOG, "-k", help="Show the stack of each call.")]

Path = Annotated[
    str | None, _option(_OUTPUT, "-o", "--output", metavar="FILE", help="Write to FILE instead of stderr.")
]
Format = Annotated[
    str | None,
    _option(
        _OUTPUT,
        "--format",
        metavar="FORMAT",
        help="Write text (the default), json, html, perfetto, folded or prometheus.",
    ),
]
Json = Annotated[bool, _option(_OUTPUT, "--json", help="Short for --format json.")]

ForceHook = Annotated[
    bool,
    Option(
        "--force-hook",
        help="Trace a process even if its seccomp filter may forbid the syscalls that trace makes inside it. "
        "The filter could then kill the process.",
    ),
]
Follow = Annotated[bool, Option("-f", help="Does nothing, because children are always followed.")]
