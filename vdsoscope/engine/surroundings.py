"""The environment, folder and streams in which a command starts."""

import contextlib
import ctypes
import errno
import itertools
import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any

from vdsoscope.errors import InputError
from vdsoscope.values import StrPath

Stream = int | IO[Any] | None


class CannotRun(InputError):
    """The command was not found (127), or could not be executed (126)."""

    def __init__(self, command: str, error: int) -> None:
        missing = error == errno.ENOENT
        remedy = "Check its name, its interpreter and PATH." if missing else "Check that it is an executable program."
        super().__init__(f"cannot run {command}: {os.strerror(error)}", remedy)
        self.exit_status = 127 if missing else 126


def _check_stream(name: str, stream: Stream) -> None:
    if stream == subprocess.PIPE:
        raise InputError(
            f"{name} cannot be subprocess.PIPE: nothing could read or write the pipe until the command has ended",
            "Give an open file, a descriptor or subprocess.DEVNULL.",
        )
    if stream is None or stream == subprocess.DEVNULL or (name, stream) == ("stderr", subprocess.STDOUT):
        return
    try:
        os.fstat(stream if isinstance(stream, int) else stream.fileno())
    except (OSError, ValueError, AttributeError):
        raise InputError(
            f"{name} is not an open file with a descriptor", "Give one from open(), or subprocess.DEVNULL."
        ) from None


def _variable(name: str, value: str) -> bytes:
    with contextlib.suppress(TypeError, ValueError):
        variable = os.fsencode(name) + b"=" + os.fsencode(value)
        if b"=" not in os.fsencode(name) and b"\0" not in variable:
            return variable
    raise InputError(
        f"{name!r} cannot be set as an environment variable", "Give strings with no NUL, and no '=' in the name."
    )


def _our_variables() -> list[bytes]:
    """Return the variables that a child would inherit. os.environ lacks those that C code has set."""
    variables = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    if not variables:
        return []
    return list(itertools.takewhile(lambda each: each is not None, (variables[n] for n in itertools.count())))


@dataclass(frozen=True)
class Surroundings:
    """Each field means what it does for subprocess.run. With None, the command inherits ours."""

    env: Mapping[str, str] | None = None
    cwd: StrPath | None = None
    stdin: Stream = None
    stdout: Stream = None
    stderr: Stream = None

    def __post_init__(self) -> None:
        if self.cwd is not None and not (os.path.isdir(self.cwd) and os.access(self.cwd, os.X_OK)):
            raise InputError(f"cannot start a command in {os.fspath(self.cwd)}", "Give a folder that you can enter.")
        for name in ("stdin", "stdout", "stderr"):
            _check_stream(name, getattr(self, name))
        if self.env is not None:
            self.variables()  # raises for an impossible variable before anything is started

    def variables(self) -> list[bytes]:
        """Return the command's variables, each as NAME=VALUE."""
        return _our_variables() if self.env is None else [_variable(*pair) for pair in self.env.items()]

    def find(self, name: str) -> str:
        """Find the command's file, using the PATH and the folder that the command will have."""
        here = os.fspath(self.cwd or "")
        wanted = os.path.join(here, name) if "/" in name else name
        folders = os.pathsep.join(os.path.join(here, folder or os.curdir) for folder in os.get_exec_path(self.env))
        if path := shutil.which(wanted, path=folders):
            return path
        exists = shutil.which(wanted, os.F_OK, folders) or ("/" in name and os.path.exists(wanted))
        raise CannotRun(name, errno.EACCES if exists else errno.ENOENT)
