"""Whether a file in a folder that is not a program may have programs packed inside it."""

import re
import zipfile
import zlib

from vdsoscope.commands.audit.inputs import scripts
from vdsoscope.commands.audit.inputs.refusals import (
    START,
    UNPACK_TAR,
    UNZIP,
    Archive,
    HoldsCode,
    NotAProgram,
    Refusal,
    check_not_managed,
    identify,
    is_elf_program,
    is_pe,
    may_hold_code,
    unpacked_start,
)
from vdsoscope.commands.audit.unread import EVERY_KIND
from vdsoscope.image import compression
from vdsoscope.image.elf import Buffer

_ZIP_MAGIC = b"PK\x03\x04"
_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_TAR_NAME = re.compile(r"\.(tar(\.(gz|xz|bz2|zst|lz|lz4|lzo|lzma|Z|br))?|t[gx]z|tbz2?|tzst)$")
_KINDS_OF_WINDOWS = frozenset(("instruction", "shared-data", "syscall"))  # all that an unpacked PE file can hide
# zipfile unpacks the other methods in pieces of any size, which a small file can make fill the memory.
_SAFE_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)  # RuntimeError: encrypted


def _hidden_by_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> frozenset[str]:
    """The kinds of finding that it could have if it were unpacked."""
    if member.is_dir() or member.filename.endswith(".class"):  # a folder of jars has a million classes
        return frozenset()
    if member.compress_type not in _SAFE_METHODS:
        return EVERY_KIND
    with archive.open(member) as file:
        start = file.read(START)
    if is_pe(start):
        try:
            check_not_managed(start)
        except Refusal:
            return EVERY_KIND
        return _KINDS_OF_WINDOWS
    is_script = member.external_attr >> 16 & 0o111 and scripts.first_line(start) is not None
    is_unknown = compression.format_at(start, 0) and not unpacked_start(start)
    is_archive = may_hold_code(start) and isinstance(identify(start), Archive)
    return EVERY_KIND if is_elf_program(start) or is_script or is_archive or is_unknown else frozenset()


def _zip_file(real: str, found: NotAProgram) -> NotAProgram:
    """Many kinds of document are zip files, and so are jars and wheels, so the start of each member is read."""
    hides: frozenset[str] = frozenset()
    try:
        with zipfile.ZipFile(real) as archive:
            if library := next(filter(_SHARED_LIBRARY.search, archive.namelist()), None):
                raise Refusal(f"it is an archive with native code in it, such as {library}", UNZIP)
            for member in archive.infolist():
                hides |= _hidden_by_member(archive, member)
                if hides == EVERY_KIND:
                    break
    except _BAD_ZIP:
        return Archive(f"{found} that is damaged or encrypted", UNZIP)
    if hides:
        return Archive(f"{found} that may hold programs", UNZIP, hides)
    return HoldsCode(f"{found} with no native programs in it", found.remedy)


def pass_over(data: Buffer, real: str) -> NotAProgram:
    """Most such files are data, and are not worth identifying. Raises a Refusal for a zip file with a library."""
    if data[:4] == _ZIP_MAGIC:
        return _zip_file(real, identify(data))
    if may_hold_code(data) and isinstance(found := identify(data), HoldsCode):
        return found
    if len(data) and _TAR_NAME.search(real):  # an old format, a compression that is not read, or a damaged file
        return Archive("it is named like a tar archive", UNPACK_TAR)
    return NotAProgram("it is not a program", "Give one.")
