"""Write a file whole or not at all."""

import contextlib
import os
import stat

from vdsoscope.errors import InputError
from vdsoscope.shortages import cannot_write


def save(path: str, content: bytes, replace: bool) -> None:
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe holds nothing to lose
            with open(path, "wb") as device:
                device.write(content)
        elif os.path.lexists(path) and not replace:
            raise InputError(f"{path} exists", "Add --force to replace it, or choose another name with -o.")
        else:
            _replace(os.path.realpath(path) if os.path.basename(path) else path, content)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise cannot_write(path, error) from None


def _replace(path: str, content: bytes) -> None:
    draft = os.path.join(os.path.dirname(path), f".vdsoscope-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            file.write(content)
            with contextlib.suppress(FileNotFoundError):
                os.chmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
