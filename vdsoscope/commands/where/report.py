"""Name the places that were asked for, or the one where a core's process crashed."""

import contextlib
from collections.abc import Iterable, Sequence

from vdsoscope.commands.where.evidence import Mismatch, is_all_32_bit
from vdsoscope.commands.where.lines import NoBase, Reader, frames_of
from vdsoscope.commands.where.places import Atlas
from vdsoscope.commands.where.results import Whereabouts
from vdsoscope.commands.where.source import Source, open_source
from vdsoscope.commands.where.vsyscalls import VSYSCALL_RANGE
from vdsoscope.errors import InputError
from vdsoscope.image.core_state import CRASH_ABIS
from vdsoscope.image.elf import Damaged
from vdsoscope.image.vdso import Vdso
from vdsoscope.listing.annotate import list_code
from vdsoscope.listing.debug_file import find_debug_file
from vdsoscope.values import StrPath


def _crash_without_vdso(source: Source) -> Whereabouts | None:
    from vdsoscope.commands.where.crash import find_crash

    if source.core and source.core.file.abi in CRASH_ABIS:
        finding = find_crash(source.core, None)
        if finding and (finding.crash.kind == "vsyscall" or finding.crash.pc in VSYSCALL_RANGE):
            return Whereabouts(source.core.file.abi, source.origin, (), finding.crash)
    return None


def _read(reader: Reader, addresses: Sequence[str], lines: Sequence[str], debug_path: str | None) -> Whereabouts:
    places = [reader.demand(text) for text in addresses if not reader.describes_module(text)]
    passed_over = unplaced = mismatched = 0
    first_unplaced = mismatch = None
    for line in filter(str.strip, lines):
        try:
            if place := reader.place_in(line):
                places.append(place)
            else:
                passed_over += 1
        except NoBase as error:
            first_unplaced = first_unplaced or error
            unplaced += 1
        except Mismatch as error:
            mismatch = mismatch or str(error)
            mismatched += 1
    if first_unplaced and not places and not mismatch:
        raise first_unplaced
    vdso, passed_over = reader.vdso, passed_over + mismatched
    return Whereabouts(
        vdso.abi, vdso.origin, tuple(places), None, passed_over, unplaced, debug_path, mismatched, mismatch
    )


def look_up(
    source: Source, addresses: Sequence[str], lines: Sequence[str] | None, debug_file: StrPath | None
) -> Whereabouts:
    asked = bool(addresses) or lines is not None
    texts = [*addresses, *(lines or ())]
    frames = frames_of(texts)
    if is_all_32_bit(frames.values()):
        source = source.narrowed()
    vdso = source.image
    if not isinstance(vdso, Vdso):
        with contextlib.suppress(Damaged):  # that it has no vDSO is the first thing to say
            if not asked and (result := _crash_without_vdso(source)):
                return result
        raise vdso
    if not asked and not source.core:
        raise InputError(
            "there is no address to look up",
            "Give an address such as 0x7a3, a core file or a log, or pipe in the output of 'perf script'.",
        )
    debug = find_debug_file(vdso, debug_file)
    atlas = Atlas(vdso, list_code(vdso, None, debug_file=debug).functions, source.data_pages())
    debug_path = debug.path if debug else None
    if source.core and not asked:
        from vdsoscope.commands.where.crash import find_crash

        crash, offset = find_crash(source.core, vdso, source.hooked) or (None, None)
        found = () if offset is None else (atlas.place(offset),)
        return Whereabouts(vdso.abi, vdso.origin, found, crash, debug_file=debug_path)
    return _read(Reader(atlas, frames, texts), addresses, lines or (), debug_path)


def where(
    addresses: int | str | Iterable[int | str] = (),
    *,
    log: str | None = None,
    abi: str | None = None,
    pid: int | None = None,
    file: StrPath | None = None,
    index: int | None = None,
    debug_file: StrPath | None = None,
) -> Whereabouts:
    """What is at each address, and at those in the text `log`. With neither, where the core `file` crashed, and why.

    An address that names no place in the vDSO is an error; a line of `log` that names none is only counted.
    """
    each = [addresses] if isinstance(addresses, int | str) else addresses
    texts = [hex(address) if isinstance(address, int) else address for address in each]
    with open_source(abi, pid, file, index) as source:
        return look_up(source, texts, None if log is None else log.splitlines(), debug_file)
