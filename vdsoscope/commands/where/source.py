"""The image that `where` looks in, with the core that it came from."""

import contextlib
import mmap
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vdsoscope.errors import InputError, VdsoscopeError
from vdsoscope.host.process import Process
from vdsoscope.host.source import load
from vdsoscope.image.core_state import CoreState
from vdsoscope.image.cores import CoreVdso, CoreWithoutVdso
from vdsoscope.image.elf import PF_W, PF_X, Damaged, Elf
from vdsoscope.image.unhooking import HOOK_SIZE, Unhooked, unhooked
from vdsoscope.image.vdso import MAX_IMAGE, Region, Vdso
from vdsoscope.opening import open_input
from vdsoscope.shortages import cannot_read
from vdsoscope.values import StrPath


class Source(NamedTuple):
    image: Vdso | CoreWithoutVdso  # such a core can still have crashed in the vsyscall page
    core: CoreState | None
    origin: str
    hooked: Unhooked | None = None  # if the process was traced or warped; `image` is then without our patches
    others: tuple[Vdso, ...] | None = ()  # that the user's options allow too. None: this machine's, not yet loaded

    def narrowed(self) -> "Source":
        """With the 32-bit image of the same kernel, if there is one."""
        others = self.others
        if others is None:
            try:
                others = (load("i386", None, None, None)[0],)
            except VdsoscopeError:  # then each line says that it is of a 32-bit program
                return self
        narrow = (image for image in others if image.elf.bits == 32 and image.abi != "x32")
        return self._replace(image=next(narrow, self.image))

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


def _hooks_in_core(core: CoreState) -> Iterator[tuple[int, bytes]]:
    for mapping in core.mappings:
        if mapping.flags & PF_X and mapping.filesz == HOOK_SIZE:
            yield mapping.address, core.read(mapping.address, HOOK_SIZE)


def _hooks_in_process(pid: int, image: Vdso) -> Iterator[tuple[int, bytes]]:
    for mapping in image.placement.maps if image.placement else ():
        if mapping.perms == "r-xp" and not mapping.inode and mapping.end - mapping.start == HOOK_SIZE:
            yield mapping.start, Process(pid).read(mapping.start, HOOK_SIZE) or b""


def _without_hook(source: Source, mappings: Iterable[tuple[int, bytes]]) -> Source:
    with contextlib.suppress(Damaged):
        if isinstance(source.image, Vdso) and (found := unhooked(source.image, mappings)):
            return source._replace(image=found.image, hooked=found)
    return source


@contextlib.contextmanager
def open_source(abi: str | None, pid: int | None, file: StrPath | None, index: int | None) -> Iterator[Source]:
    image: Vdso | CoreWithoutVdso
    try:
        image, images = load(abi, pid, file, index)
    except CoreWithoutVdso as error:
        image = error
    path = os.fspath(file or "")
    origin = image.origin if isinstance(image, Vdso) else path
    if not isinstance(image, CoreVdso | CoreWithoutVdso):
        if pid is not None:
            yield _without_hook(Source(image, None, origin), _hooks_in_process(pid, image))
        elif abi is None and index is None:
            yield Source(image, None, origin, others=None if file is None else tuple(images))
        else:
            yield Source(image, None, origin)
        return
    try:
        with contextlib.ExitStack() as stack:
            core = CoreState(_reopened(image.core, path, stack))
            yield _without_hook(Source(image, core, origin), _hooks_in_core(core))
    except Damaged as error:
        raise InputError(f"cannot read the crash in {origin}: {error}", "Give the address that gdb shows.") from None
