"""Compare a report with what fixtures/programs/python_callers.py says of itself."""

import json
from collections import Counter


def own_stacks(output):
    """The subject's, innermost first."""
    stacks = Counter()
    for line in output.splitlines():
        stacks.update({tuple(map(tuple, json.loads(stack))): count for stack, count in json.loads(line).items()})
    assert len(stacks) > 100
    return stacks


def innermost(stacks):
    return Counter(stack[0] for stack in stacks.elements())


def place(frame):
    return frame["symbol"], frame["file"], frame["line"]


def callers_in(report):
    totals = Counter()
    for row in report["calls"]:
        totals[place(row["caller"])] += row["count"]
    return totals
