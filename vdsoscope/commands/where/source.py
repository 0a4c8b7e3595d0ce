"""The image that `where` looks in, with the core that it came from."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from typing import NamedTuple

from vdsoscope.errors import InputError
from vdsoscope.host.source import load
from vdsoscope.image.core_state import CoreState
from vdsoscope.image.cores import CoreVdso, CoreWithoutVdso
from vdsoscope.image.elf import PF_W, PF_X, Damaged, Elf
from vdsoscope.image.vdso import MAX_IMAGE, Region, Vdso
from vdsoscope.opening import open_input
from vdsoscope.shortages import cannot_read
from vdsoscope.values import StrPath


class Source(NamedTuple):
    image: Vdso | CoreWithoutVdso  # such a core can still have crashed in the vsyscall page
    core: CoreState | None
    origin: str

    def data_pages(self) -> tuple[Region, ...]:
        if not isinstance(self.image, Vdso):
            return ()
        if not self.core or not self.image.placement:
            return tuple(region for region in self.image.regions if region.name.startswith("[vvar"))
        # A core names no special mapping. They are what lies just before the image, read-only and of no file.
        start = base = self.image.placement.address
        while before := self.core.mapping_at(start - 1):
            if before.flags & (PF_W | PF_X) or not before.flags or self.core.file_at(before.address):
                break
            if base - before.address > MAX_IMAGE:
                break
            start = before.address
        return (Region("[vvar]", start - base, 0),) if start < base else ()


def _reopened(core: Elf, path: str, stack: contextlib.ExitStack) -> Elf:
    if isinstance(core.data, bytes):
        return core
    try:
        with open_input(path) as file:
            return Elf(stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))
    except OSError as error:
        raise cannot_read(path, error) from None


@contextlib.contextmanager
def open_source(abi: str | None, pid: int | None, file: StrPath | None, index: int | None) -> Iterator[Source]:
    image: Vdso | CoreWithoutVdso
    try:
        image = load(abi, pid, file, index)[0]
    except CoreWithoutVdso as error:
        image = error
    path = os.fspath(file or "")
    origin = image.origin if isinstance(image, Vdso) else path
    if not isinstance(image, CoreVdso | CoreWithoutVdso):
        yield Source(image, None, origin)
        return
    try:
        with contextlib.ExitStack() as stack:
            yield Source(image, CoreState(_reopened(image.core, path, stack)), origin)
    except Damaged as error:
        raise InputError(f"cannot read the crash in {origin}: {error}", "Give the address that gdb shows.") from None
