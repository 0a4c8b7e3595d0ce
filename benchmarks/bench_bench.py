"""bench's figures beside independent C loops, and how long bench and doctor take."""

import json

from benchmarks.harness import VDSOSCOPE, measure, rounds, show
from fixtures.subjects import build

if __name__ == "__main__":
    print(__doc__)
    runs = rounds({"bench": [*VDSOSCOPE, "bench", "--quick", "--json"], "C": [build("plain_loops.c")]}, 3)
    ours = [row for run in runs["bench"] for row in json.loads(run.output)["results"] if row["abi"] != "i386"]
    theirs = [line.split() for run in runs["C"] for line in run.output.splitlines()]
    for key in dict.fromkeys((mechanism, call) for mechanism, call, _ in theirs):
        figure = min(row["ns"] for row in ours if (row["mechanism"], row["call"]) == key)
        peer = min(float(ns) for *name, ns in theirs if tuple(name) == key)
        show(f"{' '.join(key)}, off by", 100 * abs(figure / peer - 1), "%", 15)
    show("bench --quick", max(run.seconds for run in runs["bench"]), "s", 5)
    show("bench", measure([*VDSOSCOPE, "bench"]).seconds, "s", 30)
    show("doctor", measure([*VDSOSCOPE, "doctor"]).seconds, "s", 2)
