"""The package for an aarch64 guest, from the wheel that `make wheels` writes, and the subject programs."""

import os
import shutil
import subprocess
import sys
import zipfile

from fixtures.subjects import PROGRAMS
from native.wheels import build_wheel
from tests.guest.debian import arm64_cross_gcc, cached, call, digest
from tests.support import ROOT

# With their flags.
SUBJECTS = {
    "calls": (),
    "busy": (),
    "others": (),
    "spender": (),
    "service": (),
    "moving_vdso": (),
    "fatal_call": (),
    "crashing": (),
    "filtered": (),
    "green_threads": (),
    "on_command": (),
    "warped": (),
    "timed_waits": (),
    "steered": (),
    "drawing": (),
    "stack_meter": ("-Wl,-z,now",),
    "interrupted": ("-fexceptions", "-fno-plt"),  # on aarch64 a PLT has no unwind tables
    "undisturbed": ("-O2", "-fno-pie", "-no-pie"),
}


def _digest_of(folder):
    return digest(b"".join(f.read_bytes() for f in sorted(folder.rglob("*")) if f.is_file() and f.suffix != ".pyc"))


def _copy_package(folder):
    shutil.copytree(ROOT / "vdsoscope", folder / "vdsoscope", ignore=shutil.ignore_patterns("_native", "__pycache__"))


def wheel():
    """It is rebuilt when the C changes."""
    (path,) = cached(f"wheel-{_digest_of(ROOT / 'native')}", lambda work: build_wheel("aarch64", work)).glob("*.whl")
    return path


def install(folder):
    """Put today's Python code in `folder`, with the wheel's helpers."""
    _copy_package(folder)
    with zipfile.ZipFile(wheel()) as archive:
        for name in archive.namelist():
            if "/_native/" in name:
                os.chmod(archive.extract(name, folder), 0o755)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], capture_output=True)


def subjects():
    def build(work):
        shutil.copytree(PROGRAMS, work / "source")
        cc = [*arm64_cross_gcc(), "-O1", "-D_GNU_SOURCE"]
        for name, flags in SUBJECTS.items():
            call(*cc, "-g", "-pthread", f"source/{name}.c", "-o", name, *flags, cwd=work)
        call(*cc, "-static", "-s", "source/others.c", "-o", "others-static", cwd=work)
        if shutil.which("go"):
            environment = {**os.environ, "GOARCH": "arm64", "GOCACHE": str(work / "go"), "CGO_ENABLED": "0"}
            call("go", "build", "-o", work / "now", PROGRAMS / "now.go", env=environment)

    return cached(f"subjects-{_digest_of(PROGRAMS)}", build)
