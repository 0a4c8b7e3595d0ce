"""Programs that unpack or load their real code when they start."""

import zlib

from vdsoscope.image import elf
from vdsoscope.programs.program import Program, Span

_DOTNET_BUNDLE_MARK = bytes.fromhex("8b1202b96a612038727b930214d7a032")
_EDGE = 4096  # packers sign the start or the end of the file
_UPX_SIGNATURE = b"UPX!"
_PYINSTALLER_COOKIE = b"MEI\x0c\x0b\x0a\x0b\x0e"
_SMALLEST_SAMPLE, _LARGEST_SAMPLE = 2048, 1 << 20
_INCOMPRESSIBLE = 0.8  # machine code shrinks to about half


def _looks_compressed(program: Program) -> bool:
    largest = max(program.loaded, key=lambda span: span.size, default=None)
    if largest is None or largest.size < _SMALLEST_SAMPLE:
        return False
    sample = program.bytes_at(largest.address, _LARGEST_SAMPLE)
    return len(zlib.compress(sample, 1)) > _INCOMPRESSIBLE * len(sample)


def _has_pyinstaller_archive(program: Program) -> bool:
    """It follows the loaded part, which holds the same bytes in order to find it."""
    loaded_end = max((span.offset + span.size for span in program.loaded), default=0)
    return program.data.find(_PYINSTALLER_COOKIE, max(loaded_end, len(program.data) - 16 * _EDGE)) >= 0


def packer_of(program: Program) -> str | None:
    """The name of the packer, or words that stand for one. None for a program that is not packed."""
    if _has_pyinstaller_archive(program):
        return "PyInstaller"
    if program.elf.sections:
        return None
    if _UPX_SIGNATURE in program.data[:_EDGE] or _UPX_SIGNATURE in program.data[-_EDGE:]:
        return "UPX"
    if not program.frames and _looks_compressed(program):
        return "an unknown packer"
    return None


def is_dotnet_host(program: Program) -> bool:
    """Whether it is the native program that .NET's SDK puts beside an application's assemblies, or around them."""
    writable = [Span(s.address, s.offset, s.filesz) for s in program.elf.loads[:64] if s.flags & elf.PF_W]
    return next(program.find(_DOTNET_BUNDLE_MARK, writable), None) is not None
