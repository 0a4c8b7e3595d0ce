"""audit of node with its libraries, beside objdump and grep on node alone; of bun, beside node; and of all /usr/bin.

bun has no unwind tables, and a thousand raw syscalls or more. It is measured if it is in PATH.
"""

import json
import os
import shutil

from benchmarks.harness import VDSOSCOPE, fastest, measure, show

SITES = r"\t(syscall|sysenter|int +\$0x80|rdtscp?|rdrand|rdseed|rdpid)\b"


def size_with_libraries(report: str) -> int:
    (target,) = json.loads(report)["targets"]
    return sum(map(os.path.getsize, (target["path"], *target["libraries"])))


if __name__ == "__main__":
    print(__doc__)
    if node := shutil.which("node"):
        node = os.path.realpath(node)
        peer = ["sh", "-c", f"objdump -d {node} | grep -P '{SITES}'"]
        runs = fastest({"audit": [*VDSOSCOPE, "audit", "--json", node], "objdump": peer}, 2)
        show(f"audit of {os.path.getsize(node) / 1e6:.0f} MB", runs["audit"].seconds, "s")
        show("audit / objdump", runs["audit"].seconds / runs["objdump"].seconds, "x", 1 / 8)
        show("memory", runs["audit"].megabytes, "MB", 300)
        ours = {int(f["address"], 16) for f in json.loads(runs["audit"].output)["targets"][0]["findings"]}
        for line in runs["objdump"].output.splitlines():
            if int(line.partition(":")[0], 16) not in ours:
                print(f"  objdump alone, to be checked for data: {' '.join(line.split())}")
    if node and (bun := shutil.which("bun")):
        runs = fastest({path: [*VDSOSCOPE, "audit", "--json", path] for path in (node, bun)}, 3)
        show(f"audit of bun, {os.path.getsize(bun) / 1e6:.0f} MB", runs[bun].seconds, "s")
        per_byte = {path: run.seconds / os.path.getsize(path) for path, run in runs.items()}
        show("bun / node, for their sizes", per_byte[bun] / per_byte[node], "x", 2)
        per_byte = {path: run.seconds / size_with_libraries(run.output) for path, run in runs.items()}
        show("the same, with their libraries' sizes", per_byte[bun] / per_byte[node], "x")
    whole = measure([*VDSOSCOPE, "audit", "--json", "/usr/bin"])
    show(f"/usr/bin, {len(json.loads(whole.output)['targets']):,} programs", whole.seconds, "s")
