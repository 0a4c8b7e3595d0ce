"""A disassembly as a control-flow graph in DOT."""

from collections.abc import Iterator

from vdsoscope.listing.results import DisassembledFunction, Disassembly, Instruction
from vdsoscope.values import printable

_FILLS = {"kernel-entry": "#ffd6d6", "counter-read": "#ecd9ff", "vvar-access": "#d9f2ff"}
_MEANINGS = {"kernel-entry": "enters the kernel", "counter-read": "reads a counter", "vvar-access": "reads [vvar]"}
_EDGES = r"green arrow: a branch that is taken\lblack arrow: what follows otherwise\ldashed arrow: a call\l"


def _quoted(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _blocks(function: DisassembledFunction) -> list[list[Instruction]]:
    blocks: list[list[Instruction]] = []
    for insn in (i for i in function.instructions if i.reached):
        before = blocks[-1][-1] if blocks else None
        if (
            before
            and not insn.label
            and before.successors == (insn.address,)
            and before.target is None
            and before.block == insn.block
        ):
            blocks[-1].append(insn)
        else:
            blocks.append([insn])
    return blocks


def _legend() -> Iterator[str]:
    yield '  subgraph cluster_legend {\n    label="Legend";'
    for number, (kind, colour) in enumerate(_FILLS.items()):
        yield f'    legend{number} [label="{_MEANINGS[kind]}", fillcolor="{colour}"];'
    yield f'    legend_edges [shape=plaintext, label="{_EDGES}"];'
    yield "  }"


def _lines(listing: Disassembly) -> Iterator[str]:
    yield "digraph vdso {"
    yield '  node [shape=box, style=filled, fillcolor=white, fontname="monospace", fontsize=10];'
    yield from _legend()
    every = []
    for function in listing.functions:
        title = function.name + " (inferred)" * function.inferred
        yield f'  subgraph cluster_{function.address:x} {{\n    label="{_quoted(title)}";'
        for block in _blocks(function):
            lines = "".join(
                _quoted(f"{i.address:x}  {i.text}{f'  ; {i.brief}' if i.brief else ''}") + "\\l" for i in block
            )
            lines = _quoted(f"# {block[0].block}") + "\\l" + lines if block[0].block else lines
            fill = next((colour for kind, colour in _FILLS.items() if any(i.kind == kind for i in block)), "white")
            yield f'    b{block[0].address:x} [label="{lines}", fillcolor="{fill}"];'
            every.append(block)
        yield "  }"
    starts = {block[0].address for block in every}
    for block in every:
        last = block[-1]
        for following in filter(starts.__contains__, last.successors):
            taken = following == last.target and len(last.successors) > 1
            yield f"  b{block[0].address:x} -> b{following:x}{' [color=darkgreen]' * taken};"
        if last.target in starts and last.target not in last.successors:
            yield f"  b{block[0].address:x} -> b{last.target:x} [style=dashed];"
    yield "}"


def to_dot(result: Disassembly) -> str:
    """The control-flow graph that `disasm --dot` prints, for Graphviz."""
    return "".join(f"{line}\n" for line in _lines(result))
