"""Write the wheels that install with no compiler: `python -m native.wheels FOLDER [MACHINE...]`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from native.toolchains import MACHINES, PORTABLE_VARIABLE, WHEELS_GLIBC

ROOT = Path(__file__).resolve().parent.parent


def _copy_sources(tree: Path) -> None:
    for folder in ("vdsoscope", "native"):
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("_native", "__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tree)


def check_tag(wheel: Path, machine: str) -> None:
    """auditwheel names the oldest glibc that the helpers can do with. The dependencies ask for a newer one."""
    command = [sys.executable, "-m", "auditwheel", "show", "--json", str(wheel)]
    done = subprocess.run(command, capture_output=True, text=True)  # it warns of the i386 helpers, which use no libc
    if done.returncode:
        raise SystemExit(f"auditwheel cannot check {wheel.name}:\n{done.stdout}{done.stderr}")
    earned = json.loads(done.stdout)["overall_tag"]
    match = re.fullmatch(rf"manylinux_(\d+)_(\d+)_{machine}", earned)
    if not match or (int(match[1]), int(match[2])) > WHEELS_GLIBC:
        raise SystemExit(f"{wheel.name} does not earn its tag: auditwheel gives it {earned}")


def build_wheel(machine: str, folder: Path) -> Path:
    """In a copy of the sources, so that the checkout keeps its own helpers."""
    with tempfile.TemporaryDirectory() as name:
        tree = Path(name)
        _copy_sources(tree)
        command = [sys.executable, "-c", "import hatchling.build; hatchling.build.build_wheel('dist')"]
        environment = {**os.environ, PORTABLE_VARIABLE: machine}
        if subprocess.run(command, cwd=tree, env=environment).returncode:
            raise SystemExit(f"the {machine} wheel was not built")
        (wheel,) = tree.glob("dist/*.whl")
        check_tag(wheel, machine)
        folder.mkdir(parents=True, exist_ok=True)
        for older in folder.glob(f"vdsoscope-*-manylinux*_{machine}.whl"):  # a pattern must name one wheel to pip
            older.unlink()
        return Path(shutil.move(wheel, folder))


if __name__ == "__main__":
    for wanted in sys.argv[2:] or MACHINES:
        print(build_wheel(wanted, Path(sys.argv[1])))
