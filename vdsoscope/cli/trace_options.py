"""The options of `trace`, by the job that each is for."""

from typing import Annotated, Any

from typer import Argument, Option

_SUBJECT = "What to attach to, instead of running a command"
_CALLS = "Which calls"
_COUNT = "Count the calls, and find who makes them"
_LOG = "Add to each line of the log"
_OUTPUT = "Output"


def _option(job: str, *flags: str, **settings: Any) -> Any:
    return Option(*flags, rich_help_panel=job, **settings)


Words = Annotated[list[str] | None, Argument(metavar="[--] COMMAND...", help="The program to run.")]

Pids = Annotated[list[str] | None, _option(_SUBJECT, "-p", "--pid", metavar="PID,...", help="These running processes.")]
Tree = Annotated[bool, _option(_SUBJECT, "--tree", help="With -p: their existing descendants too.")]
Cgroups = Annotated[list[str] | None, _option(_SUBJECT, "--cgroup", metavar="PATH", help="Every process in a cgroup.")]
Duration = Annotated[float | None, _option(_CALLS, "--duration", metavar="SECONDS", help="Detach after this long.")]

Only = Annotated[
    list[str] | None,
    _option(
        _CALLS,
        "-e",
        metavar="NAME,...",
        help="Only these: wall, monotonic, cputime, random, a FUNCTION[:CLOCK] or a kind; !NAME for all but.",
    ),
]
Everything = Annotated[bool, _option(_CALLS, "--all", help="Syscalls, vsyscalls and io_uring too.")]
NoVdso = Annotated[bool, _option(_CALLS, "--no-vdso", help="Hide the vDSO; show the syscalls made instead.")]

Count = Annotated[bool, _option(_COUNT, "-c", "--count", help="Print a table of counts, not a log.")]
Keys = Annotated[
    list[str] | None,
    _option(_COUNT, "--by", metavar="KEY,...", help="Count by thread, process, program or caller too."),
]
Skip = Annotated[
    list[str] | None,
    _option(_COUNT, "--skip", metavar="PATTERN", help="Look past functions, files or objects that match this glob."),
]
Native = Annotated[bool, _option(_COUNT, "--native", help="Only frames of machine code.")]
Interval = Annotated[
    float | None, _option(_COUNT, "--interval", metavar="SECONDS", help="A count this often, then the whole.")
]
MaxCalls = Annotated[
    int | None, _option(_COUNT, "--max-calls", metavar="N", help="Exit 1 on more calls, or an incomplete count.")
]

ClockTime = Annotated[
    int, _option(_LOG, "-t", count=True, show_default=False, help="The time of day; -tt in microseconds.")
]
Relative = Annotated[bool, _option(_LOG, "-r", help="The time since the call before.")]
Durations = Annotated[bool, _option(_LOG, "-T", help="The time spent in the call.")]
Stacks = Annotated[bool, _option(_LOG, "-k", help="The call's stack.")]

Path = Annotated[str | None, _option(_OUTPUT, "-o", "--output", metavar="FILE", help="Write here, not to stderr.")]
Format = Annotated[
    str | None,
    _option(_OUTPUT, "--format", metavar="FORMAT", help="text (default), json, html, perfetto, folded or prometheus."),
]
Json = Annotated[bool, _option(_OUTPUT, "--json", help="Short for --format json.")]

ForceHook = Annotated[bool, Option("--force-hook", help="Hook even under an unknown seccomp filter.")]
Follow = Annotated[bool, Option("-f", help="Changes nothing: children are always followed.")]
