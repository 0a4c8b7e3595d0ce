"""Reading a kernel image beside its bare unpacking, and a huge core beside a small one."""

import struct
import tempfile
from pathlib import Path

import vdsoscope
from benchmarks.harness import VDSOSCOPE, fastest, show
from fixtures.elf_writer import core_file

INFO = [*VDSOSCOPE, "info", "--file"]


def kernel(path: Path, scratch: str) -> None:
    image = path.read_bytes()
    start, size = struct.unpack_from("<II", image, 0x248)
    Path(scratch, "payload").write_bytes(image[start + 512 * (image[0x1F1] + 1) :][: size - 4])
    runs = fastest({"info": [*INFO, str(path)], "unpack": ["zstd", "-qt", f"{scratch}/payload"]}, 3)
    show(f"info on {path.parent.name}", runs["info"].seconds, "s", 3)
    show("that / zstd unpacking its payload", runs["info"].seconds / runs["unpack"].seconds, "x")


def cores(scratch: str) -> None:
    image = vdsoscope.dump()
    for name, heap in (("small", 0), ("huge", 10 << 30)):
        start, end_at, end = core_file(image.abi, image.data, heap)
        with open(f"{scratch}/{name}", "wb") as file:
            file.write(start)
            file.seek(end_at)
            file.write(end)
    runs = fastest({name: [*INFO, f"{scratch}/{name}"] for name in ("small", "huge")}, 9)
    show("a 10 GB core / a small one, time", runs["huge"].seconds / runs["small"].seconds, "x", 1.1)
    show("a 10 GB core / a small one, memory", runs["huge"].megabytes / runs["small"].megabytes, "x", 1.1)


if __name__ == "__main__":
    print(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        cores(folder)
        found = sorted(Path(".cache/guests").glob("linux-*-amd64/vmlinuz"))
        for each in found:
            kernel(each, folder)
        if not found:
            print("  kernels: skipped; 'make test-guests' downloads them")
