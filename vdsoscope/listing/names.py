"""Names for internal functions, by what they do."""

from vdsoscope.arch.base import RETURN
from vdsoscope.image.layout import Body
from vdsoscope.listing.meaning.exports import Meanings
from vdsoscope.listing.meaning.topics import Topic

# The first whose topics a function has all of.
_BY_TOPICS = (
    ({Topic.CHACHA}, "chacha20_blocks"),
    ({Topic.GENERATION, Topic.COPY}, "make_random_bytes"),
    ({Topic.CHOOSE, Topic.SCALE}, "read_chosen_clock"),
    ({Topic.BEGIN, Topic.SCALE}, "read_fine_clock"),
    ({Topic.COARSE}, "read_coarse_clock"),
    ({Topic.MODE, Topic.COUNTER}, "read_cycles"),
    ({Topic.PVCLOCK, Topic.HVCLOCK}, "read_paravirtual_cycles"),
    ({Topic.PVCLOCK}, "read_pvclock_cycles"),
    ({Topic.HVCLOCK}, "read_hvclock_cycles"),
    ({Topic.CHOOSE, Topic.DATA}, "read_clock_resolution"),
)


def _loads_own_address(body: Body) -> bool:
    """i386 has no addressing by the program counter, so it calls this to learn where it is."""
    code = body.instructions
    return len(code) > 1 and code[0].mnemonic == "mov" and code[0].operands.endswith("[esp]") and code[1].flow == RETURN


def inferred_name(body: Body, meanings: Meanings) -> str | None:
    if _loads_own_address(body):
        return f"own_address_to_{body.instructions[0].ops[0]}"
    topics = meanings.topics_in(insn.pc for insn in body.instructions)
    name = next((name for needed, name in _BY_TOPICS if needed <= topics), None)
    known = [meanings.by_pc[insn.pc] for insn in body.instructions if insn.pc in meanings.by_pc]
    if name and name.endswith("_clock") and all(meaning.in_namespace for meaning in known):
        return f"{name}_in_namespace"
    return name
