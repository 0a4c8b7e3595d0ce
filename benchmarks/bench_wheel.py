"""What tracing costs with the helpers of the wheel in dist/, beside those of this checkout's build."""

import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from benchmarks.harness import rounds, show
from fixtures.subjects import build

ROOT = Path(__file__).resolve().parent.parent
MODES = {"-c": ["-c"], "--by caller": ["-c", "--by", "caller"], "log": []}
THREADS = ("1", "2")
CALLS = "500000"
ROUNDS = 20
LIMIT = 1.05


def unpack(wheel: Path, folder: Path) -> None:
    """The checkout's Python code with the wheel's helpers, so that only the compiler differs."""
    shutil.copytree(ROOT / "vdsoscope", folder / "vdsoscope", ignore=shutil.ignore_patterns("_native"))
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if name.startswith("vdsoscope/_native/"):
                os.chmod(archive.extract(name, folder), 0o755)


def compare(unpacked: Path, mode: str, threads: str) -> None:
    trace = ["-m", "vdsoscope", "trace", *MODES[mode], "-o", os.devnull, build("timed.c"), "clock", CALLS, threads]
    commands = {
        name: ["env", "-C", str(tree), sys.executable, *trace] for name, tree in [("source", ROOT), ("wheel", unpacked)]
    }
    cost = {name: min(float(run.output) for run in runs) for name, runs in rounds(commands, ROUNDS).items()}
    what = f"{mode}, {threads} thread(s): wheel / source ({cost['source']:.0f} ns)"
    show(what, cost["wheel"] / cost["source"], "x", LIMIT)


def main() -> None:
    wheel = next(ROOT.glob(f"dist/vdsoscope-*-manylinux*_{os.uname().machine}.whl"), None)
    if wheel is None:
        raise SystemExit("dist/ has no wheel for this machine: run 'make wheels'")
    with tempfile.TemporaryDirectory() as folder:
        unpack(wheel, Path(folder))
        for threads in THREADS:
            for mode in MODES:
                compare(Path(folder), mode, threads)


if __name__ == "__main__":
    print(__doc__)
    main()
