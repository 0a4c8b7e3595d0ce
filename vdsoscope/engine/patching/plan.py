"""The plan for hooking a vDSO image, which is taken from the cache if this build has planned that image before.

Planning, with the libraries that it imports, takes longer than all the rest of a short trace. So this module imports
the planner only when it needs it.
"""

import functools
import importlib.util
import json
import os
import sys
import time
from typing import NamedTuple

from vdsoscope.engine import cache
from vdsoscope.host.helpers import LIVE_ABIS, helper
from vdsoscope.host.machine import cpu_flags
from vdsoscope.host.process import start_of

# The code that a plan depends on. A test compares these lists with what the planner imports.
PLANNER_FOLDERS = ("arch", "engine/patching", "image")
PLANNER_FILES = (
    "_native/protocol.py",
    "calls.py",
    "engine/cache.py",
    "engine/link.py",
    "errors.py",
    "host/helpers.py",
    "host/machine.py",
    "host/process.py",
    "shortages.py",
    "values.py",
)
PLANNER_LIBRARIES = ("capstone", "elftools", "system_calls")


class Plan(NamedTuple):
    packed: bytes  # what the tracer is sent. It is empty if the image cannot be hooked
    refusal: str | None = None
    hooked: tuple[str, ...] = ()
    left_alone: tuple[tuple[str, str], ...] = ()  # the name of each export that is not hooked, and the reason
    blind: tuple[str, ...] = ()  # the hooked functions that have a fallback which the hook cannot see


def _start_of_this_process() -> float:
    """By the clock that dates files. If /proc does not tell, this gives the time of the boot."""
    since_boot = (start_of(os.getpid()) or 0) / os.sysconf("SC_CLK_TCK")
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot


_STARTED_AT = _start_of_this_process()  # a forked child keeps this value, as it keeps the code that has been imported


def _own_files() -> list[str]:
    package = os.path.dirname(os.path.dirname(cache.__file__))
    sources = list(PLANNER_FILES)
    for folder in PLANNER_FOLDERS:
        sources += [f"{folder}/{name}" for name in os.listdir(f"{package}/{folder}") if name.endswith(".py")]
    return [*(f"{package}/{source}" for source in sorted(sources)), *(helper(f"hook-{abi}") for abi in LIVE_ABIS)]


def _library_file(name: str) -> str:
    """The library's __init__.py, which every installation of it writes anew."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise FileNotFoundError(name)
    return spec.origin


def _describe_build() -> str | None:
    """Everything that a plan depends on, apart from the image. None if that cannot be known.

    If a file has been upgraded or edited since this process started, the process may be running either version of it.
    """
    parts: list[object] = [sys.version, LIVE_ABIS, sorted(cpu_flags())]
    try:
        own, libraries = _own_files(), list(map(_library_file, PLANNER_LIBRARIES))
        parts += [(path, os.path.getmtime(path)) for path in libraries]
        for path in own + libraries:
            with open(path, "rb", buffering=0) as file:
                # This is the hash by which Python checks its own bytecode, and it spares the import of OpenSSL.
                parts.append(importlib.util.source_hash(file.read()).hex())
                if os.fstat(file.fileno()).st_ctime > _STARTED_AT:
                    return None
    except OSError:
        return None
    return json.dumps(parts)


def _key(build: str, image: bytes) -> bytes:
    return importlib.util.source_hash(build.encode() + image)


def _store(build: str, image: bytes, plan: Plan) -> None:
    entry = {"build": build, "image": image.hex(), **plan._asdict(), "packed": plan.packed.hex()}
    cache.store(_key(build, image), json.dumps(entry).encode())


def _load(build: str, image: bytes) -> Plan | None:
    """A process can put any bytes in its vDSO, so the whole image is compared, and not only its short hash."""
    try:
        entry = json.loads(cache.load(_key(build, image)) or b"")
        if (entry["build"], entry["image"]) != (build, image.hex()):
            return None
        left_alone = tuple((name, reason) for name, reason in entry["left_alone"])
        packed = bytes.fromhex(entry["packed"])
        return Plan(packed, entry["refusal"], tuple(entry["hooked"]), left_alone, tuple(entry["blind"]))
    except (ValueError, KeyError, TypeError):
        return None


@functools.lru_cache(maxsize=4)  # for a process that traces again and again
def plan_for(image: bytes) -> Plan:
    build = _describe_build()
    if build and (plan := _load(build, image)):
        return plan
    from vdsoscope.engine.patching.planner import make_plan

    plan = make_plan(image)
    if build and build == _describe_build():
        _store(build, image, plan)
    return plan
