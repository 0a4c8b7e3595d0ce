"""Where distributions, kernel builds and tools keep debug files."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping

SYSTEM = "/usr/lib/debug"
_MODULES = ("/lib/modules", "/usr/lib/modules")
_DEBUG_MODULES = tuple(SYSTEM + modules for modules in _MODULES)
_SOURCES = "/usr/src"
# Most ABIs build in arch/*/kernel/vdso*, x86 in entry/vdso or a folder of that, and arm and mips in vdso.
_IN_BUILD_TREE = ("kernel/*vdso*", "entry/vdso", "entry/vdso/vdso*", "vdso")


def build_id_entry(digits: str) -> str:
    return f".build-id/{digits[:2]}/{digits[2:]}"


def paths_by_id(build_id: bytes, environment: Mapping[str, str]) -> Iterator[str]:
    """Of any program: the system's folder, then perf's cache and debuginfod's."""
    if not (digits := build_id.hex()):
        return
    entry = build_id_entry(digits)
    yield f"{SYSTEM}/{entry}.debug"
    home = environment.get("HOME") or os.path.expanduser("~")
    perf = environment.get("PERF_BUILDID_DIR") or f"{home}/.debug"
    yield from (f"{perf}/{entry}{leaf}" for leaf in ("/debug", "/elf", "/vdso", ""))
    cache = environment.get("XDG_CACHE_HOME") or f"{home}/.cache"
    folders = environment.get("DEBUGINFOD_CACHE_PATH"), f"{cache}/debuginfod_client", f"{home}/.debuginfod_client_cache"
    yield from (f"{folder}/{digits}/debuginfo" for folder in folders if folder)


def _matching(patterns: Iterable[str]) -> Iterator[str]:
    for pattern in patterns:
        yield from sorted(glob.glob(pattern))


def vdso_paths(digits: str, trees: Iterable[str]) -> Iterator[str]:
    """Paths at which a vDSO's debug file may be, for any release and ABI. `trees` are possible kernel build trees."""
    yield from paths_by_id(bytes.fromhex(digits), os.environ)
    for modules in (*_DEBUG_MODULES, *_MODULES):
        # `make vdso_install` fills this folder, and debug packages mirror it. RPM adds .debug, and maybe a version.
        yield from _matching(f"{modules}/*/vdso/{leaf}" for leaf in ("*.so*", f"{build_id_entry(digits)}.debug"))
    installed = _matching([*(f"{modules}/*/build" for modules in _MODULES), f"{_SOURCES}/linux*"])
    for tree in dict.fromkeys(map(os.path.realpath, [*trees, *installed])):
        yield from _matching(f"{glob.escape(tree)}/arch/*/{folder}/*.so.dbg*" for folder in _IN_BUILD_TREE)
