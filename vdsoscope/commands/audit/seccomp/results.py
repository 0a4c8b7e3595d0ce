"""The results of `audit --seccomp`."""

from dataclasses import dataclass

from vdsoscope.gates import Gap

# What becomes of a call whose syscall is denied.
SERVED, FAILS, RETRIED = "served", "fails", "retried"
# The `failures` of a gate that has no finding, but cannot pass.
ONLY_GAPS = ("gaps",)


@dataclass(frozen=True)
class DeniedCall:
    """A vDSO function whose syscall is denied. `here` and `when_slow` are "served", "fails" or "retried"."""

    syscall: str
    abi: str
    clocks: tuple[str, ...]  # none if it takes no clock
    actions: tuple[str, ...]  # an errno's name, kill-process, kill-thread, trap, notify, trace or computed
    conditional: bool
    bypassed: bool  # the vDSO serves it here; getrandom, only once it has a key
    here: str  # with this machine's clocksource
    when_slow: str  # with one that user space cannot read
    note: str | None
    only_with: str | None = None  # the libcs with which it fails, if the others retry with an older syscall


@dataclass(frozen=True)
class RingBypass:
    """A denied syscall, and the io_uring operation that does its work from that version of Linux on."""

    syscall: str
    operation: str
    since: str


@dataclass(frozen=True)
class SeccompVerdict:
    """One profile, program or set of threads.

    `format` is "docker", "oci", "kubernetes", "systemd", "seccompiler", "minijail", "bpf" or "process".
    """

    source: str
    name: str | None
    format: str
    abis: tuple[str, ...]  # those that were judged
    calls: tuple[DeniedCall, ...]
    io_uring_open: bool  # a ring can be had
    io_uring: tuple[RingBypass, ...]
    warnings: tuple[str, ...]
    is_filtered: bool = True  # false for threads without a filter
    advice: str | None = None  # the lines that would allow the fallbacks, in a format that `fix` does not edit
    also_read: tuple[str, ...] = ()  # the unit and the drop-ins that were found beside the source
    is_complete: bool = True  # false if a part of it is a gap


@dataclass(frozen=True)
class SeccompAudit:
    """The syscalls that seccomp filters deny in vain, and those whose denial breaks a fallback."""

    mode: str
    bypassed: tuple[str, ...]  # denied, and served by the vDSO all the same
    fallback_denied: tuple[str, ...]  # denied, and needed once the clocksource is slow
    other_fallbacks_denied: tuple[str, ...]  # the others that are denied, and needed for some arguments on any machine
    conditional: tuple[str, ...]  # of those above: it depends on arguments, capabilities, runtime or supervisor
    io_uring_bypassed: tuple[str, ...] = ()  # denied, and a ring can do their work
    warnings: tuple[str, ...] = ()
    broken_here: tuple[str, ...] = ()  # the fallbacks whose denial makes calls fail on this machine as it is
    clocksource: str | None = None
    profiles: tuple[SeccompVerdict, ...] = ()  # the lists above are of them all
    failures: tuple[str, ...] = ()  # the keys of `fail_on` whose lists are not empty, or else "gaps" if there are any
    fixed: str | None = None  # with `fix`, the file's text with the fallbacks allowed
    gaps: tuple[Gap, ...] = ()  # what could not be read or judged
