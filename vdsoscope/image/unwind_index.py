"""Where functions start, from .eh_frame_hdr. Stripped files keep it.

pyelftools does not read this index, and takes seconds to parse all of a large .eh_frame.
"""

from collections.abc import Iterator

from vdsoscope.image.elf import PT_GNU_EH_FRAME, Damaged, Elf, Section

_USUAL_ENCODING = b"\x01\x1b\x03\x3b"  # the only one that linkers emit with a table


def frame_table(file: Elf) -> list[tuple[int, int]]:
    """Each function's start and its FDE's address, in order. Empty if there is no sound table."""
    for segment in file.segments_of(PT_GNU_EH_FRAME):
        try:
            if file.read(segment.offset, 4, "") == _USUAL_ENCODING:
                (count,) = file.unpack("I", segment.offset + 8, "")
                rows = file.table("ii", segment.offset + 12, count, "")
                return [(segment.address + start, segment.address + fde) for start, fde in rows]
        except Damaged:
            break
    section = file.section(".eh_frame")  # a static program has no index
    return sorted(_walk(file, section)) if section and section.offset + section.size <= len(file.data) else []


def _walk(file: Elf, section: Section) -> Iterator[tuple[int, int]]:
    head, at = file.layout("IIi"), 0
    while at + head.size <= section.size:
        length, common, begin = head.unpack_from(file.data, section.offset + at)
        if common and length:
            yield section.address + at + 8 + begin, section.address + at
        at += 4 + length


def function_size(file: Elf, start: int, fde: int) -> int:
    """0 if the FDE does not use 32-bit pc-relative addresses, as nearly all do."""
    try:
        begin, size = file.unpack("iI", file.offset_of(fde + 8, ""), "")
    except Damaged:
        return 0
    return int(size) if fde + 8 + begin == start else 0
