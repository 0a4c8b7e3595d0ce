"""The text of `info`."""

from typing import TYPE_CHECKING

from vdsoscope.render.screen import Screen

if TYPE_CHECKING:
    from vdsoscope.commands.info.report import Info

_NO_SECTIONS = "The section headers are missing. Only 'dump --symbols' needs them."


def show_info(screen: Screen, info: "Info") -> None:
    screen.heading(f"{info.soname} from {info.source}", gap=False)
    facts = {
        "ABI": f"{info.abi}, ELF{info.class_}, {info.endian}-endian",
        "kernel": info.kernel_version or "not recorded",
        "build id": info.build_id or "not recorded",
        "size": f"{info.size:,} bytes, linked at {info.link_address:#x}",
        "sha256": info.sha256,
        "hash style": " and ".join(info.hash_styles),
        "versions": " ".join(info.versions) or "none",
    }
    screen.table([((key, "dim"), value) for key, value in facts.items()], indent=2)
    for note in filter(None, (info.limits, info.remark)):
        screen.line("  ", (note, "yellow"))
    if len(info.images) > 1:
        screen.heading("vDSOs in this file (choose one with --abi or --index)")
        shown = {info.sha256: "shown above"}
        rows = [(str(i.index), i.abi, f"{i.size:,}", i.build_id or "", shown.get(i.sha256, "")) for i in info.images]
        screen.table(rows, (">index", "ABI", ">bytes", "build id", ""), indent=2)
    if screen.is_short:
        screen.line()
        if not info.sections:
            screen.line(_NO_SECTIONS)
        screen.line((f"Add -v for its ELF segments{', sections' * bool(info.sections)} and notes.", "dim"))
    else:
        _show_structure(screen, info)


def _show_structure(screen: Screen, info: "Info") -> None:
    screen.heading("Segments")
    rows = [(s.type, s.flags, hex(s.offset), hex(s.address), f"{s.file_size:,}") for s in info.segments]
    screen.table(rows, ("type", "flags", ">offset", ">address", ">bytes"), indent=2)
    screen.heading("Sections")
    if info.sections:
        rows = [(s.name, s.type, s.flags, hex(s.address), f"{s.size:,}") for s in info.sections]
        screen.table(rows, ("name", "type", "flags", ">address", ">bytes"), indent=2)
    else:
        screen.line("  ", _NO_SECTIONS)
    if info.notes:
        screen.heading("Notes")
        screen.table([(n.owner, n.name or f"type {n.type:#x}", n.value or "(empty)") for n in info.notes], indent=2)
