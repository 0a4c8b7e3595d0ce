"""An image's identity and structure."""

import hashlib
from dataclasses import dataclass

from elftools.elf.descriptions import describe_p_flags, describe_sh_flags

from vdsoscope.host.source import load
from vdsoscope.image import elf
from vdsoscope.image.vdso import Vdso
from vdsoscope.values import Address, StrPath, decode_name


@dataclass(frozen=True)
class Segment:
    """One program header of an image."""

    type: str
    flags: str
    offset: int
    address: Address
    file_size: int
    memory_size: int


@dataclass(frozen=True)
class Section:
    """One section header of an image."""

    name: str
    type: str
    flags: str
    address: Address
    size: int


@dataclass(frozen=True)
class Note:
    """One ELF note of an image, with its value as text."""

    owner: str
    type: int
    name: str | None
    value: str


@dataclass(frozen=True)
class ImageSummary:
    """One of the images that a source holds. `index` picks it."""

    index: int
    abi: str
    build_id: str | None
    size: int
    sha256: str


@dataclass(frozen=True)
class Info:
    """An image's identity and structure. `class_` is its ELF class, 32 or 64."""

    source: str
    abi: str
    class_: int
    endian: str
    soname: str
    build_id: str | None
    kernel_version: str | None
    size: int
    sha256: str
    link_address: Address
    hash_styles: tuple[str, ...]
    versions: tuple[str, ...]
    segments: tuple[Segment, ...]
    sections: tuple[Section, ...] | None  # None: the image has no usable section headers
    notes: tuple[Note, ...]
    images: tuple[ImageSummary, ...]
    limits: str | None = None  # what is missing, for an ABI whose code cannot be read
    remark: str | None = None  # what is odd about the image


def _note(vdso: Vdso, owner: str, kind: int, content: bytes) -> Note:
    if (owner, kind, len(content)) == ("Linux", 0, 4):
        code = int.from_bytes(content, vdso.elf.endian)
        return Note(owner, kind, "kernel version", f"{code >> 16}.{code >> 8 & 255}.{code & 255}")
    if (owner, kind) == ("Linux", 0x100):
        return Note(owner, kind, "build salt", decode_name(content.rstrip(b"\0")))
    return Note(owner, kind, {("GNU", 3): "build id", ("GNU", 5): "properties"}.get((owner, kind)), content.hex())


def _type_name(value: str | int) -> str:
    return value.partition("_")[2] if isinstance(value, str) else hex(value)


def _structure(vdso: Vdso) -> tuple[tuple[Segment, ...], tuple[Section, ...] | None]:
    segments = []
    for h in vdso.elf.program_headers():
        flags = describe_p_flags(h.p_flags).replace(" ", "")
        segments.append(Segment(_type_name(h.p_type), flags, h.p_offset, Address(h.p_vaddr), h.p_filesz, h.p_memsz))
    sections = []
    headers = vdso.elf.section_headers() if vdso.elf.sections else ()
    for named, h in list(zip(vdso.elf.sections, headers, strict=True))[1:]:
        flags = describe_sh_flags(h.sh_flags)
        sections.append(Section(named.name, _type_name(h.sh_type), flags, Address(h.sh_addr), h.sh_size))
    return tuple(segments), tuple(sections) or None


def describe(vdso: Vdso, images: list[Vdso]) -> Info:
    summaries = tuple(
        ImageSummary(n, image.abi, image.build_id, len(image.data), hashlib.sha256(image.data).hexdigest())
        for n, image in enumerate(images)
    )
    notes = tuple(_note(vdso, *note) for note in vdso.notes)
    segments, sections = _structure(vdso)
    styles = (("sysv", elf.DT_HASH), ("gnu", elf.DT_GNU_HASH))
    return Info(
        source=vdso.origin,
        abi=vdso.abi,
        class_=vdso.elf.bits,
        endian=vdso.elf.endian,
        soname=vdso.soname,
        build_id=vdso.build_id,
        kernel_version=next((note.value for note in notes if note.name == "kernel version"), None),
        size=len(vdso.data),
        sha256=summaries[images.index(vdso)].sha256,
        link_address=Address(vdso.base),
        hash_styles=tuple(style for style, tag in styles if tag in vdso.elf.tags),
        versions=tuple(vdso.elf.version_definitions().values()),
        segments=segments,
        sections=sections,
        notes=notes,
        images=summaries,
        limits=None if vdso.arch.decodes else vdso.arch.limits,
        remark=None if vdso.elf.type == elf.ET_DYN else "Its ELF type is ET_EXEC. A vDSO is normally ET_DYN.",
    )


def info(
    *, abi: str | None = None, pid: int | None = None, file: StrPath | None = None, index: int | None = None
) -> Info:
    """Which image this is: identity, segments, sections and notes."""
    return describe(*load(abi, pid, file, index))
