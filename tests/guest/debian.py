"""Debian's kernels and an arm64 root, unpacked into a cache. Nothing is installed, and root is not needed."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import struct
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support import ROOT

CACHE = Path(os.environ.get("VDSOSCOPE_GUEST_CACHE") or ROOT / ".cache" / "guests").resolve()
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
ARM64_PACKAGES = ["python3", "libstdc++6", "busybox-static", "dash", "coreutils", "util-linux"]
CROSS_PACKAGES = ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"]


def call(*command, **options):
    environment = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    done = subprocess.run(list(map(str, command)), capture_output=True, **{"env": environment, **options})
    assert done.returncode == 0, (command, done.stderr.decode())
    return done.stdout


def cached(name, fill):
    """A folder of the cache, filled once, even by runs in parallel."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder, draft = CACHE / name, CACHE / f"{name}.draft"
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fill(draft)
            draft.rename(folder)
    return folder


@contextlib.contextmanager
def apt(arch, scratch):
    state = scratch / "apt"
    for part in ("lists/partial", "archives/partial"):
        (state / part).mkdir(parents=True)
    settings = {
        "APT::Architecture": arch, "APT::Architectures": arch, "APT::Sandbox::User": "root", "Acquire::Retries": 3,
        "Dir::State::Lists": state / "lists", "Dir::State::status": os.devnull, "Dir::Cache": state,
        "Debug::NoLocking": 1,
    }  # fmt: skip
    options = [f"-o{name}={value}" for name, value in settings.items()]
    subprocess.run(["apt-get", *options, "update"], capture_output=True)  # an unrelated source may fail
    yield lambda program, *arguments: call(program, *options, *arguments, cwd=state / "archives").decode()
    for package in (state / "archives").glob("*.deb"):
        call("dpkg", "-x", package, scratch / "root")
    shutil.rmtree(state)


def kernel(arch, version):
    """A folder with the `vmlinuz` as shipped, the `boot` image for QEMU, and the `modules` that mount the root."""

    def fill(folder):
        with apt(arch, folder) as run:
            meta = f"linux-image-{arch}" if version == "6.1" else f"linux-image-{version}-{arch}"
            package = run("apt-cache", "depends", meta).partition("Depends: ")[2].split()[0]
            assert package.startswith(f"linux-image-{version}."), f"needs Debian 12's {meta}"
            run("apt-get", "download", package)
        root, release = folder / "root", package.removeprefix("linux-image-")
        call("depmod", "-b", root, release)
        order = call("modprobe", "-C", os.devnull, "-d", root, "-S", release, "--show-depends", "-a", *MODULES).decode()
        (folder / "modules").mkdir()
        for n, module in enumerate(dict.fromkeys(w[1] for w in map(str.split, order.splitlines()) if w[0] == "insmod")):
            (folder / "modules" / f"{n:02}.ko").write_bytes(call("zstd", "-dcf", module))
        image = (root / "boot" / f"vmlinuz-{release}").rename(folder / "vmlinuz").read_bytes()
        if arch == "amd64":  # unpacking takes seconds under emulation
            start, size = struct.unpack_from("<II", image, 0x248)
            start += 512 * (image[0x1F1] + 1)
            image = call("zstd", "-dc", input=image[start : start + size - 4])
        (folder / "boot").write_bytes(image)
        shutil.rmtree(root)

    return cached(f"linux-{version}-{arch}", fill)


def arm64_root():
    """Python, and the wheels that vdsoscope needs."""

    def fill(folder):
        with apt("arm64", folder) as run:
            run("apt-get", "install", "--download-only", "--yes", "--no-install-recommends", *ARM64_PACKAGES)
        site = folder / "root/usr/local/lib/python3.11/dist-packages"
        platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_28")]
        call(sys.executable, "-m", "pip", "install", "--target", site, *platforms, "--python-version=3.11",
             "--only-binary=:all:", *requirements)  # fmt: skip
        subprocess.run(
            [sys.executable, "-m", "compileall", "-qj0", folder / "root/usr/lib/python3.11"], capture_output=True
        )

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needs = project["tool"]["hatch"]["metadata"]["hooks"]["custom"]
    requirements = needs["dependencies"] + needs["glibc-dependencies"]
    return cached(f"arm64-{digest(repr(requirements + ARM64_PACKAGES).encode())}", fill) / "root"


def arm64_cross_gcc():
    """Its command. It cannot be installed beside gcc-multilib."""

    def fill(folder):
        with apt("amd64", folder) as run:
            run("apt-get", "install", "--download-only", "--yes", "--no-install-recommends", *CROSS_PACKAGES)

    root = cached("cross-gcc", fill) / "root"
    libraries = f"LD_LIBRARY_PATH={root}/usr/lib/x86_64-linux-gnu"
    return "env", libraries, f"{root}/usr/bin/aarch64-linux-gnu-gcc", f"--sysroot={root}"


def digest(data):
    return hashlib.sha256(data).hexdigest()[:12]
