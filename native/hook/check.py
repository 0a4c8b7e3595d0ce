"""A hook's .text is copied into other processes as it is, so a linker's silent mistake would crash those."""

from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

# What a linker adds for a loader. The hook has none, and reads none of them.
_FOR_A_LOADER = {".dynsym", ".dynstr", ".dynamic", ".hash", ".gnu.hash", ".eh_frame_hdr", ".relro_padding"}


def fault_of(path: Path) -> str | None:
    """What is wrong with the hook in that file, if anything."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        if elf["e_type"] != "ET_DYN":
            return "it is not linked"
        filled = [section for section in elf.iter_sections() if section["sh_size"]]
        loaded = {section.name for section in filled if section["sh_flags"] & SH_FLAGS.SHF_ALLOC}
    if ".text" not in loaded:
        return "it is empty"
    if outside := sorted(loaded - _FOR_A_LOADER - {".text"}):
        return f"it is not linked into one block, as it also has {', '.join(outside)}"
    return None
