"""A function's code as lines of text that stay the same when it, or the data that it reads, moves."""

import re

from vdsoscope.arch.base import RAW, Insn
from vdsoscope.image.flow import Reach
from vdsoscope.image.layout import Layout

_NUMBER = re.compile(r"(?: [-+] |-)?\b(?:0x[0-9a-f]+|\d+)\b")
_LAST_NUMBER = re.compile(r"#?-?(?:0x[0-9a-f]+|\d+)$")
_MEMORY = re.compile(r"\[[^\]]*\]|-?\w*\([^)]*\)")
_NEAR = 1 << 20


def _text(layout: Layout, reach: Reach, insn: Insn, names: dict[int, str]) -> str:
    arch, vdso = layout.arch, layout.vdso
    text = insn.text.replace(" ptr ", " ")
    if insn.target is not None:
        return _LAST_NUMBER.sub(lambda _: names.get(arch.code_address(insn.target or 0), "elsewhere"), text)
    if insn.mnemonic == RAW and abs(int.from_bytes(insn.raw[:4], arch.endian, signed=True)) < _NEAR:
        return ".data"  # a distance to something
    if access := reach.accesses.get(insn.pc):
        offsets = sorted(map(vdso.offset_of, access[1].choices))
        places = dict.fromkeys(f"[vvar]+{offset % 4096:#x}" if offset < 0 else "the image" for offset in offsets)
        bare, found = _MEMORY.subn(lambda operand: _NUMBER.sub("", operand[0]), text)
        return f"{bare if found else _LAST_NUMBER.sub('', text)}  ; {' or '.join(places)}"
    return _NUMBER.sub("", text) if insn.pc in reach.make_addresses else text


def normal_form(layout: Layout, pc: int) -> list[str]:
    reach, arch = layout.reach(pc), layout.arch
    bodies = sorted(layout.bodies([reach], everything=False), key=lambda body: body.address != arch.code_address(pc))
    names = {body.address: layout.names.get(body.address, f"helper_{n}") for n, body in enumerate(bodies)}
    names[arch.code_address(pc)] = "start"
    code = [insn for body in bodies for insn in body.instructions]
    targets = {arch.code_address(insn.target) for insn in code if insn.target is not None}
    labelled = [insn.address for insn in code if insn.address in targets and insn.address not in names]
    names |= {address: f".L{n}" for n, address in enumerate(labelled, 1)}
    lines = []
    for insn in code:
        if insn.address in names:
            lines.append(f"{names[insn.address]}:")
        if not arch.is_padding(insn):
            lines.append(f"  {_text(layout, reach, insn, names)}")
    return lines
