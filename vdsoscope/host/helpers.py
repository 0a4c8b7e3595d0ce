"""Find and run the native helpers."""

import contextlib
import errno
import functools
import os
import resource
import signal
import subprocess
from collections.abc import Iterable
from typing import Any

from vdsoscope.errors import UnavailableError
from vdsoscope.host.process import status_of
from vdsoscope.shortages import remedy_for

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
NATIVE_ABI = os.uname().machine
LIVE_ABIS = {"x86_64": ("x86_64", "i386"), "aarch64": ("aarch64",)}.get(NATIVE_ABI, ())
KILLED_BY_FILTER = "SIGSYS"  # as describe_exit gives it


class No32BitPrograms(UnavailableError):
    """The kernel does not run them at all."""


def is_filtered() -> bool:
    """Whether this process, and so each helper, is under a seccomp filter."""
    return status_of("self").get("Seccomp", "0") != "0"


@functools.cache
def _newest_source() -> float:
    """When the C sources last changed, if this is a checkout."""
    sources = os.path.join(os.path.dirname(_PACKAGE), "native")
    if not os.path.exists(os.path.join(sources, "hatch_build.py")):
        return 0
    files = (os.path.join(folder, name) for folder, _, names in os.walk(sources) for name in names)
    return max(os.path.getmtime(file) for file in files if not file.endswith((".py", ".pyc")))


def helper(name: str) -> str:
    path = os.path.join(_PACKAGE, "_native", name)
    if not LIVE_ABIS:
        raise UnavailableError(f"live commands do not run on {NATIVE_ABI}", "Use --file with a dump instead.")
    if not os.path.exists(path) or os.path.getmtime(path) < _newest_source():
        raise UnavailableError(
            f"the helper {name} is missing or older than its source",
            "Run 'make' in a checkout, or reinstall vdsoscope.",
        )
    return path


def environment_for_helper(*needed: str) -> dict[str, str]:
    """Ours, without the loader's variables: a library that is preloaded for the user's program must not run in it."""
    return {name: value for name, value in os.environ.items() if not name.startswith("LD_") or name in needed}


def check_live_abi(abi: str | None) -> str:
    from vdsoscope.arch import check_abi

    if abi is not None and check_abi(abi) not in LIVE_ABIS:
        raise UnavailableError(
            f"vdsoscope has no {abi} helper for this {NATIVE_ABI} machine",
            f"Choose {' or '.join(LIVE_ABIS)}, or read an image with --file or --pid.",
        )
    return abi or NATIVE_ABI


def cannot_run(name: str, error: OSError) -> UnavailableError:
    remedy = remedy_for(error, "Install vdsoscope on a file system that is not mounted noexec.")
    return UnavailableError(f"cannot run the helper {name}: {error.strerror}", remedy)


def start_probe(abi: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen([helper(f"probe-{abi}"), *arguments], stdout=subprocess.PIPE, **options)
    except OSError as error:
        if error.errno == errno.ENOEXEC and abi != NATIVE_ABI:
            raise No32BitPrograms(
                "this kernel does not run 32-bit programs",
                "Boot with ia32_emulation=1, on a kernel built with CONFIG_IA32_EMULATION.",
            ) from None
        raise cannot_run(f"probe-{abi}", error) from None


def leave_no_cores() -> None:
    """For this process and all its helpers, one of which a filter may kill at its first syscall."""
    with contextlib.suppress(ValueError, OSError):  # the hard limit is 0 already
        resource.setrlimit(resource.RLIMIT_CORE, (1, 1))  # unlike 0, it stops a piped core too


def describe_exit(status: int) -> str:
    """A helper's failure in words: it exits with an errno, or 128 plus a fault's signal."""
    if 0 < status <= 128:
        return os.strerror(status)
    number = -status if status < 0 else status - 128
    return signal.Signals(number).name if 0 < number < 32 else f"status {status}"


def nanoseconds(time: Iterable[int]) -> int:
    """Of a time as the probe reports it."""
    seconds, fraction = time
    return seconds * 10**9 + fraction


def try_mechanism(name: str, abi: str = NATIVE_ABI) -> str | None:
    """None if it works here, else how it failed."""
    with start_probe(abi, "try", name) as child:
        return describe_exit(child.returncode) if child.wait() else None
