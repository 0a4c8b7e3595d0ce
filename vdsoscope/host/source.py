"""Which vDSO: this machine's, a process's or a file's."""

import os

from vdsoscope.arch import check_abi
from vdsoscope.errors import InputError
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import StrPath


def load(abi: str | None, pid: int | None, file: StrPath | None, index: int | None) -> tuple[Vdso, list[Vdso]]:
    """The chosen image, and all that its source holds."""
    if abi is not None:
        check_abi(abi)
    if pid is not None and file is not None:
        raise InputError("--pid and --file cannot be used together", "Give one of them.")
    if file is not None:
        from vdsoscope.image.files import images_in

        images = images_in(os.fspath(file))
    else:
        from vdsoscope.host.live import machine_vdso, process_vdso

        images = [machine_vdso(abi) if pid is None else process_vdso(pid)]
    return choose(images, abi, index), images


def choose(images: list[Vdso], abi: str | None, index: int | None) -> Vdso:
    choices = ", ".join(f"{n}: {image.abi}" for n, image in enumerate(images))
    fitting = [image for n, image in enumerate(images) if abi in (None, image.abi) and index in (None, n)]
    if not fitting:
        wanted = " ".join(filter(None, (abi, "vDSO", None if index is None else f"at index {index}")))
        raise InputError(f"{images[0].origin} has no {wanted}", f"It holds {choices}.")
    # A kernel's native image is its widest.
    return max(fitting, key=lambda image: image.elf.bits)
