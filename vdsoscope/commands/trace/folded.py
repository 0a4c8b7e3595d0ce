"""Counts by stack, in the format of flame-graph tools."""

from collections import Counter

from vdsoscope.calls import spell
from vdsoscope.commands.trace.results import Trace
from vdsoscope.values import printable


def to_folded(result: Trace) -> str:
    """A line for each stack of a count with `stacks=True`: its frames, outermost first, and how many calls it made."""
    totals: Counter[str] = Counter()
    for row in result.calls:
        owner = [f"{row.program or 'process'}-{row.tid or row.pid}"] if row.pid else []
        if not owner and "program" in result.occasion.by:
            owner = [row.program or "unknown"]
        leaf = spell(row.function, row.clock) + f"_[{row.kind}]" * (row.kind != "vdso")
        totals[";".join(printable(frame).replace(";", ",") for frame in (*owner, *(row.stack or ()), leaf))] += (
            row.count
        )
    return "".join(f"{stack} {calls}\n" for stack, calls in sorted(totals.items()))
