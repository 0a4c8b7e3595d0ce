"""An image's unstripped twin: true names and source lines."""

from vdsoscope.image.vdso import Vdso
from vdsoscope.values import StrPath


class Twin:
    path: str
    functions: dict[int, str]  # by link address

    def place(self, address: int) -> tuple[str | None, int | None]:
        """The file and the line."""
        return None, None


def find_twin(vdso: Vdso, debug_file: StrPath | None = None) -> Twin | None:
    return None
