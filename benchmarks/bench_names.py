"""Name a thousand call sites, with their inlined frames, in a libpython of 30 MB (or FILE), beside addr2line."""

import glob
import itertools
import random
import sys

from benchmarks.harness import fastest, show
from vdsoscope.programs.program import Program, mapped

SITES = 1000
X86_CALL = b"\xe8"
NAMING = """
import sys
from vdsoscope.engine.callers.native import NativeObject
from vdsoscope.programs.roots import OpenFile
file = OpenFile(sys.argv[1])
library = NativeObject(sys.argv[1], file.program.data, file=file)
for address in sys.argv[2:]:
    print(*(frame.line or "?" for frame in library.frames(int(address, 16))))
"""


def call_sites(path: str) -> list[str]:
    with mapped(path) as data:
        program = Program(data)
        starts = {start for start, _ in program.frames}
        if program.elf.abi == "x86_64":
            offsets = ((at, program.bytes_at(at + 1, 4)) for at in program.find(X86_CALL, program.code))
            calls = [at for at, raw in offsets if at + 5 + int.from_bytes(raw, "little", signed=True) in starts]
        else:
            words = itertools.chain(*(range(span.address, span.address + span.size, 4) for span in program.code))
            calls = [at for at in words if program.bytes_at(at, 4)[3] >> 2 == 0b100101]  # bl
    return [hex(at) for at in random.Random(0).sample(calls, min(SITES, len(calls)))]


def lines_of_addr2line(output: str) -> list[list[str]]:
    sites: list[list[str]] = []
    for line in output.splitlines():
        if not line.startswith(" (inlined by)"):
            sites.append([])
        sites[-1].append(line.partition(" (discriminator")[0].rpartition(":")[2])
    return sites


if __name__ == "__main__":
    print(__doc__)
    for path in sys.argv[1:] or glob.glob(".cache/conda/python-3.12/lib/libpython3.12.so.1.0"):
        sites = call_sites(path)
        peer = ["addr2line", "-ifCp", "-e", path, *sites]
        runs = fastest({"ours": [sys.executable, "-c", NAMING, path, *sites], "addr2line": peer}, 3)
        show("vdsoscope, with Python's start", runs["ours"].seconds, "s", 2)
        show("vdsoscope / addr2line", runs["ours"].seconds / runs["addr2line"].seconds, "x")
        pairs = zip(runs["ours"].output.splitlines(), lines_of_addr2line(runs["addr2line"].output), strict=True)
        show("sites whose every line is addr2line's", 100 * sum(a.split() == b for a, b in pairs) / len(sites), "%")
