"""What the kernel lets this user sample, in words, with the remedies."""

import errno
import os
from collections.abc import Iterator

from vdsoscope.errors import UnavailableError
from vdsoscope.gates import Gap
from vdsoscope.host.process import CAP_PERFMON, CAP_SYS_ADMIN, has_capability, in_container, read_text, status_of

_SETTING = "kernel.perf_event_paranoid"
_MOST_OPEN_LEVEL = 2  # that still lets a user sample. Debian, Ubuntu and Android have levels above it
_INSTEAD = "'vdsoscope trace' needs no perf events."


def _paranoid_level() -> int | None:
    level = read_text("/proc/sys/kernel/perf_event_paranoid")
    return int(level) if level else None


def _is_privileged() -> bool:
    is_in_first_namespace = (read_text("/proc/self/uid_map") or "0 0 4294967295").split() == ["0", "0", "4294967295"]
    return is_in_first_namespace and (has_capability(CAP_SYS_ADMIN) or has_capability(CAP_PERFMON))


def _be_privileged() -> str:
    return "Run with CAP_PERFMON" if os.geteuid() == 0 else "Run with sudo"


def no_events(error: int) -> UnavailableError:
    level, cause = _paranoid_level(), os.strerror(error)
    if error == errno.EMFILE:
        return UnavailableError(
            "top needs a file descriptor for each CPU, and the limit is too low", "Raise ulimit -n."
        )
    if error == errno.EACCES and level is not None and level > _MOST_OPEN_LEVEL and not _is_privileged():
        return UnavailableError(
            f"perf events are forbidden: {_SETTING} is {level}",
            f"{_be_privileged()}, or have an administrator set {_SETTING}={_MOST_OPEN_LEVEL}. {_INSTEAD}",
        )
    if level is None:
        return UnavailableError(
            f"this kernel has no perf events ({cause})", f"Use one that was built with CONFIG_PERF_EVENTS. {_INSTEAD}"
        )
    if status_of("self").get("Seccomp", "0") != "0" or in_container():
        return UnavailableError(
            f"perf events are forbidden: the container's or sandbox's seccomp policy refuses them ({cause})",
            f"Allow perf_event_open there: for Docker, --cap-add=PERFMON. {_INSTEAD}",
        )
    if error in (errno.EACCES, errno.EPERM):
        return UnavailableError(
            f"perf events are forbidden, although {_SETTING} is {level}",
            f"Look for SELinux or AppArmor denials of perf_event in the audit log. {_INSTEAD}",
        )
    return UnavailableError(f"cannot open a perf event: {cause}", f"Run outside any emulator. {_INSTEAD}")


def no_rings(error: int) -> UnavailableError:
    return UnavailableError(
        f"cannot lock memory for the samples: {os.strerror(error)}",
        "End this user's other profilers, or raise ulimit -l or kernel.perf_event_mlock_kb.",
    )


def why_refused(error: int) -> tuple[str, str]:
    """The cause and the remedy."""
    if error in (errno.EMFILE, errno.ENFILE):
        return (
            "it has too many threads, and each needs a file descriptor for each CPU",
            "Raise ulimit -n, or run with sudo.",
        )
    if error in (errno.EACCES, errno.EPERM):
        return "it belongs to another user, is not dumpable, or has privileges that you lack", "Run with sudo."
    return f"the kernel refused to sample it ({os.strerror(error)})", "Run with sudo."


def no_processes(only_pid: int | None, error: int) -> UnavailableError:
    cause, remedy = why_refused(error)
    which = f"process {only_pid}" if only_pid else "any of these processes"
    return UnavailableError(f"cannot sample {which}: {cause}", remedy)


def _remedy_for_level(needed_level: int) -> str:
    level = _paranoid_level()
    if level is not None and level > needed_level:
        return f"{_be_privileged()}: {_SETTING} is {level}, and without privileges it must be {needed_level} or less."
    return "Look for the security policy that refuses it."


def gaps_in_access(scope: str, sees_kernel: bool, has_brief_threads: bool) -> Iterator[Gap]:
    if scope == "user":
        yield Gap("other users' processes", "only your own processes are sampled", _remedy_for_level(0))
    if has_brief_threads:
        yield Gap("short-lived threads", "some ended before their first sample", _remedy_for_level(0))
    if not sees_kernel:
        reason = "it cannot be sampled, so fallbacks are unknown and shares cover only user time"
        yield Gap("kernel time", reason, _remedy_for_level(1))
