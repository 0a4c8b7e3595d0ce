"""Compile the native helpers, and write the views of their protocol."""

import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from native.hook.check import fault_of
from native.protocol.generate import declarations, python_view, write_views
from native.toolchains import MACHINES, Toolchain

NATIVE = Path(__file__).resolve().parent
COMMON = ["-O2", "-std=gnu11", "-Wall", "-Wextra"]
# No libc and no headers, so that a plain gcc without multilib builds the 32-bit helpers.
FREESTANDING = ["-ffreestanding", "-nostdlib", "-nostdinc", "-fno-stack-protector", "-Wl,-z,noexecstack"]
PROGRAM = [*FREESTANDING, "-static", "-fno-pie", "-no-pie"]
LIBRARY = [*FREESTANDING, "-shared", "-fPIC", "-fvisibility=hidden"]
HOOK = [*LIBRARY, "-fno-jump-tables", "-fno-asynchronous-unwind-tables", f"-Wl,-T,{NATIVE}/hook/hook.ld"]
HOOK += ["-Wl,--no-undefined,--build-id=none"]


def _sources(folder: str, abi: str | None = None) -> list[str]:
    return [*sorted(map(str, NATIVE.glob(f"{folder}/*.c"))), *([f"{NATIVE}/{folder}/{abi}.S"] if abi else [])]


def _tracer_sources(machine: str) -> list[str]:
    others = tuple(f"{each}.c" for each in MACHINES if each != machine)
    return [str(path) for path in sorted(NATIVE.glob("tracer/**/*.c")) if not path.name.endswith(others)]


def _extra_flags(variable: str) -> list[str]:
    return shlex.split(os.environ.get(variable, ""))


def _write_protocol(compiler: list[str], output: Path, generated: Path) -> list[str]:
    (output / "__init__.py").write_text('"""What the build has made of native/."""\n')
    write_views(compiler, generated, output / "protocol.py")
    declared = declarations(compiler, NATIVE / "protocol" / "sampler.h", generated)
    (output / "sampler_protocol.py").write_text(python_view(declared))
    return ["__init__.py", "protocol.py", "probe_protocol.py", "sampler_protocol.py"]


def recipes(tools: Toolchain, generated: Path) -> dict[str, list[str]]:
    """The command that makes each helper, but for its `-o`."""
    machine = tools.machine
    common = [*COMMON, f"-I{NATIVE}", f"-I{generated}", *_extra_flags("VDSOSCOPE_CFLAGS")]
    hosted = [*tools.hosted(), *common, "-D_GNU_SOURCE", *_extra_flags("VDSOSCOPE_HOSTED_CFLAGS")]
    found = {
        "tracer": [*hosted, "-pthread", *_tracer_sources(machine), *_sources("common")],
        "sampler": [*hosted, *_sources("sampler"), *_sources("common")],
        "launcher": [*tools.static(), *common, "-D_GNU_SOURCE", *_sources("launcher")],
        "probe.so": [*tools.bare(machine), *common, *LIBRARY, *_sources("probe", machine)],
    }
    for abi in [machine, "i386"] if machine == "x86_64" else [machine]:
        found[f"hook-{abi}"] = [*tools.for_hook(abi), *common, *HOOK, *_sources("hook", abi)]
        found[f"probe-{abi}"] = [*tools.bare(abi), *common, *PROGRAM, *_sources("probe", abi)]
    return found


def compile_helper(command: list[str], path: Path) -> None:
    fresh = path.with_name(f".{path.name}.{os.getpid()}")  # the old one may be running
    subprocess.run([*command, "-o", fresh], check=True)
    if path.name.startswith("hook-") and (fault := fault_of(fresh)):
        fresh.unlink()
        raise SystemExit(f"{path.name} cannot be used: {fault}. Check CC and VDSOSCOPE_CFLAGS.")
    fresh.replace(path)


def compile_all(tools: Toolchain, output: Path, generated: Path) -> list[str]:
    """The names of what it has put in `output`. The headers that it writes go to `generated`."""
    output.mkdir(exist_ok=True)
    generated.mkdir(parents=True, exist_ok=True)
    modules = _write_protocol([*tools.bare(tools.machine), f"-I{NATIVE}", f"-I{generated}"], output, generated)
    wanted = recipes(tools, generated)
    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_helper, wanted.values(), [output / name for name in wanted]))
    return [*modules, *wanted]
