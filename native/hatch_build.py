"""Compile the native helpers into vdsoscope/_native while the package is built."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = Path(__file__).resolve().parent
OUTPUT = NATIVE.parent / "vdsoscope" / "_native"
MACHINES = ("x86_64", "aarch64")
GENERATED = NATIVE.parent / "build" / "include"
INCLUDES = [f"-I{NATIVE}", f"-I{GENERATED}"]
HOSTED = ["-pthread", "-D_GNU_SOURCE"]
COMMON = ["-O2", "-std=gnu11", "-Wall", "-Wextra"]
# No libc and no headers, so that a plain gcc without multilib builds the 32-bit helpers.
FREESTANDING = ["-ffreestanding", "-nostdlib", "-nostdinc", "-fno-stack-protector", "-Wl,-z,noexecstack"]
PROGRAM = [*FREESTANDING, "-static", "-fno-pie", "-no-pie"]
HOOK = [*FREESTANDING, "-shared", "-fPIC", "-fvisibility=hidden", "-mgeneral-regs-only", "-fno-jump-tables"]
HOOK += ["-fno-asynchronous-unwind-tables", "-Wl,--no-undefined,--build-id=none", f"-Wl,-T,{NATIVE}/hook/hook.ld"]


def sources(folder: str, abi: str | None = None) -> list[str]:
    return [*sorted(map(str, NATIVE.glob(f"{folder}/*.c"))), *([f"{NATIVE}/{folder}/{abi}.S"] if abi else [])]


def tracer_sources(machine: str) -> list[str]:
    others = tuple(f"{each}.c" for each in MACHINES if each != machine)
    return [str(path) for path in sorted(NATIVE.glob("tracer/**/*.c")) if not path.name.endswith(others)]


def extra_flags(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def write_protocol(compiler: list[str]) -> list[str]:
    sys.path.insert(0, str(NATIVE.parent))  # the package is not installed yet
    from native.protocol.generate import declarations, python_view, write_views

    GENERATED.mkdir(parents=True, exist_ok=True)
    (OUTPUT / "__init__.py").write_text('"""What the build has made of native/."""\n')
    write_views([*compiler, *INCLUDES], GENERATED, OUTPUT / "protocol.py")
    declared = declarations([*compiler, *INCLUDES], NATIVE / "protocol" / "sampler.h", GENERATED)
    (OUTPUT / "sampler_protocol.py").write_text(python_view(declared))
    return ["__init__.py", "protocol.py", "probe_protocol.py", "sampler_protocol.py"]


def static_if_possible(compiler: list[str]) -> list[str]:
    """glibc's loader reads the counter, so where that is forbidden only a static launcher lives to say so."""
    archive = subprocess.run([*compiler, "-print-file-name=libc.a"], capture_output=True, text=True).stdout.strip()
    return ["-static"] if os.path.isabs(archive) else []


def recipes(machine: str, compiler: list[str]) -> dict[str, list[str]]:
    """Compiler arguments by artifact."""
    found = {"tracer": [*HOSTED, *extra_flags("VDSOSCOPE_HOSTED_CFLAGS"), *tracer_sources(machine)]}
    found["sampler"] = ["-D_GNU_SOURCE", *extra_flags("VDSOSCOPE_HOSTED_CFLAGS"), *sources("sampler")]
    found["launcher"] = ["-D_GNU_SOURCE", *static_if_possible(compiler), *sources("launcher")]
    for abi in [machine, "i386"] if machine == "x86_64" else [machine]:
        target = {"i386": ["-m32"], "aarch64": ["-mno-outline-atomics"]}.get(abi, [])
        # Go keeps its goroutine in x28, and looks there when a signal arrives outside the vDSO.
        found[f"hook-{abi}"] = [*target, *HOOK, *["-ffixed-x28"] * (abi == "aarch64"), *sources("hook", abi)]
        found[f"probe-{abi}"] = [*target, *PROGRAM, *sources("probe", abi)]
        if abi == machine:
            found["probe.so"] = [
                *target,
                *FREESTANDING,
                "-shared",
                "-fPIC",
                "-fvisibility=hidden",
                *sources("probe", abi),
            ]
    return found


def build() -> list[str]:
    machine = platform.machine()
    if platform.system() != "Linux" or machine not in MACHINES:
        return []  # reading files needs no helper, and the live commands say what is missing
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise SystemExit(f"vdsoscope needs a C compiler, and '{compiler[0]}' was not found: install gcc or set CC")
    flags = [*COMMON, *INCLUDES, *extra_flags("VDSOSCOPE_CFLAGS")]
    OUTPUT.mkdir(exist_ok=True)

    def compile_one(name: str, arguments: list[str]) -> str:
        fresh = OUTPUT / f".{name}.{os.getpid()}"  # the old one may be running
        subprocess.run([*compiler, *flags, *arguments, "-o", fresh], check=True)
        fresh.replace(OUTPUT / name)
        return name

    modules = write_protocol(compiler)
    wanted = recipes(machine, compiler)
    with ThreadPoolExecutor() as pool:
        return [*modules, *pool.map(compile_one, wanted, wanted.values())]


class NativeHelpers(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        names = build()
        launcher = OUTPUT / "launcher" if names else NATIVE / "launcher" / "plain"
        build_data["shared_scripts"][str(launcher)] = "vdsoscope"
        if names:
            build_data["artifacts"] += [f"/vdsoscope/_native/{name}" for name in names if name != launcher.name]
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-linux_{platform.machine()}"


if __name__ == "__main__":
    build()
