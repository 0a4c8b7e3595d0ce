"""The vDSO images in a file."""

from vdsoscope.errors import InputError
from vdsoscope.image.elf import Damaged
from vdsoscope.image.vdso import MAX_IMAGE, NotVdso, Vdso


def images_in(path: str) -> list[Vdso]:
    try:
        with open(path, "rb") as file:
            return [Vdso(file.read(MAX_IMAGE), path)]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "Check the path and its permissions.") from None
    except NotVdso as error:
        raise InputError(f"{path} is {error}, not a vDSO", "Give a dump made by 'vdsoscope dump'.") from None
    except Damaged as error:
        raise InputError(f"{path} is no whole vDSO: {error}", "Dump it again with 'vdsoscope dump'.") from None
